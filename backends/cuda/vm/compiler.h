// NVRTC, with the machine's headers.
#pragma once

#include <string>

namespace npurt::cuda {

// Does nothing the second time. It belongs on a caller's thread, since an exit cannot wait for the loader.
void open_compiler();

// For a compute capability such as 90. Throws where NVRTC is missing or fails, or an exit cuts it short.
std::string compile_to_cubin(const std::string& source, int capability);

}  // namespace npurt::cuda
