// What every function of the C API does at its edge: check pointers and struct sizes, and turn exceptions
// into statuses.
#pragma once

#include <cstddef>

#include "base/c_arguments.h"
#include "base/function_ref.h"
#include "runtime/include/npurt.h"

namespace npurt {

npurt_status* guarded(FunctionRef<void()> body) noexcept;

void check_index(size_t index, size_t count, const char* what);

// check_struct_size() relies on the structs having the sizes that they first had.
static_assert(sizeof(void*) != 8 ||
              (sizeof(npurt_tensor) == 64 && sizeof(npurt_port) == 40 && sizeof(npurt_quantization) == 24));

const npurt_tensor& read_struct(const npurt_tensor* tensor, const char* name);

}  // namespace npurt
