// The English names of Whisper's languages, which fine-tuned models often save in place of a code.
#pragma once

#include <string>
#include <string_view>

namespace npurt::tasks {

// "de" for "German" or "german". Any other text stays as it is.
std::string language_code(std::string_view name);

}  // namespace npurt::tasks
