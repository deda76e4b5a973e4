// The context that is current in this thread, which only the driver's API shows. The CUDA runtime names GPU 0
// for a thread that has none.
#pragma once

#include <cuda.h>

namespace npurt::cuda {

// Null for none. Neither starts a context.
CUcontext current_context();
void make_current(CUcontext context);

}  // namespace npurt::cuda
