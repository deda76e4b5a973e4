#include "backends/cuda/thread_context.h"

#include "backends/cuda/shared_library.h"

namespace npurt::cuda {
namespace {

// Memory may be freed while the process exits, so it is never destroyed.
const SharedLibrary& driver() {
  static const auto* const library = new SharedLibrary("libcuda.so.1", SharedLibrary::Linking::kLazy);
  return *library;
}

}  // namespace

CUcontext current_context() {
  CUcontext context = nullptr;
  if (driver().problem().empty()) NPURT_IMPORT(driver(), cuCtxGetCurrent)(&context);
  return context;
}

void make_current(CUcontext context) {
  if (driver().problem().empty()) NPURT_IMPORT(driver(), cuCtxSetCurrent)(context);
}

}  // namespace npurt::cuda
