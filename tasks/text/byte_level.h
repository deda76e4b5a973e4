// GPT-2's spelling of every byte as one printable character.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace npurt::text {

// A byte that is visible in Latin-1 stands for itself, and the other 68 are numbered from U+0100.
inline constexpr char32_t kByteCharactersEnd = 0x100 + 68;
inline constexpr auto kCharacterOfByte = [] {
  std::array<uint16_t, 256> table{};
  for (uint16_t byte = 0, next = 0x100; byte < 256; ++byte) {
    const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    table[byte] = visible ? byte : next++;
  }
  return table;
}();

// -1 for a character that stands for no byte.
inline constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, kByteCharactersEnd> table{};
  table.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) table[kCharacterOfByte[byte]] = byte;
  return table;
}();

inline void append_byte_characters(std::string_view bytes, std::string& out) {
  for (const unsigned char byte : bytes) {
    const uint16_t c = kCharacterOfByte[byte];
    if (c >= 0x80) out += static_cast<char>(0xC0 | c >> 6);
    out += static_cast<char>(c < 0x80 ? c : 0x80 | (c & 0x3F));
  }
}

}  // namespace npurt::text
