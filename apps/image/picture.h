// Decodes PNG and JPEG files.
#pragma once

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
  // Red, green, blue and alpha, in 16 bits each.
  const uint16_t* at(int64_t row, int64_t column) const {
    return samples.get() + first + row * row_stride + column * column_stride;
  }

  int64_t height = 0;
  int64_t width = 0;
  bool is_grey = false;
  std::shared_ptr<const uint16_t> samples;
  int64_t first = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

bool is_image(std::span<const std::byte> bytes);

// Errors name `path`.
Picture decode_picture(std::span<const std::byte> bytes, const std::string& path);

}  // namespace npurt
