// Reads a safetensors file: the length of a JSON header, that header, and the tensors' bytes.
#pragma once

#include <string>

#include "importers/hub/checkpoint.h"

namespace npurt::hub {

// Adds its tensors, which stay in the file. Errors call it `name`.
void read_safetensors(const SharedBytes& file, const std::string& name, Checkpoint& checkpoint);

}  // namespace npurt::hub
