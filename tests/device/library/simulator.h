// Runs a launch of the GPU's machine on the host: the threads of a block in lockstep, on the very code that
// the GPU runs for everything but kCombine.
#pragma once

#include <vector>

#include "backends/simt/lower.h"

namespace npurt::simt {

// `starts` has the start of each of the launch's places.
void simulate(const Launch& launch, const std::vector<std::byte*>& starts);

}  // namespace npurt::simt
