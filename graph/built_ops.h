// Which ops this build has. A build that is trimmed to some models defines NPURT_OPS, their ops with spaces
// between, for each file that includes this one. A table that mentions no other op lets the linker drop it.
#pragma once

#include <algorithm>
#include <string_view>

namespace npurt {

// Whether one of the words satisfies the predicate.
constexpr bool any_word(std::string_view words, auto predicate) {
  while (!words.empty()) {
    const std::string_view word = words.substr(0, words.find(' '));
    if (predicate(word)) return true;
    words.remove_prefix(std::min(word.size() + 1, words.size()));
  }
  return false;
}

constexpr bool has_word(std::string_view words, std::string_view wanted) {
  return any_word(words, [&](std::string_view word) { return word == wanted; });
}

#ifdef NPURT_OPS
constexpr bool kIsTrimmed = true;
constexpr std::string_view kModelOps = NPURT_OPS;

constexpr bool is_built(std::string_view op) {
  // Planning may add these to any graph.
  if (has_word("Add Cast Concat Expand Gather MatMul Mul Reshape Slice Transpose", op)) return true;
  // QuantConv's reference calls Conv's, and QuantGather widens constant weights for a device.
  if (op == "Conv" && is_built("QuantConv")) return true;
  if (op == "QuantGather" && has_word(kModelOps, "QuantMatMul")) return true;
  // What runtime/file/upgrade.h makes of an earlier release's ops.
  if (has_word("Dequantize Quantize", op) && has_word(kModelOps, "Round")) return true;
  if (op == "QuantConv" && has_word(kModelOps, "IntegerConv")) return true;
  if (op == "QuantMatMul" && has_word(kModelOps, "IntegerMatMul")) return true;
  return has_word(kModelOps, op);
}
#else
constexpr bool kIsTrimmed = false;
constexpr std::string_view kModelOps;

constexpr bool is_built(std::string_view /*op*/) { return true; }
#endif

}  // namespace npurt
