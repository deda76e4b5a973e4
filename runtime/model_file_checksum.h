// The model file's checksums, which its reader and its writer must agree on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/mapped_file.h"

namespace npurt {

uint64_t weight_checksum(std::span<const std::byte> storage);

// Those of many weights, on up to `threads` threads, or for 0 on all that the process may use. Where the
// weights lie in `file`, they take none of the process's memory afterwards.
std::vector<uint64_t> weight_checksums(std::span<const std::span<const std::byte>> weights, int threads,
                                       const MappedFile* file);

// `seal` points to the fb::Seal inside `flatbuffer`, whose checksum field counts as zero.
uint64_t graph_checksum(std::span<const std::byte> flatbuffer, const void* seal);

}  // namespace npurt
