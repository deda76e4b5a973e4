// GroupedMatMul(x [rows, depth], weights [groups, depth, columns], ends [groups]) is the product of a mixture
// of experts. Each group's matrix multiplies the rows from the end before it to its own. Any rows after the
// last end give zeros.
//
// QuantGroupedMatMul(x, b [depth, groups columns], b's scales, b's zero points?, ends) is the same for a
// float32 x. The groups' matrices lie side by side in b, which is quantized as a QuantMatMul's. Its
// attributes are that op's too.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace npurt {

inline constexpr int kQuantGroupEnds = 4;  // The number of that input.

// Empty where the ends are in order and within the rows.
std::string problem_with_ends(std::span<const int64_t> ends, int64_t rows);

}  // namespace npurt
