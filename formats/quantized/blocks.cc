#include "formats/quantized/blocks.h"

#include <algorithm>
#include <cstring>

#include "formats/small_float.h"

namespace npurt {
namespace {

constexpr int kRunWords = kRunDepths / 4;
constexpr int64_t kLineBytes = 4 * kBlockColumns;
constexpr uint32_t kEachByte = 0x01010101;

// A run's levels, a byte each.
using Levels = std::array<uint32_t, kRunWords>;

template <typename T>
T read_as(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

// Of each byte of a word.
uint32_t bit_fields(const std::byte* word, int first, int count) {
  return read_as<uint32_t>(word) >> first & kEachByte * ((1U << count) - 1);
}

int unsigned_byte(const std::byte* bytes, int64_t index) { return static_cast<int>(bytes[index]); }

uint32_t gguf_word(BlockType type, const std::byte* block, int run, int64_t word) {
  const BlockFormat& format = format_of(type);
  const std::byte* levels = block + format.header_bytes();
  switch (type) {
    case BlockType::kQ8_0:
      return read_as<uint32_t>(levels + 4 * word);
    case BlockType::kQ4_0:
    case BlockType::kQ4_1:
      return bit_fields(levels + word % 4 * 4, word < 4 ? 0 : 4, 4);
    case BlockType::kQ5_0:
    case BlockType::kQ5_1: {
      // The product moves bit i to byte i.
      const uint32_t fifths = (read_as<uint32_t>(levels) >> 4 * word & 15) * 0x00204081 & kEachByte;
      return bit_fields(levels + 4 + word % 4 * 4, word < 4 ? 0 : 4, 4) | fifths << 4;
    }
    case BlockType::kQ4_K:
      return bit_fields(levels + run / 2 * kRunDepths + 4 * word, run % 2 * 4, 4);
    case BlockType::kQ5_K:
      return bit_fields(levels + (1 + run / 2) * kRunDepths + 4 * word, run % 2 * 4, 4) |
             bit_fields(levels + 4 * word, run, 1) << 4;
    case BlockType::kQ6_K:
      return bit_fields(block + (run / 4 * 2 + run % 2) * kRunDepths + 4 * word, run / 2 % 2 * 4, 4) |
             bit_fields(block + (4 + run / 4) * kRunDepths + 4 * word, run % 4 * 2, 2) << 4;
  }
  return 0;
}

void store_header(BlockType type, const std::byte* block, std::byte* header, int64_t column) {
  const BlockFormat& format = format_of(type);
  const bool ends_in_header = type == BlockType::kQ6_K;
  std::memcpy(header + 2 * column, ends_in_header ? block + format.bytes() - 2 : block, 2);
  if (format.has_offsets) std::memcpy(header + 2 * (kBlockColumns + column), block + 2, 2);
  if (format.planes == 0) return;

  std::array<uint8_t, 16> planes{};
  if (ends_in_header) std::memcpy(planes.data(), block + format.bytes() - format.header_bytes(), 16);
  for (int run = 0; !ends_in_header && run < format.runs; ++run) {
    // The first four runs' factors have a byte each, whose spare bits complete the others' nibbles.
    const auto at = [&](int index) { return unsigned_byte(block + 4, index); };
    const int scale = run < 4 ? at(run) & 63 : (at(run + 4) & 15) | at(run - 4) >> 6 << 4;
    const int offset = run < 4 ? at(run + 4) & 63 : at(run + 4) >> 4 | at(run) >> 6 << 4;
    planes[run] = static_cast<uint8_t>(scale | offset << 6);
    planes[8 + run / 2] |= offset >> 2 << run % 2 * 4;
  }
  std::byte* plane = header + (format.header_bytes() - format.planes) * kBlockColumns + column;
  for (int i = 0; i < format.planes; ++i) plane[i * kBlockColumns] = std::byte{planes[i]};
}

void store_levels(int bits, const Levels& levels, std::byte* column) {
  Levels lines = bits == 8 ? levels : Levels{};
  for (int word = 0; bits < 8 && word < kRunWords; ++word) {
    const int high = word * (bits - 4);
    lines[word / 2] |= (levels[word] & kEachByte * 15) << word % 2 * 4;
    lines[4 + high / 8] |= (levels[word] >> 4 & kEachByte * 15) << high % 8;
  }
  for (int line = 0; line < bits; ++line) std::memcpy(column + line * kLineBytes, &lines[line], 4);
}

uint32_t load_word(int bits, const std::byte* column, int word) {
  if (bits == 8) return read_as<uint32_t>(column + word * kLineBytes) ^ kEachByte * 128;
  const int high = word * (bits - 4);
  const uint32_t low = bit_fields(column + word / 2 * kLineBytes, word % 2 * 4, 4);
  return bits == 4 ? low : low | bit_fields(column + (4 + high / 8) * kLineBytes, high % 8, bits - 4) << 4;
}

float half_at(const std::byte* halves, int64_t index) {
  return static_cast<float>(decode_small_float(DType::kF16, read_as<uint16_t>(halves + 2 * index)));
}

template <typename Matches>
std::optional<BlockType> find_block_type(const Matches& matches) {
  const auto* found = std::ranges::find_if(kBlockFormats, matches);
  if (found == kBlockFormats.end()) return std::nullopt;
  return static_cast<BlockType>(found - kBlockFormats.begin());
}

}  // namespace

std::optional<BlockType> block_type_named(std::string_view name) {
  return find_block_type([&](const BlockFormat& format) { return format.name == name; });
}

std::optional<BlockType> block_type_of_gguf(int64_t gguf_type) {
  return find_block_type([&](const BlockFormat& format) { return format.gguf_type == gguf_type; });
}

void store_column(BlockType type, const std::byte* gguf_row, int64_t depth, std::byte* panel,
                  int64_t column) {
  const BlockFormat& format = format_of(type);
  for (; depth > 0; depth -= format.depth(), gguf_row += format.bytes()) {
    store_header(type, gguf_row, panel, column);
    panel += format.header_bytes() * kBlockColumns;
    for (int run = 0; run < format.runs; ++run, panel += format.run_bytes() * kBlockColumns) {
      Levels levels;
      for (int word = 0; word < kRunWords; ++word) levels[word] = gguf_word(type, gguf_row, run, word);
      store_levels(format.bits, levels, panel + 4 * column);
    }
  }
}

void load_column(BlockType type, const std::byte* panel, int64_t column, int64_t depth, float* weights) {
  const BlockFormat& format = format_of(type);
  for (; depth > 0; depth -= format.depth()) {
    const float block_scale = half_at(panel, column);
    const float block_offset = format.has_offsets ? half_at(panel, kBlockColumns + column) : 0;
    const std::byte* planes = panel + (format.header_bytes() - format.planes) * kBlockColumns + column;
    const auto plane = [&](int index) { return unsigned_byte(planes, index * kBlockColumns); };
    panel += format.header_bytes() * kBlockColumns;
    for (int run = 0; run < format.runs; ++run, panel += format.run_bytes() * kBlockColumns) {
      float scale = block_scale;
      float offset = block_offset;
      if (format.planes > 0 && format.has_offsets) {
        const int factors = plane(run) | (plane(8 + run / 2) >> run % 2 * 4 & 15) << 8;
        scale *= static_cast<float>(factors & 63);
        offset *= -static_cast<float>(factors >> 6);
      }
      for (int word = 0; word < kRunWords; ++word) {
        if (format.scales_in_run() == 2) scale = block_scale * static_cast<int8_t>(plane(2 * run + word / 4));
        const uint32_t levels = load_word(format.bits, panel + 4 * column, word);
        for (int shift = 0; shift < 32; shift += 8) {
          const int level = static_cast<int>(levels >> shift & 255) - format.centre();
          *weights++ = static_cast<float>(level) * scale + offset;
        }
      }
    }
  }
}

}  // namespace npurt
