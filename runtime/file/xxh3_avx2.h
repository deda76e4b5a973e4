// XXH3's inner loop, compiled for AVX2 on x86-64. It gives the same checksums in half the time.
#pragma once

#include <cstddef>

namespace npurt {

// As XXH3_64bits_update().
void xxh3_update_avx2(void* state, const void* data, size_t bytes);

}  // namespace npurt
