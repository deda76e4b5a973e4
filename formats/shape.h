// Concrete sizes and strides. Strides count elements.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace npurt {

using Shape = std::vector<int64_t>;

// Refuses negative sizes, and sizes whose product overflows even where another one is zero.
int64_t element_count(std::span<const int64_t> sizes);

// Row-major. An empty axis counts as 1.
Shape dense_strides(std::span<const int64_t> sizes);

// "[1,3,224,224]"
std::string shape_text(std::span<const int64_t> sizes);

}  // namespace npurt
