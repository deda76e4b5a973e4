// Memory that the host cannot touch: its addresses fault, and only reach() finds the bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace npurt::fenced {

// For all blocks together.
inline constexpr int64_t kCapacity = int64_t{1} << 30;

// It is full of NaN.
std::shared_ptr<std::byte> allocate(int64_t bytes);
bool holds(const void* address);
// Throws unless the address is in a block.
std::byte* reach(const std::byte* address);

}  // namespace npurt::fenced
