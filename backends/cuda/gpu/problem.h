// What the descriptions of all prebuilt kernels' work share. Their strides count elements.
#pragma once

#include <cuda_runtime_api.h>

#include "backends/simt/machine.h"

namespace npurt::cuda {

using simt::Long;

// In pinned memory, where the host finds it after the run.
struct IndexFault {
  const char* node;  // The host's pointer; null while there is no fault.
  Long index;
  Long length;
};

}  // namespace npurt::cuda
