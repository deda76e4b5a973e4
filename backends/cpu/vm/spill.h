// A tile can repeat a value along new columns only where they come after its own. A broadcast that adds
// columns before or between them goes through the kernel's workspace instead: a store, and a load with
// strides.
#pragma once

#include <memory>

#include "fusion/dvm/bytecode.h"

namespace npurt::cpu {

// An address without a buffer lies in the workspace. A load from there has its store as an operand.
struct SpilledProgram {
  dvm::Program program;
  Dim bytes;
};

// Null where no broadcast needs it.
std::unique_ptr<const SpilledProgram> spill_broadcasts(const dvm::Program& program);

// Of two spaces' columns.
bool begins_with(const std::vector<int>& columns, const std::vector<int>& first);

}  // namespace npurt::cpu
