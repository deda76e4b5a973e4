#include "importers/json.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace npurt {
namespace {

// The library's events, in its names.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view name) : name_(name) {}

  bool null() { return place({}); }
  bool boolean(bool truth) { return place(Json::of_bool(truth)); }
  bool number_integer(int64_t number) { return place(Json::of_integer(number)); }
  bool number_unsigned(uint64_t number) {
    return number > std::numeric_limits<int64_t>::max() ? number_float(static_cast<double>(number), {})
                                                        : number_integer(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string& /*text*/) { return place(Json::of_real(number)); }
  bool string(const std::string& text) { return place(Json::of_text(text)); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(const std::string& text) {
    open_.back().keys.push_back(text);
    return true;
  }
  bool start_object(size_t /*count*/) { return open(Json::Kind::kObject); }
  bool start_array(size_t /*count*/) { return open(Json::Kind::kList); }
  bool end_object() { return end_array(); }
  bool end_array() {
    Json whole = std::move(open_.back());
    open_.pop_back();
    return place(std::move(whole));
  }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail(ErrorCode::kInvalidModel, "{} is not valid JSON: it goes wrong or ends at byte {}", name_, position);
  }

  Json root;

 private:
  bool open(Json::Kind kind) {
    if (std::ssize(open_) == kMaxJsonDepth)
      fail(ErrorCode::kUnsupported, "{} nests more than {} deep", name_, kMaxJsonDepth);
    open_.push_back({.kind = kind});
    return true;
  }

  bool place(Json value) {
    if (++count_ > kMaxJsonValues)
      fail(ErrorCode::kUnsupported, "{} holds more than {} values", name_, kMaxJsonValues);
    (open_.empty() ? root : open_.back().items.emplace_back()) = std::move(value);
    return true;
  }

  std::string_view name_;
  std::vector<Json> open_;
  int64_t count_ = 0;
};

}  // namespace

Json Json::of_integer(int64_t number) {
  return {.kind = Kind::kInteger, .integer = number, .real = static_cast<double>(number)};
}

const Json* Json::find(std::string_view key) const {
  for (size_t index = keys.size(); index-- > 0;) {
    if (keys[index] == key) return &items[index];
  }
  return nullptr;
}

void Json::append(Json item) {
  kind = Kind::kList;
  items.push_back(std::move(item));
}

void Json::set(std::string_view key, Json item) {
  kind = Kind::kObject;
  keys.emplace_back(key);
  items.push_back(std::move(item));
}

// nlohmann::json::sax_parse() would also bring in the readers of five binary formats.
Json parse_json(std::string_view text, std::string_view name) {
  using Input = nlohmann::detail::iterator_input_adapter<const char*>;
  TreeBuilder builder(name);
  nlohmann::detail::parser<nlohmann::json, Input>(Input(text.data(), text.data() + text.size()))
      .sax_parse(&builder);
  return std::move(builder.root);
}

// It recurses as deep as the tree is, which parse_json() limits.
std::string json_text(const Json& json) {
  if (json.kind == Json::Kind::kNull) return "null";
  if (json.kind == Json::Kind::kBool) return json.integer != 0 ? "true" : "false";
  if (json.kind == Json::Kind::kInteger) return std::to_string(json.integer);
  if (json.kind == Json::Kind::kReal) return std::isfinite(json.real) ? fmt::format("{}", json.real) : "null";
  if (json.kind == Json::Kind::kText) return json_string(json.text);
  const bool is_object = json.kind == Json::Kind::kObject;
  std::string text = is_object ? "{" : "[";
  for (size_t index = 0; index < json.items.size(); ++index) {
    if (index > 0) text += ',';
    if (is_object) text += json_string(json.keys[index]) + ':';
    text += json_text(json.items[index]);
  }
  return text + (is_object ? '}' : ']');
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

}  // namespace npurt
