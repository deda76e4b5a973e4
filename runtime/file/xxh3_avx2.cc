// Include nothing with inline functions here: the linker might keep their AVX2 form for the whole library.
#include "runtime/file/xxh3_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace npurt {

void xxh3_update_avx2(void* state, const void* data, size_t bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state), data, bytes);
}

}  // namespace npurt
