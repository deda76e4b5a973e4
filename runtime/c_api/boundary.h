// What every function of the C API does at its edge: check pointers and struct sizes, and turn exceptions
// into statuses.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/error.h"
#include "base/function_ref.h"
#include "runtime/include/npurt.h"

namespace npurt {

npurt_status* guarded(FunctionRef<void()> body) noexcept;

template <typename T>
T* non_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "`{}` is NULL", name);
  return pointer;
}

void check_index(size_t index, size_t count, const char* what);

// The structs still have the sizes that they first had. Once one grows, the shorter ones of older programs
// must be read as if the new fields were zero, and be written only as far as they reach.
static_assert(sizeof(void*) != 8 ||
              (sizeof(npurt_tensor) == 64 && sizeof(npurt_port) == 40 && sizeof(npurt_quantization) == 24));
void check_struct_size(size_t given, size_t known, const char* name);

// Refuses a struct from a newer header whose added fields are in use. It starts with its `struct_size`.
void check_struct(const void* given, size_t known, const char* name);
const npurt_tensor& read_struct(const npurt_tensor* tensor, const char* name);

// Zeroes the fields that a newer header added.
template <typename Struct>
void write_struct(Struct* target, Struct value, const char* name) {
  value.struct_size = non_null(target, name)->struct_size;
  check_struct_size(value.struct_size, sizeof value, name);
  std::memset(target, 0, value.struct_size);
  *target = value;
}

}  // namespace npurt
