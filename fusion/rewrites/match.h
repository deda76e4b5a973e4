// The words that patterns are written in. Those that take a value take kNoValue too, and then do not match,
// so a pattern is a chain of calls with one test at its end.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "fusion/rewrites/rewriter.h"

namespace npurt::rewrites {

inline bool is(const Node& node, std::string_view op) { return node.op->name == op; }

// The node that computes `id`, if it is an `op`.
const Node* made_by(const Rewriter& r, ValueId id, std::string_view op);
// The same, if nothing but the pattern's own `readers` operands needs the value.
const Node* inner(const Rewriter& r, ValueId id, std::string_view op, int readers = 1);
// The first operand of an inner `op`.
ValueId argument_of(const Rewriter& r, ValueId id, std::string_view op);
// The node that computes `id`, if it is of OpKind::kReshape.
const Node* reshaped(const Rewriter& r, ValueId id);

// A binary node's operands, in both orders.
std::array<std::pair<ValueId, ValueId>, 2> either_order(const Node& node);

// `id` if it is a constant, or the float32 constant that a nominal Cast makes it of; else kNoValue.
ValueId constant_behind(const Rewriter& r, ValueId id);

// The number in a constant of one element, if it adds no axis to `beside` in a broadcast.
std::optional<double> scalar_beside(const Rewriter& r, ValueId id, ValueId beside);

struct WithScalar {
  ValueId value = kNoValue;
  double scalar = 0;
};
// A binary node's operands, where the second is such a number, or either is in an Add or a Mul.
WithScalar with_scalar(const Rewriter& r, const Node* node);
// The value and the factor in value * number or value / number.
WithScalar as_scaling(const Rewriter& r, const Node* node);

// Whether a constant is `exact`, to the five digits or more that models write.
bool is_about(double number, double exact);

// Whether the dtype is one in which a regrouping of arithmetic costs no more than fp32's rounding. Half types
// compute in fp32.
inline bool computes_widely(DType dtype) { return is_float(dtype) && dtype_bits(dtype) >= 16; }

// The elements of a constant, unless one is NaN or infinite.
std::optional<std::vector<double>> finite_elements(const Rewriter& r, ValueId id);

bool same_dims(const Rewriter& r, ValueId a, ValueId b);
// Whether both are batches of matrices of the same size.
bool same_matrix_dims(const Rewriter& r, ValueId a, ValueId b);

// The axes over which `id` reduces `operand`, if it is an inner `op` that keeps them; else none.
Dims reduced_axes(const Rewriter& r, ValueId id, std::string_view op, ValueId operand);

// The permutation that swaps the last two axes.
std::vector<int64_t> matrix_transposition(int rank);

}  // namespace npurt::rewrites
