// What picture.cc and the decoder of each format share.
#pragma once

#include <csetjmp>
#include <string>
#include <string_view>

#include "apps/image/picture.h"
#include "base/function_ref.h"

namespace npurt {

// Starts a JPEG's EXIF segment, and by mistake some PNGs' too.
inline constexpr std::string_view kExifMark("Exif\0\0", 6);

struct StoredPicture {
  Picture picture;   // Not yet turned.
  std::string exif;  // From kExifMark on; may be empty.
};

// Each refuses a file that is cut short, or whose pixels it knows to be damaged.
StoredPicture decode_jpeg(std::string_view file);
StoredPicture decode_png(std::string_view file);

// With dense rows that hold garbage. Refuses more than kMaxPixels.
Picture allocate_picture(int64_t height, int64_t width, int sample_bytes, bool is_grey);

// Both libraries leave by longjmp() where they fail, which makes this false. So `calls` holds nothing that
// has a destructor.
bool completes(std::jmp_buf& on_failure, FunctionRef<void()> calls);

}  // namespace npurt
