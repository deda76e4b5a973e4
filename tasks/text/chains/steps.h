// What the four chains of a tokenizer.json share: normalizer, pre-tokenizer, post-processor and decoder.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/json.h"

namespace npurt::text {

// The steps in order, with every Sequence, which lists its own under `list_key`, opened up.
std::vector<Json> read_steps(Json chain, std::string_view list_key);

// Fails for a name that npurt does not know, such as a step's type.
[[noreturn]] void refuse_name(std::string_view what, std::string_view name);
// Its position among the names.
size_t read_choice(Json name, std::initializer_list<std::string_view> names);
// A string of one character.
std::string_view read_character(Json json);

// The settings of a step that is both a pre-tokenizer and a decoder.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };
  explicit Metaspace(Json step);

  std::string replacement;
  Prepend prepend = Prepend::kAlways;
  bool split;
};

}  // namespace npurt::text
