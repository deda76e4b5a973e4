// Writes a GGUF file's vocabulary as the files that transformers would read, so that there is one tokenizer
// reader.
#pragma once

#include <map>
#include <string>

#include "importers/hub/config.h"
#include "importers/hub/gguf/file.h"

namespace npurt::hub {

// By name: tokenizer.json, tokenizer_config.json, generation_config.json and chat_template.jinja. There are
// none for a file without a vocabulary. `settings` are the file's.
std::map<std::string, std::string> tokenizer_files(const GgufFile& file, const Config& settings);

}  // namespace npurt::hub
