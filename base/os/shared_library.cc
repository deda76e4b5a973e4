#include "base/os/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>

#include "base/error.h"

namespace npurt {

SharedLibrary::SharedLibrary(const std::string& name, Linking linking)
    : name_(name),
      handle_(dlopen(name.c_str(), (linking == Linking::kNow ? RTLD_NOW : RTLD_LAZY) | RTLD_LOCAL)) {
  if (handle_ == nullptr) problem_ = dlerror();
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
  if (address == nullptr) fail(ErrorCode::kUnsupported, "{} has no {}; install a newer one", name_, name);
  return address;
}

std::string own_file() {
  Dl_info info{};
  link_map* map = nullptr;
  const bool is_library = dladdr1(reinterpret_cast<const void*>(&own_file), &info,
                                  reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0 &&
                          map->l_name[0] != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_library ? map->l_name : "/proc/self/exe", ignored);
}

}  // namespace npurt
