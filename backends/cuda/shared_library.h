// NVIDIA's libraries are opened when they are needed, on any thread: they are large, a model may need none of
// them, and a missing one is a missing capability.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace npurt::cuda {

class SharedLibrary {
 public:
  // It is never closed.
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) problem_ = dlerror();
  }

  // Empty if it has loaded.
  const std::string& problem() const { return problem_; }

  void* symbol(const char* name) const {
    void* address = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    if (address == nullptr) fail(ErrorCode::kUnsupported, "{} has no {}; install a newer one", name_, name);
    return address;
  }

 private:
  std::string name_;
  void* handle_;
  std::string problem_;
};

// A function of a library, with the type that its header declares.
#define NPURT_IMPORT(library, function)                                                             \
  ([] {                                                                                             \
    static const auto pointer = reinterpret_cast<decltype(&function)>((library).symbol(#function)); \
    return pointer;                                                                                 \
  }())

}  // namespace npurt::cuda
