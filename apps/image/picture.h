// Decodes PNG and JPEG files.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace npurt {

// A file of a few bytes can claim any size.
inline constexpr int64_t kMaxPixels = int64_t{1} << 27;

// Upright, as a viewer shows it.
struct Picture {
  static constexpr int kChannels = 4;

  // Red, green, blue and alpha, in 16 bits each.
  std::array<uint16_t, kChannels> at(int64_t row, int64_t column) const {
    const uint8_t* pixel = samples.get() + first + row * row_stride + column * column_stride;
    std::array<uint16_t, kChannels> levels;
    // A single byte serves as both halves, which takes 255 to 65,535.
    for (int64_t i = 0; i < kChannels; ++i)
      levels[i] = pixel[i * sample_bytes] << 8 | pixel[(i + 1) * sample_bytes - 1];
    return levels;
  }

  int64_t height = 0;
  int64_t width = 0;
  bool is_grey = false;
  int sample_bytes = 1;  // Of two, the high one comes first.
  std::unique_ptr<uint8_t[]> samples;
  int64_t first = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

bool is_image(std::span<const std::byte> bytes);

// Errors name `path`.
Picture decode_picture(std::span<const std::byte> bytes, const std::string& path);

}  // namespace npurt
