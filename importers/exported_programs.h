// A .pt2 file takes PyTorch to read, so its importer is the Python package's.
#pragma once

#include "importers/importers.h"

namespace npurt {

// Call it before any model is opened. Without it, such a file is refused by name.
void set_program_importer(decltype(Importer::import) import);

}  // namespace npurt
