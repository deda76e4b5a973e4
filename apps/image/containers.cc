#include "apps/image/containers.h"

#include <array>
#include <cstdint>

#include "base/error.h"

namespace npurt {
namespace {

// Starts a JPEG's EXIF segment, and by mistake some PNGs' too.
constexpr std::string_view kExifMark("Exif\0\0", 6);

std::string_view part(std::string_view file, size_t offset, size_t count) {
  if (offset > file.size() || count > file.size() - offset)
    fail(ErrorCode::kInvalidArgument, "it is cut short or damaged");
  return file.substr(offset, count);
}

size_t number_at(std::string_view file, size_t offset, size_t width, bool big_endian = true) {
  const std::string_view bytes = part(file, offset, width);
  size_t number = 0;
  for (size_t i = 0; i < width; ++i)
    number = number << 8 | static_cast<unsigned char>(bytes[big_endian ? i : width - 1 - i]);
  return number;
}

uint32_t crc32(std::string_view bytes) {
  static constexpr auto kOfByte = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1 ^ (table[byte] & 1) * 0xedb88320;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const unsigned char byte : bytes) crc = crc >> 8 ^ kOfByte[(crc ^ byte) & 0xff];
  return ~crc;
}

}  // namespace

// After a signature of 8 bytes, each chunk is a length, a type, the data, and a checksum of those two.
std::string_view check_png(std::string_view file) {
  std::string_view exif;
  for (size_t at = 8;;) {
    const std::string_view chunk = part(file, at + 4, 4 + number_at(file, at, 4));
    if (crc32(chunk) != number_at(file, at + 4 + chunk.size(), 4))
      fail(ErrorCode::kInvalidArgument, "it is damaged: the chunk at byte {} fails its checksum", at);
    if (chunk.starts_with("IEND")) return exif;
    if (chunk.starts_with("eXIf")) exif = chunk.substr(4);
    at += chunk.size() + 8;
  }
}

// A marker is 0xff and a code. Most are followed by a length, which counts itself, and data. Between them lie
// the coded pixels, in which 0xff is followed by 0 or by a restart code.
std::string_view check_jpeg(std::string_view file) {
  constexpr size_t kExif = 0xe1;
  constexpr size_t kEnd = 0xd9;
  std::string_view exif;
  for (size_t at = 2;;) {
    at = std::min(file.find('\xff', at), file.size()) + 1;
    const size_t code = number_at(file, at, 1);
    if (code == kEnd) return exif;
    if (code <= 1 || code == 0xff || (code >= 0xd0 && code < kEnd)) continue;
    const std::string_view data = part(file, at + 3, number_at(file, at + 1, 2) - 2);
    if (code == kExif && exif.empty() && data.starts_with(kExifMark)) exif = data;
    at += 3 + data.size();
  }
}

// The block is a TIFF file: its byte order, 42, and the offset of a count of entries. An entry is a tag, a
// type, a count and a value, in 12 bytes.
int exif_orientation(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kLongType = 4;
  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const auto number = [&](size_t offset, size_t width) {
    const bool is_inside = offset + width <= exif.size();
    return is_inside ? number_at(exif, offset, width, exif.starts_with("MM")) : 0;
  };
  const size_t directory = number(4, 4);
  for (size_t index = 0, count = number(directory, 2); index < count; ++index) {
    const size_t entry = directory + 2 + 12 * index;
    if (number(entry, 2) != kOrientationTag) continue;
    const size_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace npurt
