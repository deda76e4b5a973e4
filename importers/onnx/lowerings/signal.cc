// Fourier transforms, their window functions and the mel filter bank.
#include <numbers>

#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

ValueId integer_scalar(Lowering& node, int input) {
  return node.reshape_to(node.cast(node.input(input), DType::kI64), {});
}

void lower_dft(Lowering& node) {
  const ValueId axis = node.opset() < 20 ? node.index(node.integer("axis", 1)) : node.optional_input(2);
  node.result(node.add("DFT", {node.input(0), node.optional_input(1), axis}, node.attributes_for("DFT")));
}

// Gathers the overlapping frames, weights them and transforms each.
void lower_stft(Lowering& node) {
  // ONNX Runtime also takes a real signal without its last axis.
  const ValueId signal = node.known_rank(node.input(0)) == 2
                             ? node.unsqueeze(node.input(0), {2})
                             : expect_rank(node, node.input(0), "the signal", 3);
  const ValueId step = integer_scalar(node, 1);
  const ValueId samples = node.size(signal, 1);
  const ValueId length =
      node.has(2) ? node.size(node.input(2), 0) : (node.has(3) ? integer_scalar(node, 3) : samples);
  const ValueId end = node.with_scalar("Add", node.add("Sub", {samples, length}), 1);
  const ValueId starts = node.unsqueeze(node.add("Range", {node.index(0), end, step}), {1});
  ValueId frames =
      node.add("Gather", {signal, node.add("Add", {starts, node.iota(length)})}, {{"axis", int64_t{1}}});
  if (node.has(2)) {
    const ValueId width = node.has(3) ? node.unsqueeze(integer_scalar(node, 3), {0}) : any_size(node);
    frames = node.add("Mul", {frames, node.unsqueeze(shaped_input(node, 2, "the window", {width}), {1})});
  }
  node.result(node.add("DFT", {frames}, {{"onesided", node.integer("onesided", 1)}}));
}

// The sum over k of terms[k] cos(2 pi k n / period).
void cosine_window(Lowering& node, const std::vector<double>& terms) {
  const ValueId size = integer_scalar(node, 0);
  const ValueId period = node.flag("periodic", true) ? size : node.with_scalar("Sub", size, 1);
  const ValueId turns =
      node.add("Div", {node.cast(node.iota(size), DType::kF64), node.cast(period, DType::kF64)});
  ValueId sum = node.scalar(DType::kF64, terms[0]);
  for (size_t k = 1; k < terms.size(); ++k) {
    const ValueId wave =
        node.add("Cos", {node.with_scalar("Mul", turns, 2 * std::numbers::pi * static_cast<double>(k))});
    sum = node.add("Add", {sum, node.with_scalar("Mul", wave, terms[k])});
  }
  node.result(node.cast(sum, node.type("output_datatype", DType::kF32)));
}

void lower_blackman_window(Lowering& node) { cosine_window(node, {0.42, -0.5, 0.08}); }
void lower_hann_window(Lowering& node) { cosine_window(node, {0.5, -0.5}); }

void lower_hamming_window(Lowering& node) {
  if (node.opset() < 29) return cosine_window(node, {25.0 / 46, -21.0 / 46});
  cosine_window(node, {node.real("alpha", 0.54F), -node.real("beta", 0.46F)});
}

void lower_mel_weight_matrix(Lowering& node) {
  node.result(
      node.cast(node.add("MelWeightMatrix", node.inputs()), node.type("output_datatype", DType::kF32)));
}

}  // namespace

std::vector<LoweringDef> signal_lowerings() {
  return {
      {"BlackmanWindow", "output_datatype periodic", lower_blackman_window},
      {"DFT", "axis inverse onesided", lower_dft},
      {"HammingWindow", "alpha beta output_datatype periodic", lower_hamming_window},
      {"HannWindow", "output_datatype periodic", lower_hann_window},
      {"MelWeightMatrix", "output_datatype", lower_mel_weight_matrix},
      {"STFT", "onesided", lower_stft},
  };
}

}  // namespace npurt::onnx
