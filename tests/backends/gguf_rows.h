// Random rows of GGUF's blocks, and their weights by the format's description, one at a time.
#pragma once

#include <cstring>
#include <random>
#include <vector>

#include "formats/quantized/blocks.h"
#include "formats/small_float.h"
#include "graph/compose/stored_weights.h"

namespace npurt {

struct GgufRows {
  // Any levels and factors. The float16 numbers are `unit` or twice that, with either sign.
  GgufRows(BlockType type, int64_t rows, int64_t depth, double unit)
      : type(type), rows(rows), depth(depth), bytes(rows * depth / format_of(type).depth() * block_bytes()) {
    std::mt19937 random(static_cast<unsigned>(bytes.size()));
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    set_halves([&] { return unit * (1 + random() % 2) * (random() % 2 == 0 ? 1 : -1); });
  }

  int64_t block_bytes() const {
    constexpr int64_t kSizes[] = {34, 18, 20, 22, 24, 144, 176, 210};
    return kSizes[static_cast<size_t>(type)];
  }

  void set_halves(const auto& next) {
    for (size_t block = 0; block < bytes.size(); block += block_bytes()) {
      for (size_t i = 0; i < (format_of(type).has_offsets ? 2 : 1); ++i) {
        const auto half = static_cast<uint16_t>(encode_small_float(DType::kF16, next(), false));
        std::memcpy(&bytes[block + (type == BlockType::kQ6_K ? 208 : 2 * i)], &half, 2);
      }
    }
  }

  compose::StoredRows stored() const {
    return {"weights", format_of(type).gguf_type, rows, depth, std::as_bytes(std::span(bytes))};
  }

  float at(int64_t row, int64_t column) const {
    const int64_t length = format_of(type).depth();
    const uint8_t* b = &bytes[(row * depth + column) / length * block_bytes()];
    const int64_t i = column % length;
    const auto half = [&](int place) {
      return static_cast<float>(decode_small_float(DType::kF16, b[place] | b[place + 1] << 8));
    };
    const auto nibble = [&](int64_t first, int64_t run) {
      return b[first + i / (2 * run) * run + i % run] >> (i / run % 2 * 4) & 15;
    };
    const auto fifth = [&](int first) { return (b[first + i / 8] >> i % 8 & 1) * 16; };
    const auto in_super_block = [&](int level) {
      const uint8_t* s = b + 4 + i / 32;
      const int scale = i < 128 ? s[0] % 64 : s[4] % 16 + s[-4] / 64 * 16;
      const int least = i < 128 ? s[4] % 64 : s[4] / 16 + s[0] / 64 * 16;
      return half(0) * scale * level - half(2) * least;
    };
    switch (type) {
      case BlockType::kQ8_0:
        return half(0) * static_cast<int8_t>(b[2 + i]);
      case BlockType::kQ4_0:
        return half(0) * (nibble(2, 16) - 8);
      case BlockType::kQ4_1:
        return half(0) * nibble(4, 16) + half(2);
      case BlockType::kQ5_0:
        return half(0) * (nibble(6, 16) + fifth(2) - 16);
      case BlockType::kQ5_1:
        return half(0) * (nibble(8, 16) + fifth(4)) + half(2);
      case BlockType::kQ4_K:
        return in_super_block(nibble(16, 32));
      case BlockType::kQ5_K:
        return in_super_block(nibble(48, 32) + (b[16 + i % 32] >> i / 32 & 1) * 16);
      case BlockType::kQ6_K:
        break;
    }
    const int high = b[128 + i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
    return half(208) * static_cast<int8_t>(b[192 + i / 16]) * (nibble(0, 64) + 16 * high - 32);
  }

  BlockType type;
  int64_t rows;
  int64_t depth;
  std::vector<uint8_t> bytes;
};

inline std::vector<BlockType> all_block_types() {
  std::vector<BlockType> types;
  for (size_t i = 0; i < kBlockFormats.size(); ++i) types.push_back(static_cast<BlockType>(i));
  return types;
}

// With it, the weights' root mean square is about 1 / 16.
inline double small_unit(BlockType type) {
  return 0.125 / (1 << format_of(type).bits) / (format_of(type).runs > 1 ? 64 : 1);
}

}  // namespace npurt
