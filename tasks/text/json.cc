#include "tasks/text/json.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

#include "tasks/text/unicode/unicode.h"

namespace npurt::text {

// nlohmann's SAX interface.
struct JsonDocument::Builder {
  using Kind = Json::Kind;
  JsonDocument& document;
  std::vector<size_t> open;

  bool value(Kind kind, uint64_t bits = 0, size_t size = 0) {
    if (!open.empty()) ++document.nodes_[open.back()].size;
    document.nodes_.push_back({kind, static_cast<uint32_t>(size), bits});
    return true;
  }
  bool start(Kind kind) {
    if (open.size() == kMaxDepth)
      fail(document.code_, "{} nests more than {} deep", document.name_, kMaxDepth);
    value(kind);
    open.push_back(document.nodes_.size() - 1);
    return true;
  }
  bool end() {
    document.nodes_[open.back()].bits = document.nodes_.size();
    open.pop_back();
    return true;
  }

  bool null() { return value(Kind::kNull); }
  bool boolean(bool truth) { return value(Kind::kBool, truth); }
  bool number_integer(int64_t number) { return value(Kind::kInteger, number); }
  bool number_unsigned(uint64_t number) {
    return number > INT64_MAX ? number_float(static_cast<double>(number), {}) : value(Kind::kInteger, number);
  }
  bool number_float(double number, const std::string&) {
    return value(Kind::kFloat, std::bit_cast<uint64_t>(number));
  }
  bool string(const std::string& text) {
    value(Kind::kString, document.strings_.size(), text.size());
    document.strings_ += text;
    return true;
  }
  bool key(const std::string& text) {
    --document.nodes_[open.back()].size;
    return string(text);
  }
  bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return start(Kind::kObject); }
  bool start_array(size_t) { return start(Kind::kArray); }
  bool end_object() { return end(); }
  bool end_array() { return end(); }
  bool parse_error(size_t, const std::string&, const std::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);  // The exception's number.
    fail(document.code_, "{} is not valid JSON: {}", document.name_,
         reason.substr(0, reason.find("; last read")));
  }
};

JsonDocument::JsonDocument(std::string_view text, std::string name, ErrorCode code)
    : name_(std::move(name)), code_(code), nodes_(1) {
  if (text.size() > INT32_MAX) fail(code_, "{} is larger than 2 GiB", name_);
  require_utf8(text, name_, code_);
  Builder builder{*this};
  // The overload that takes a format would bring in the readers of five binary ones.
  using Input = decltype(nlohmann::detail::input_adapter(text.data(), text.data()));
  nlohmann::detail::parser<nlohmann::json, Input>(Input(text.data(), text.data() + text.size()))
      .sax_parse(&builder);
}

Json::Kind Json::kind() const { return document_->nodes_[at_].kind; }

void Json::expect(Kind wanted) const {
  static constexpr std::string_view kNames[] = {"missing",  "true or false", "an integer", "a number",
                                                "a string", "a list",        "an object"};
  if (kind() == wanted) return;
  fail(document_->code_, "{}: expected {} in \"{}\", but it is {}", document_->name_,
       kNames[static_cast<int>(wanted)], excerpt(key_), kNames[static_cast<int>(kind())]);
}

bool Json::boolean() const {
  expect(Kind::kBool);
  return document_->nodes_[at_].bits != 0;
}

int64_t Json::integer() const {
  expect(Kind::kInteger);
  return static_cast<int64_t>(document_->nodes_[at_].bits);
}

size_t Json::count() const {
  if (integer() < 0) fail(document_->code_, "{}: \"{}\" is negative", document_->name_, excerpt(key_));
  return integer();
}

double Json::number() const {
  if (kind() == Kind::kInteger) return static_cast<double>(integer());
  expect(Kind::kFloat);
  return std::bit_cast<double>(document_->nodes_[at_].bits);
}

std::string_view Json::string() const {
  expect(Kind::kString);
  const JsonDocument::Node& node = document_->nodes_[at_];
  return {document_->strings_.data() + node.bits, node.size};
}

Json Json::operator[](std::string_view key) const {
  Json found(document_, 0, key);
  for (Json member : members()) {
    if (member.key_ == key) found = member;
  }
  return found;
}

void Json::allow_only(std::initializer_list<std::string_view> keys) const {
  for (Json member : members()) {
    if (member.is_null() || std::find(keys.begin(), keys.end(), member.key_) != keys.end()) continue;
    fail(ErrorCode::kUnsupported, "{}: the setting \"{}\" in \"{}\" is not supported", document_->name_,
         excerpt(member.key_), excerpt(key_));
  }
}

Json::Range Json::children(Kind container) const {
  if (is_null()) return {{*this, false}, {*this, false}, 0};
  expect(container);
  const JsonDocument::Node& node = document_->nodes_[at_];
  const bool keyed = container == Kind::kObject;
  return {{{document_, at_ + 1, key_}, keyed}, {{document_, node.bits, key_}, keyed}, node.size};
}

Json::Range Json::elements() const { return children(Kind::kArray); }
Json::Range Json::members() const { return children(Kind::kObject); }

Json Json::Iterator::operator*() const {
  return keyed_ ? Json(position_.document_, position_.at_ + 1, position_.string()) : position_;
}

Json::Iterator& Json::Iterator::operator++() {
  size_t& at = position_.at_;
  at += keyed_;
  at = position_.is_array() || position_.is_object() ? position_.document_->nodes_[at].bits : at + 1;
  return *this;
}

}  // namespace npurt::text
