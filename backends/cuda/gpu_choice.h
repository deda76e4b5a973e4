// Which GPU a model runs on, and whether it can.
#pragma once

#include <optional>
#include <string>

namespace npurt::cuda {

struct Gpu {
  int index;
  int capability;  // Such as 90.
};

// Without `index`, it is that of the thread's context, or else the first. Throws with the remedy where there
// is no such GPU, or this build's kernels cannot run on it.
Gpu choose_gpu(std::optional<int> index);

// Of the driver or the runtime.
std::string version_text(int version);

}  // namespace npurt::cuda
