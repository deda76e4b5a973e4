#include "tasks/text/jinja/value.h"

#include <algorithm>
#include <bit>

#include "tasks/text/unicode/unicode.h"

namespace npurt::text::jinja {
namespace {

// With the allocator's and the shared pointer's own.
constexpr size_t kOverheadBytes = 128;

template <typename T>
struct Counted {
  Counted(T content, size_t bytes) : content(std::move(content)), held(kOverheadBytes + bytes) {}
  T content;
  HeldBytes held;
};

template <typename T>
std::shared_ptr<const void> counted(T& content, size_t bytes) {
  const auto holder = std::make_shared<Counted<T>>(std::move(content), bytes);
  return std::shared_ptr<const void>(holder, &holder->content);
}

}  // namespace

Value Value::undefined(std::string_view name) {
  return Value(Kind::kUndefined, 0, of_text(excerpt(name)).data_);
}

Value Value::of_float(double number) { return Value(Kind::kFloat, std::bit_cast<int64_t>(number)); }

Value Value::of_text(MarkedText text) { return Value(Kind::kString, 0, counted(text, 2 * text.size())); }

Value Value::of_items(Values items, Kind kind) {
  spend(items.size() / 4);
  int64_t depth = 0;
  for (const Value& item : items) {
    if (item.kind_ >= Kind::kList) depth = std::max(depth, item.bits_);
  }
  if (depth == kMaxDepth) fail(ErrorCode::kUnsupported, "a list or dict nests more than {} deep", kMaxDepth);
  return Value(kind, depth + 1, counted(items, sizeof(Value) * items.size()));
}

Value Value::of_object(const std::shared_ptr<Object>& object) {
  std::weak_ptr<Object> weak = object;
  return Value(Kind::kObject, 0, counted(weak, 0));
}

std::string_view Value::type() const {
  static constexpr std::string_view kNames[] = {"undefined", "none",      "bool", "int",   "float",
                                                "str",       "object",    "list", "tuple", "range",
                                                "dict view", "generator", "dict", "method"};
  return is(Kind::kObject) ? object()->type : kNames[static_cast<int>(kind_)];
}

void Value::fail_as_not(std::string_view wanted) const {
  if (is(Kind::kUndefined) && data_) {
    fail_template("'{}' is undefined", static_cast<const MarkedText*>(data_.get())->str());
  }
  fail_template("expected {}, but got {}", wanted, type());
}

int64_t Value::integer() const {
  if (!is_integral()) fail_as_not("an integer");
  return bits_;
}

double Value::number() const {
  if (!is_number()) fail_as_not("a number");
  return is_integral() ? static_cast<double>(bits_) : std::bit_cast<double>(bits_);
}

const MarkedText& Value::text() const {
  if (!is(Kind::kString)) fail_as_not("a string");
  return *static_cast<const MarkedText*>(data_.get());
}

const Values& Value::items() const {
  if (kind_ < Kind::kList) fail_as_not("a list");
  return *static_cast<const Values*>(data_.get());
}

std::shared_ptr<Object> Value::object() const {
  if (!is(Kind::kObject)) fail_as_not("a macro or a namespace");
  auto object = static_cast<const std::weak_ptr<Object>*>(data_.get())->lock();
  if (!object) fail(ErrorCode::kUnsupported, "a macro or `loop` is used after the end of its block");
  return object;
}

Value Value::as_markup() const {
  if (!is(Kind::kString)) fail_as_not("a string");
  return Value(Kind::kString, 1, data_);
}

bool Value::truth() const {
  if (kind_ <= Kind::kInteger) return bits_ != 0;
  if (is(Kind::kFloat)) return number() != 0;
  if (is(Kind::kString)) return !text().empty();
  return is(Kind::kObject) || is(Kind::kGenerator) || !items().empty();
}

int64_t Value::length() const {
  if (is(Kind::kUndefined)) return 0;
  if (is(Kind::kString)) {
    spend(str().size() / 32);
    return count_chars(str());
  }
  if (!is_sequence() && !is(Kind::kView) && !is(Kind::kDict)) fail_as_not("something with a length");
  return items().size() / (is(Kind::kDict) ? 2 : 1);
}

Value Value::iterate() const {
  if (kind_ >= Kind::kList && kind_ <= Kind::kGenerator) return *this;
  Values all;
  if (is(Kind::kString)) {
    for (size_t at = 0, start = 0; at < str().size(); start = at) {
      next_char(str(), at);
      all.push_back(of_text(text().slice(start, at)));
    }
  } else if (is(Kind::kDict)) {
    for (size_t i = 0; i < items().size(); i += 2) all.push_back(items()[i]);
  } else if (!is(Kind::kUndefined)) {
    fail_as_not("something to loop over");
  }
  return of_items(std::move(all));
}

const Value* Value::find(const Value& key) const {
  if (!is(Kind::kDict)) fail_as_not("a dict");
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.fail_as_not("a dict's key");
  const Values& entries = items();
  for (size_t i = 0; i < entries.size(); i += 2) {
    if (equal(entries[i], key)) return &entries[i + 1];
  }
  return nullptr;
}

// It recurses no deeper than Value::kMaxDepth.
bool equal(const Value& a, const Value& b) {
  spend();
  if (a.is_integral() && b.is_integral()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.kind() <= Kind::kNone) return true;
  if (a.is(Kind::kString)) {
    if (a.str().size() != b.str().size()) return false;
    spend(a.str().size() / 256);
    return a.str() == b.str();
  }
  if (a.is(Kind::kObject)) return a.object() == b.object();
  const Values &left = a.items(), &right = b.items();
  if (a.is(Kind::kGenerator)) return &left == &right;
  if (a.is(Kind::kView)) refuse("comparison of two values of the type", a.type());
  if (!a.is(Kind::kDict)) return std::equal(left.begin(), left.end(), right.begin(), right.end(), equal);
  if (left.size() != right.size()) return false;
  for (size_t i = 0; i < left.size(); i += 2) {
    const Value* other = b.find(left[i]);
    if (!other || !equal(left[i + 1], *other)) return false;
  }
  return true;
}

void set_entry(Values& entries, Value key, Value value) {
  if (key.is(Kind::kList) || key.is(Kind::kDict)) key.fail_as_not("a dict's key");
  size_t at = 0;
  while (at < entries.size() && !equal(entries[at], key)) at += 2;
  if (at == entries.size()) entries.insert(entries.end(), {std::move(key), {}});
  entries[at + 1] = std::move(value);
}

Values pairs_of(const Value& dict) {
  if (!dict.is(Kind::kDict)) dict.fail_as_not("a dict");
  const Values& entries = dict.items();
  Values pairs;
  for (size_t i = 0; i < entries.size(); i += 2)
    pairs.push_back(Value::of_items({entries[i], entries[i + 1]}, Kind::kTuple));
  return pairs;
}

std::vector<std::optional<Value>> Arguments::bind(std::initializer_list<std::string_view> parameters,
                                                  size_t required) const {
  if (positional.size() > parameters.size()) {
    fail_template("a call has {} arguments where at most {} are supported", positional.size(),
                  parameters.size());
  }
  std::vector<std::optional<Value>> bound(positional.begin(), positional.end());
  bound.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const size_t at = std::find(parameters.begin(), parameters.end(), name) - parameters.begin();
    if (at == parameters.size()) refuse("argument", name);
    if (bound[at]) fail_template("the argument '{}' is given twice", name);
    bound[at] = value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!bound[i]) fail_template("the argument '{}' is missing", parameters.begin()[i]);
  }
  return bound;
}

TextBuilder& TextBuilder::add(std::string_view text, Marks marks) {
  held_.add(2 * text.size());
  text_.append(text, marks);
  return *this;
}

TextBuilder& TextBuilder::add(const MarkedText& text, size_t begin, size_t end) {
  held_.add(2 * (std::min(end, text.size()) - begin));
  text_.append(text, begin, end);
  return *this;
}

void refuse(std::string_view what, std::string_view name) {
  fail(ErrorCode::kUnsupported, "the {} '{}' is not supported", what, excerpt(name));
}

}  // namespace npurt::text::jinja
