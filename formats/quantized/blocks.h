// GGUF's types of quantized blocks, and the panels in which npurt holds the same numbers in the same bits.
//
// A weight stands for (level - centre) * scale + offset, where the level is unsigned. A run of 32 depths has
// one scale and offset, or in Q6_K two scales. In the K types they are small integers times two float16
// numbers that eight runs share.
//
// A panel has 16 columns, and one block after another along the depth. A block is its header, and then its
// runs.
//   The header: float16 scales [16]; with offsets, float16 offsets [16]; and then bytes [plane][16].
//     Q4_K, Q5_K: run r has 12 bits: plane r, and above it nibble r % 2 of plane 8 + r / 2. The lower 6
//     multiply the scale, and the upper 6 the offset, which is negated.
//     Q6_K: plane i is the int8 that multiplies the scale of the depths from 16 i.
//   A run: lines [column][4] of 64 bytes. Word w of a column is its four depths from 4 w. With 8 bits, line w
//     is word w less the centre, as int8. Otherwise nibble w % 2 of line w / 2 holds its low bits, and any
//     higher bits of word 0, word 1 and so on fill the bytes of the lines that follow, from the lowest bit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace npurt {

enum class BlockType : uint8_t { kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K };

inline constexpr int64_t kRunDepths = 32;
inline constexpr int64_t kBlockColumns = 16;

struct BlockFormat {
  std::string_view name;
  int gguf_type;
  int bits;
  int runs;  // Of a block.
  bool has_offsets;
  int planes;

  constexpr int64_t depth() const { return runs * kRunDepths; }
  constexpr int scales_in_run() const { return planes == 2 * runs ? 2 : 1; }
  constexpr int centre() const { return has_offsets ? 0 : 1 << (bits - 1); }

  // These are of one column.
  constexpr int64_t header_bytes() const { return (has_offsets ? 4 : 2) + planes; }
  constexpr int64_t run_bytes() const { return kRunDepths * bits / 8; }
  constexpr int64_t bytes() const { return header_bytes() + runs * run_bytes(); }
};

// In the order of BlockType.
inline constexpr std::array<BlockFormat, 8> kBlockFormats{{
    {"q8_0", 8, 8, 1, false, 0},
    {"q4_0", 2, 4, 1, false, 0},
    {"q4_1", 3, 4, 1, true, 0},
    {"q5_0", 6, 5, 1, false, 0},
    {"q5_1", 7, 5, 1, true, 0},
    {"q4_k", 12, 4, 8, true, 12},
    {"q5_k", 13, 5, 8, true, 12},
    {"q6_k", 14, 6, 8, false, 16},
}};

constexpr const BlockFormat& format_of(BlockType type) { return kBlockFormats[static_cast<size_t>(type)]; }
std::optional<BlockType> block_type_named(std::string_view name);
std::optional<BlockType> block_type_of_gguf(int64_t gguf_type);

// Makes a row of GGUF's blocks, `depth` weights in all, one column of a panel. Neither need be aligned.
void store_column(BlockType type, const std::byte* gguf_row, int64_t depth, std::byte* panel, int64_t column);
// The weights of one column, as GGUF defines them in float32.
void load_column(BlockType type, const std::byte* panel, int64_t column, int64_t depth, float* weights);

}  // namespace npurt
