// The part of Jinja that chat templates use, set up as transformers sets it up.
#pragma once

#include <string_view>
#include <vector>

#include "tasks/text/jinja/syntax.h"
#include "tasks/text/jinja/value.h"
#include "tasks/text/json.h"

namespace npurt::text::jinja {

// Its strings, keys included, get the marks.
Value from_json(Json json, Marks marks);

class Template {
 public:
  // The longest public ones have 20 KB.
  static constexpr size_t kLongestSource = 1 << 20;

  // No Budget may be in force, since the template's constants would outlive it.
  explicit Template(std::string_view source);
  // It counts against the caller's Budget.
  MarkedText render(Variables variables) const;
  // Its literal text and its strings, in order.
  std::vector<std::string_view> literals() const;

 private:
  Syntax syntax_;
};

}  // namespace npurt::text::jinja
