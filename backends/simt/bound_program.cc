#include "backends/simt/bound_program.h"

#include "backends/device.h"
#include "base/checked.h"

namespace npurt::simt {
namespace {

Shape without_unit_strides(const Shape& sizes, Shape strides) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) strides[axis] = sizes[axis] == 1 ? 0 : strides[axis];
  return strides;
}

}  // namespace

bool Operand::is_dense() const { return place.strides == without_unit_strides(sizes, dense_strides(sizes)); }

Operand Workspace::add(DType dtype, const Shape& sizes) {
  const Place place{kNoValue, dtype, bytes_ / byte_size(dtype, 1),
                    without_unit_strides(sizes, dense_strides(sizes))};
  bytes_ = checked_add(bytes_, round_up(byte_size(dtype, element_count(sizes)), Device::kBlockAlignment));
  return {sizes, place};
}

Type type_of(DType dtype) {
  if (dtype == DType::kF16) return Type::kF16;
  if (dtype == DType::kBF16) return Type::kBF16;
  if (dtype == DType::kI8) return Type::kI8;
  const int bits = dtype_bits(dtype);
  return bits == 8 ? Type::kU8 : (bits == 16 ? Type::kU16 : Type::kWord);
}

BoundProgram bind_program(const Plan& plan, const Step& step, std::span<const int64_t> symbols) {
  const dvm::Program& program = step.program.value();
  BoundProgram bound{evaluate(program.axes, symbols), program.row_axes, program.spaces, {}, program.code};
  for (const dvm::Address& address : program.addresses) {
    bound.places.push_back({address.buffer, plan.graph.dtype(address.buffer),
                            address.offset.evaluate(symbols),
                            without_unit_strides(bound.axes, evaluate(address.strides, symbols))});
  }
  return bound;
}

Operand bind_input(const Plan& plan, const Step& step, size_t input, std::span<const int64_t> symbols) {
  const Access& access = step.inputs[input];
  const Shape sizes = evaluate(plan.graph.dims(plan.graph.nodes[step.node].inputs[input]), symbols);
  // The factors of an axis that a kernel is given are dense among themselves.
  Shape strides;
  for (const Factors& axis : access.axes)
    strides.push_back(axis.empty() ? 0 : axis.back().stride.evaluate(symbols));
  return {sizes,
          {access.buffer, plan.graph.dtype(access.buffer), access.offset.evaluate(symbols),
           without_unit_strides(sizes, strides)}};
}

BoundProgram copy_program(const Shape& sizes, const Place& source, const Place& target) {
  return {sizes,
          static_cast<int>(sizes.size()),
          {{}},
          {source, target},
          {{.opcode = dvm::Opcode::kLoad, .dtype = source.dtype, .address = 0},
           {.opcode = dvm::Opcode::kStore, .dtype = source.dtype, .operands = {0, -1, -1}, .address = 1}}};
}

std::optional<Shape> merge_strides(const Shape& sizes, const Shape& strides, const Shape& coarse) {
  Shape merged(coarse.size());
  auto axis = std::ssize(sizes) - 1;
  for (auto outer = std::ssize(coarse) - 1; outer >= 0; --outer) {
    int64_t covered = 1;
    for (; covered < coarse[outer] && axis >= 0; covered *= sizes[axis--]) {
      if (sizes[axis] == 1) continue;
      if (covered == 1) merged[outer] = strides[axis];
      if (strides[axis] != merged[outer] * covered) return std::nullopt;
    }
    if (covered != coarse[outer]) return std::nullopt;
  }
  return merged;
}

}  // namespace npurt::simt
