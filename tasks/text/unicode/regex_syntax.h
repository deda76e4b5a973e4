// The patterns in a tokenizer.json are written for Oniguruma.
#pragma once

#include <string>
#include <string_view>

namespace npurt::text {

// Rewrites what PCRE2 would read in another way, and fails as unsupported at what has no counterpart.
std::string oniguruma_to_pcre2(std::string_view pattern);

}  // namespace npurt::text
