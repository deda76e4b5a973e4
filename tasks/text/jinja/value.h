// The values of a template, which behave as Python's do. All but a namespace are immutable, and copies share
// them.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "tasks/text/jinja/budget.h"
#include "tasks/text/marked_text.h"

namespace npurt::text::jinja {

class Value;
struct Arguments;
using Values = std::vector<Value>;

// A function, macro, namespace or `loop`. Values do not own it, so they form no cycles.
struct Object {
  std::string_view type;
  std::function<Value(const Arguments&)> call;
  std::function<Value(std::string_view name)> attribute;
  std::function<void(const std::string& name, Value value)> assign;
};

class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kObject,
    // These have items.
    kList,
    kTuple,
    kRange,
    kView,       // Of a dict's keys, values or items.
    kGenerator,  // From `map`, `select` and the like. It is true even when empty, and has no length.
    kDict,       // Each key, then its value.
    kMethod,     // What it belongs to, then its name.
  };
  // Printing, comparing and destroying a value recurse once for each level.
  static constexpr int kMaxDepth = 100;

  Value() = default;
  static Value undefined(std::string_view name);
  static Value none() { return Value(Kind::kNone); }
  static Value of_bool(bool truth) { return Value(Kind::kBool, truth); }
  static Value of_integer(int64_t number) { return Value(Kind::kInteger, number); }
  static Value of_float(double number);
  static Value of_text(MarkedText text);
  static Value of_text(std::string_view text, Marks marks = 0) { return of_text(MarkedText(text, marks)); }
  static Value of_items(Values items, Kind kind = Kind::kList);
  static Value of_object(const std::shared_ptr<Object>& object);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInteger); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_sequence() const { return kind_ >= Kind::kList && kind_ <= Kind::kRange; }
  // Python's name for its type.
  std::string_view type() const;
  // Says that it is undefined, or is not `wanted`.
  [[noreturn]] void fail_as_not(std::string_view wanted) const;

  // These fail for a value of another kind.
  int64_t integer() const;
  double number() const;
  const MarkedText& text() const;
  const std::string& str() const { return text().str(); }
  const Values& items() const;
  std::shared_ptr<Object> object() const;

  // A string that the filter `safe` has marked, which escapes for HTML whatever is added to it.
  bool is_markup() const { return is(Kind::kString) && bits_ != 0; }
  Value as_markup() const;

  bool truth() const;
  int64_t length() const;
  // What a loop goes over: a string's characters, a dict's keys, and nothing if it is undefined.
  Value iterate() const;
  // A dict's value for the key, or null.
  const Value* find(const Value& key) const;

 private:
  explicit Value(Kind kind, int64_t bits = 0, std::shared_ptr<const void> data = {})
      : kind_(kind), bits_(bits), data_(std::move(data)) {}

  Kind kind_ = Kind::kUndefined;
  int64_t bits_ = 0;  // A number, whether a string is markup, or how deep items nest.
  std::shared_ptr<const void> data_;
};

using Kind = Value::Kind;
using Variables = std::map<std::string, Value, std::less<>>;

bool equal(const Value& a, const Value& b);
// Sets a key among a dict's items.
void set_entry(Values& entries, Value key, Value value);
// A dict's items as tuples of two.
Values pairs_of(const Value& dict);

struct Arguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> named;

  // One for each parameter, and nothing where it was not given. The first `required` must be.
  std::vector<std::optional<Value>> bind(std::initializer_list<std::string_view> parameters,
                                         size_t required = 0) const;
  Value only(std::string_view parameter) const { return *bind({parameter}, 1)[0]; }
};

// Text that is being put together, and counts against the budget as it grows.
class TextBuilder {
 public:
  TextBuilder& add(std::string_view text, Marks marks = 0);
  TextBuilder& add(const MarkedText& text, size_t begin = 0, size_t end = std::string::npos);
  MarkedText take() { return std::move(text_); }
  Value value() { return Value::of_text(take()); }

 private:
  MarkedText text_;
  HeldBytes held_;
};

// For what Python would raise an exception at, and for what npurt does not implement.
template <typename... Args>
[[noreturn]] void fail_template(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorCode::kInvalidModel, format, fmt::make_format_args(args...));
}
[[noreturn]] void refuse(std::string_view what, std::string_view name);

}  // namespace npurt::text::jinja
