// The model file's checksums, which its reader and its writer must agree on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/os/mapped_file.h"

namespace npurt {

uint64_t weight_checksum(std::span<const std::byte> storage);

struct WeightStorage {
  std::span<const std::byte> bytes;
  bool is_read_whole = false;  // By every run, unlike an embedding table or a branch's weights.
};

// Those of many weights, on up to `threads` threads, or for 0 on all that the process may use. Where they lie
// in `file`, only those that are read whole stay in the process's memory, which saves mapping them twice.
std::vector<uint64_t> weight_checksums(std::span<const WeightStorage> weights, int threads,
                                       const MappedFile* file);

// `seal` points to the fb::Seal inside `flatbuffer`, whose checksum field counts as zero.
uint64_t graph_checksum(std::span<const std::byte> flatbuffer, const void* seal);

}  // namespace npurt
