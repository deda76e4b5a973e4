// The plan of one segment, ready to bind. It holds for a family of input sizes, and sessions may share it.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "fusion/segments/cache_lengths.h"
#include "fusion/segments/cache_updates.h"
#include "runtime/plans/buffer_lifetimes.h"
#include "runtime/plans/shared_kernels.h"
#include "runtime/plans/step_sizes.h"

namespace npurt {

struct ConstantResults;
struct SharedConstants;

struct Variant {
  SegmentPorts ports;
  std::vector<InputPattern> patterns;  // For each input, but for the caches' padding.
  std::vector<Guard> guards;
  std::vector<std::string> symbol_names;

  Plan plan;
  std::vector<std::unique_ptr<Kernel>>
      kernels;                       // For each step; null for a transfer, or one that shares another's.
  std::vector<SharedKernel> shared;  // For each step.
  StepSizes step_sizes;
  std::vector<CacheUpdate> cache_updates;
  std::optional<CacheLengths> cache_lengths;
  BufferLifetimes lifetimes;

  std::string_view device_name;
  const Device* device = nullptr;                   // Only if it has memory of its own.
  std::shared_ptr<ConstantResults> device_weights;  // These two only with a device.
  std::shared_ptr<SharedConstants> shared_constants;

  // Whether input `index` fits; `symbols` starts as zeros, and gains the values that it tells.
  bool matches_input(size_t index, const Tensor& tensor, Shape& symbols) const;
  bool passes_guards(const Shape& symbols) const;

  // About what it and its bindings take on the heap.
  int64_t bytes() const;
  // What its steps make of constants and keep, on either side.
  int64_t constant_bytes() const;
};

}  // namespace npurt
