// The checks that the C APIs make of their callers' pointers and structs.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/error.h"

namespace npurt {

template <typename T>
T* non_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "`{}` is NULL", name);
  return pointer;
}

// The structs still have the sizes that they first had. Once one grows, the shorter ones of older programs
// must be read as if the new fields were zero, and be written only as far as they reach.
void check_struct_size(size_t given, size_t known, const char* name);

// Refuses a struct from a newer header whose added fields are in use. It starts with its `struct_size`.
void check_struct(const void* given, size_t known, const char* name);

// Zeroes the fields that a newer header added.
template <typename Struct>
void write_struct(Struct* target, Struct value, const char* name) {
  value.struct_size = non_null(target, name)->struct_size;
  check_struct_size(value.struct_size, sizeof value, name);
  std::memset(target, 0, value.struct_size);
  *target = value;
}

}  // namespace npurt
