// Memory straight from the system, in whole pages.
#pragma once

#include <cstddef>
#include <cstdint>

namespace npurt {

// Zeroed. Null where the system refuses.
std::byte* map_pages(int64_t bytes);
void unmap_pages(std::byte* block, int64_t bytes);

}  // namespace npurt
