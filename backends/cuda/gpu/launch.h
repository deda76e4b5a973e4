// In the place of <<<...>>>, for every prebuilt kernel. The tests' emulator has a header of its own for this
// one.
#pragma once

#include <type_traits>

#include "backends/cuda/gpu/intrinsics.h"
#include "backends/cuda/gpu/launch_kernel.h"

namespace npurt::cuda {

template <typename... Parameters>
cudaError_t launch(void (*kernel)(Parameters...), const LaunchShape& shape, cudaStream_t stream,
                   std::common_type_t<Parameters>... arguments) {
  void* pointers[] = {&arguments...};
  return launch_kernel(reinterpret_cast<const void*>(kernel), shape, stream, pointers);
}

}  // namespace npurt::cuda
