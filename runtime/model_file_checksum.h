// The model file's checksums, which its reader and its writer must agree on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace npurt {

uint64_t weight_checksum(std::span<const std::byte> storage);

// `seal` points to the fb::Seal inside `flatbuffer`, whose checksum field counts as zero.
uint64_t graph_checksum(std::span<const std::byte> flatbuffer, const void* seal);

}  // namespace npurt
