// DVM bytecode and operands on concrete sizes, in a form that a device's kernels can take apart.
#pragma once

#include <optional>
#include <vector>

#include "backends/backend.h"
#include "backends/simt/machine.h"

namespace npurt::simt {

// Where a tensor's elements lie. Buffers and the workspace start at multiples of Device::kBlockAlignment.
struct Place {
  ValueId buffer = kNoValue;  // kNoValue for the step's workspace.
  DType dtype = DType::kF32;  // In memory.
  int64_t offset = 0;         // In elements, as the strides are.
  Shape strides;

  int64_t offset_bytes() const { return offset * (dtype_bits(dtype) / 8); }
  std::byte* start(const RunContext& context) const {
    return (buffer == kNoValue ? *context.device_workspace : context.device_buffers[buffer]).address() +
           offset_bytes();
  }
};

// An axis of size 1 has the stride 0.
struct Operand {
  Shape sizes;
  Place place;

  bool is_dense() const;
};

// Hands out a step's workspace.
class Workspace {
 public:
  Operand add(DType dtype, const Shape& sizes);
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// As dvm::Program. An instruction's address is a number in `places`.
struct BoundProgram {
  Shape axes;
  int row_axes = 0;
  std::vector<std::vector<int>> spaces{{}};
  std::vector<Place> places;
  std::vector<dvm::Instruction> code;
};

Type type_of(DType dtype);

BoundProgram bind_program(const Plan& plan, const Step& step, std::span<const int64_t> symbols);
// An input of a tuned step.
Operand bind_input(const Plan& plan, const Step& step, size_t input, std::span<const int64_t> symbols);

// Between two places with strides for each of `sizes`, of one dtype or of two float ones.
BoundProgram copy_program(const Shape& sizes, const Place& source, const Place& target);

// The strides of the same walk over coarser axes, where there are such.
std::optional<Shape> merge_strides(const Shape& sizes, const Shape& strides, const Shape& coarse);

}  // namespace npurt::simt
