// The emulator's form of the header of this name.
#pragma once

#include <type_traits>

#include "backends/cuda/gpu/intrinsics.h"
#include "device/emulator/threads.h"

namespace npurt::cuda {

template <typename... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
                   std::common_type_t<Parameters>... arguments) {
  return emulator::queue_kernel(shape, stream, [=] { kernel(arguments...); });
}

}  // namespace npurt::cuda
