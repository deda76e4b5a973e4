// What the fuzzers of tokenizers and chat templates share. They need nothing of the runtime.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::fuzz {

// An input is a file, a zero byte, and a text.
inline std::pair<std::string, std::string> file_and_text(const uint8_t* data, size_t size) {
  const std::string_view all(reinterpret_cast<const char*>(data), size);
  const size_t zero = all.find('\0');
  return {std::string(all.substr(0, zero)), std::string(zero == all.npos ? "" : all.substr(zero + 1))};
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

inline void require_whole_characters(std::string_view bytes) {
  require(text::valid_utf8_size(bytes) == bytes.size());
}

// A refusal is a fine outcome, if its message can be shown.
template <typename Work>
void allow_clear_refusal(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    require(error.code() != ErrorCode::kInternal);
    require_whole_characters(error.what());
  }
}

}  // namespace npurt::fuzz
