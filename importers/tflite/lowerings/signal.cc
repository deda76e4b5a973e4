// The Fourier transform, and the ways from its complex result back to reals.
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

// Over the last two axes, which are first cut or padded to the given lengths.
void lower_rfft_2d(Lowering& node) {
  const Shape lengths = node.integers(1);
  const int rank = node.input_rank(0);
  node.require(lengths.size() == 2 && rank >= 2, "it needs two lengths and two axes");
  ValueId pairs =
      node.add("DFT", {node.unsqueeze(node.real(0), {-1}), node.index(lengths[1]), node.index(rank - 1)},
               {{"onesided", int64_t{1}}});
  if (lengths[0] != 1 || node.known_size(pairs, rank - 2) != 1)
    pairs = node.add("DFT", {pairs, node.index(lengths[0]), node.index(rank - 2)});
  const auto part = [&](int64_t index) {
    return node.squeeze(node.slice(pairs, -1, index, index + 1), {-1});
  };
  node.set_operand(0, {.value = part(0), .imaginary = part(1)});
}

Operand complex_input(Lowering& node) {
  const Operand z = node.operand(0);
  node.require(z.imaginary != kNoValue, "the input must be complex");
  return z;
}

void lower_real(Lowering& node) { node.result(complex_input(node).value); }
void lower_imaginary(Lowering& node) { node.result(complex_input(node).imaginary); }

// Dividing by the larger part keeps the squares within float32's range.
void lower_complex_abs(Lowering& node) {
  const Operand z = complex_input(node);
  const ValueId a = node.add("Abs", {z.value});
  const ValueId b = node.add("Abs", {z.imaginary});
  const ValueId larger = node.add("Max", {a, b});
  const ValueId ratio = node.add("Where", {node.add("Equal", {a, b}), node.scalar_like(a, 1),
                                           node.add("Div", {node.add("Min", {a, b}), larger})});
  node.result(node.add(
      "Mul", {larger, node.add("Sqrt", {node.with_scalar("Add", node.add("Mul", {ratio, ratio}), 1)})}));
}

}  // namespace

std::vector<LoweringDef> signal_lowerings() {
  return {
      {"COMPLEX_ABS", lower_complex_abs},
      {"IMAG", lower_imaginary},
      {"REAL", lower_real},
      {.op = "RFFT2D",
       .lower = lower_rfft_2d,
       .limits = "Its result may be reshaped, sliced and transposed, and must then become real."},
  };
}

}  // namespace npurt::tflite
