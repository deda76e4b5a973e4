#include "base/c_arguments.h"

#include <algorithm>

namespace npurt {

void check_struct_size(size_t given, size_t known, const char* name) {
  constexpr size_t kImplausible = 1024;  // Far beyond any release: the struct was left uninitialised.
  if (given < known || given > kImplausible) {
    fail(ErrorCode::kInvalidArgument, "`{}` has a struct_size of {}; start it from its NPURT_*_INIT macro",
         name, given);
  }
}

void check_struct(const void* given, size_t known, const char* name) {
  const size_t size = *static_cast<const size_t*>(given);
  check_struct_size(size, known, name);
  const auto* bytes = static_cast<const char*>(given);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
    fail(ErrorCode::kUnsupported, "`{}` uses fields that this release lacks; use a newer library", name);
}

}  // namespace npurt
