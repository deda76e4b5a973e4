// Orders a list of ops for the interpreter: links elementwise ones into chains, and allocates registers.
#pragma once

#include <vector>

#include "backends/cpu/vm/schedule.h"

namespace npurt::cpu {

// `order` ascends. Raises the schedule's register counts to what the pass needs.
VmPass make_pass(Schedule& schedule, int space, const std::vector<int>& order, bool is_only_pass);

}  // namespace npurt::cpu
