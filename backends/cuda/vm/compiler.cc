#include "backends/cuda/vm/compiler.h"

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>

#include "backends/cuda/shared_library.h"
#include "backends/cuda/vm/exit_gate.h"

namespace npurt::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array kHeaders{
#include "embedded_headers.inc"
};

const SharedLibrary& nvrtc() {
  static const SharedLibrary* const library = [] {
    const auto* opened = new SharedLibrary(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000),
                                           SharedLibrary::Linking::kLazy);
    if (opened->problem().empty()) gate_exit_handlers_of(opened->symbol("nvrtcCompileProgram"));
    return opened;
  }();
  return *library;
}
#define NVRTC(function) NPURT_IMPORT(nvrtc(), function)

// It came with CUDA 12.8, and the loader may have found an earlier one.
void cancel_at_exit(nvrtcProgram program) {
  int major = 0;
  int minor = 0;
  NVRTC(nvrtcVersion)(&major, &minor);
  if (major == 12 && minor < 8) return;
  const auto is_cancelled = [](void* /*payload*/, void* /*reserved*/) { return is_exiting() ? 1 : 0; };
  NVRTC(nvrtcSetFlowCallback)(program, is_cancelled, nullptr);
}

}  // namespace

void open_compiler() { nvrtc(); }

std::string compile_to_cubin(const std::string& source, int capability) {
  if (!nvrtc().problem().empty()) fail(ErrorCode::kUnsupported, "{}", nvrtc().problem());
  std::array<const char*, kHeaders.size()> names{};
  std::array<const char*, kHeaders.size()> texts{};
  std::ranges::transform(kHeaders, names.begin(), &Header::name);
  std::ranges::transform(kHeaders, texts.begin(), &Header::text);
  nvrtcProgram program = nullptr;
  NVRTC(nvrtcCreateProgram)
  (&program, source.c_str(), "specialised.cu", kHeaders.size(), texts.data(), names.data());
  const std::shared_ptr<void> owner(nullptr, [&](void*) { NVRTC(nvrtcDestroyProgram)(&program); });
  cancel_at_exit(program);

  const std::string architecture = fmt::format("-arch=sm_{}", capability);
  const std::array options{architecture.c_str(), "-std=c++17", "--fmad=false", "--minimal"};
  const bool is_compiled =
      NVRTC(nvrtcCompileProgram)(program, options.size(), options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (is_compiled ? NVRTC(nvrtcGetCUBINSize) : NVRTC(nvrtcGetProgramLogSize))(program, &size);
  std::string result(size, '\0');
  (is_compiled ? NVRTC(nvrtcGetCUBIN) : NVRTC(nvrtcGetProgramLog))(program, result.data());
  if (!is_compiled) fail(ErrorCode::kInternal, "NVRTC cannot compile a kernel: {}", result.c_str());
  return result;
}

}  // namespace npurt::cuda
