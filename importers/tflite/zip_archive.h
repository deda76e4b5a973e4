// The zip archive that ends a TFLite file with associated files.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>

namespace npurt::tflite {

// The contents of those of `names` that it holds. Refuses damage, and more than `most_bytes` in all.
std::map<std::string, std::string> unzip_files(std::span<const std::byte> file,
                                               const std::set<std::string>& names, size_t most_bytes);

}  // namespace npurt::tflite
