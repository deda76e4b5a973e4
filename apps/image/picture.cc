#include "apps/image/picture.h"

#include <libexif/exif-data.h>

#include <new>
#include <string_view>
#include <utility>

#include "apps/image/decoders.h"
#include "base/error.h"

namespace npurt {
namespace {

constexpr std::string_view kPngStart = "\x89PNG";

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// From 1 to 8. As in viewers, a block that is missing or malformed means 1, which is upright.
int exif_orientation(const std::string& exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < exif_format_get_size(entry->format)) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  uint32_t value = 1;
  if (entry->format == EXIF_FORMAT_SHORT) value = exif_get_short(entry->data, order);
  if (entry->format == EXIF_FORMAT_LONG) value = exif_get_long(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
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

Picture allocate_picture(int64_t height, int64_t width, int sample_bytes, bool is_grey) {
  if (height * width > kMaxPixels)
    fail(ErrorCode::kUnsupported, "it has {} by {} pixels, and the limit is {} in all", width, height,
         kMaxPixels);
  const int64_t pixel_bytes = int64_t{Picture::kChannels} * sample_bytes;
  return {.height = height,
          .width = width,
          .is_grey = is_grey,
          .sample_bytes = sample_bytes,
          .samples = std::make_unique_for_overwrite<uint8_t[]>(height * width * pixel_bytes),
          .row_stride = width * pixel_bytes,
          .column_stride = pixel_bytes};
}

bool completes(std::jmp_buf& on_failure, FunctionRef<void()> calls) {
  if (setjmp(on_failure) != 0) return false;
  calls();
  return true;
}

bool is_image(std::span<const std::byte> bytes) {
  return as_text(bytes).starts_with(kPngStart) || as_text(bytes).starts_with("\xff\xd8\xff");
}

Picture decode_picture(std::span<const std::byte> bytes, const std::string& path) {
  try {
    const std::string_view file = as_text(bytes);
    StoredPicture stored = file.starts_with(kPngStart) ? decode_png(file) : decode_jpeg(file);
    turn_upright(stored.picture, exif_orientation(stored.exif));
    return std::move(stored.picture);
  } catch (const Error& error) {
    fail(error.code(), "cannot decode '{}': {}", path, error.what());
  }
}

}  // namespace npurt
