// Makes fewer links of a schedule's ops. No result changes by a bit, so it does not matter which ops share a
// kernel.
#pragma once

#include <vector>

#include "backends/cpu/vm/schedule.h"

namespace npurt::cpu {

// Puts constants into the links that read them, and makes one link of each activation that exporters spell
// out. The ops that this replaces stay, perhaps without a reader.
void link_idioms(std::vector<VmOp>& ops);

}  // namespace npurt::cpu
