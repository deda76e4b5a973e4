#include "runtime/model_file_checksum.h"

// Compiled in, so that libnpurt needs no xxHash library at run time.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace npurt {

uint64_t weight_checksum(std::span<const std::byte> storage) {
  return XXH3_64bits(storage.data(), storage.size());
}

uint64_t graph_checksum(std::span<const std::byte> flatbuffer, const void* seal) {
  constexpr size_t kFieldInSeal = 2 * sizeof(uint64_t);
  constexpr uint64_t kZero = 0;
  const size_t field = static_cast<const std::byte*>(seal) - flatbuffer.data() + kFieldInSeal;
  const std::span<const std::byte> rest = flatbuffer.subspan(field + sizeof kZero);

  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  XXH3_64bits_update(&state, flatbuffer.data(), field);
  XXH3_64bits_update(&state, &kZero, sizeof kZero);
  XXH3_64bits_update(&state, rest.data(), rest.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace npurt
