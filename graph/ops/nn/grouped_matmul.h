// GroupedMatMul(x [rows, depth], weights [groups, depth, columns], ends [groups]) is the product of a mixture
// of experts. Each group's matrix multiplies the rows from the end before it to its own. Any rows after the
// last end give zeros.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace npurt {

// Empty where the ends are in order and within the rows.
std::string problem_with_ends(std::span<const int64_t> ends, int64_t rows);

}  // namespace npurt
