// What the decoder passes over in an image file: whether it is whole, and which way up it is.
#pragma once

#include <string_view>

namespace npurt {

// Each refuses a file that is cut short, and gives its EXIF block, which may be empty. Only a PNG has
// checksums, by which other damage shows too.
std::string_view check_png(std::string_view file);
std::string_view check_jpeg(std::string_view file);

// From 1 to 8. As in viewers, a block that is missing or malformed means 1, which is upright.
int exif_orientation(std::string_view exif);

}  // namespace npurt
