// A dense row-major tensor in host memory. Copies share the elements.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

#include "formats/dtype.h"
#include "formats/shape.h"

namespace npurt {

struct Tensor {
  DType dtype = DType::kF32;
  Shape shape;
  std::byte* data = nullptr;          // Aligned for the element type.
  std::shared_ptr<const void> owner;  // Keeps `data` alive; null where the tensor only borrows it.

  // Zero-filled.
  static Tensor allocate(DType dtype, Shape shape);
  // A copy of exactly the bytes that `shape` needs.
  static Tensor copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes);

  template <typename T>
  static Tensor of(DType dtype, Shape shape, const std::vector<T>& elements) {
    return copy_of(dtype, std::move(shape), std::as_bytes(std::span(elements)));
  }

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t count() const { return element_count(shape); }
  std::span<std::byte> bytes() const { return {data, static_cast<size_t>(byte_size(dtype, count()))}; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

}  // namespace npurt
