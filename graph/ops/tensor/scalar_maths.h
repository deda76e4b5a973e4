// What each arithmetic op does to single elements. Elementwise ops, reductions and scatters share it.
#pragma once

#include <span>
#include <string_view>

#include "graph/op_def.h"

namespace npurt {

enum class Operands { kAny, kNumbers, kFloats, kIntegers, kBools };

bool accepts(Operands operands, DType dtype);

// A unary op ignores its second operand.
struct ScalarOp {
  std::string_view name;
  int arity;
  Operands operands;
  double (*real)(double, double);
  // For integers and bools, as load_int() gives them. The caller wraps the result to the dtype.
  int64_t (*integer)(int64_t, int64_t, DType) = nullptr;
  // For operands that are not all constant. It may throw Undecided.
  Dim (*symbolic)(ShapeEnv&, const Dim&, const Dim&) = nullptr;
  bool gives_bool = false;
  double (*bound)(const BoundArgs&) = nullptr;
};

std::span<const ScalarOp> scalar_ops();
const ScalarOp& scalar_op(std::string_view name);

// The op on tracked contents. Throws Undecided where no Dim expresses the result.
Dim apply_to_contents(const ScalarOp& op, ShapeEnv& env, DType dtype, const Dim& a, const Dim& b);

}  // namespace npurt
