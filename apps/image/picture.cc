#include "apps/image/picture.h"

#include <climits>
#include <string_view>
#include <utility>

#include "apps/image/containers.h"
#include "base/error.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_FAILURE_USERMSG
#define STBI_NO_STDIO
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>

namespace npurt {
namespace {

constexpr int kChannels = 4;
constexpr std::string_view kPngStart = "\x89PNG";

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

[[noreturn]] void fail_as_decoder() {
  const char* reason = stbi_failure_reason();
  fail(ErrorCode::kInvalidArgument, "it is damaged, or of a kind that is not supported ({})",
       reason != nullptr ? reason : "no reason given");
}

Picture as_stored(std::span<const std::byte> bytes) {
  if (bytes.size() > INT_MAX) fail(ErrorCode::kUnsupported, "it is larger than 2 GiB");
  const auto* file = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int length = static_cast<int>(bytes.size());
  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_memory(file, length, &width, &height, &channels) == 0) fail_as_decoder();
  if (int64_t{width} * height > kMaxPixels)
    fail(ErrorCode::kUnsupported, "it has {} by {} pixels, and the limit is {} in all", width, height,
         kMaxPixels);
  const uint16_t* samples = stbi_load_16_from_memory(file, length, &width, &height, &channels, kChannels);
  if (samples == nullptr) fail_as_decoder();
  return {.height = height,
          .width = width,
          .is_grey = channels < 3,
          .samples = {samples, [](const uint16_t* own) { stbi_image_free(const_cast<uint16_t*>(own)); }},
          .row_stride = int64_t{width} * kChannels,
          .column_stride = kChannels};
}

void turn_upright(Picture& picture, int orientation) {
  const auto mirror = [&](int64_t size, int64_t& stride) {
    picture.first += (size - 1) * stride;
    stride = -stride;
  };
  const auto is_among = [&](std::string_view digits) {
    return digits.find(static_cast<char>('0' + orientation)) != digits.npos;
  };
  if (is_among("2378")) mirror(picture.width, picture.column_stride);
  if (is_among("3467")) mirror(picture.height, picture.row_stride);
  if (is_among("5678")) {
    std::swap(picture.height, picture.width);
    std::swap(picture.row_stride, picture.column_stride);
  }
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) {
  return as_text(bytes).starts_with(kPngStart) || as_text(bytes).starts_with("\xff\xd8\xff");
}

Picture decode_picture(std::span<const std::byte> bytes, const std::string& path) {
  try {
    const std::string_view file = as_text(bytes);
    const int orientation =
        exif_orientation(file.starts_with(kPngStart) ? check_png(file) : check_jpeg(file));
    Picture picture = as_stored(bytes);
    turn_upright(picture, orientation);
    return picture;
  } catch (const Error& error) {
    fail(error.code(), "cannot decode '{}': {}", path, error.what());
  }
}

}  // namespace npurt
