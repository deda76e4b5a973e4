// A launch as CUDA source: the interpreter's code with the instructions as constants, so that its results are
// the same. Sizes and strides stay parameters, so one kernel serves many steps, shapes and models.
#pragma once

#include <compare>
#include <span>
#include <string>

#include "backends/simt/lower.h"

namespace npurt::cuda {

struct KernelSource {
  std::string body;

  auto operator<=>(const KernelSource&) const = default;
};

// The kernel's only parameter is SmallTables, which the launch fits.
KernelSource kernel_source(const simt::Launch& launch);

// Several kernels compile faster in one program. Each has the name of its index.
std::string program_source(std::span<const KernelSource* const> kernels);
std::string kernel_name(size_t index);

}  // namespace npurt::cuda
