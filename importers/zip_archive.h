// Zip archives: the one that ends a TFLite file with associated files, and those that are given as models.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace npurt {

// In the order of its directory. Empty where that is missing or damaged.
std::vector<std::string> zip_member_names(std::span<const std::byte> file);

// The contents of those of `names` that it holds. Refuses damage, and more than `most_bytes` in all.
std::map<std::string, std::string> unzip_files(std::span<const std::byte> file,
                                               const std::set<std::string>& names, size_t most_bytes);

}  // namespace npurt
