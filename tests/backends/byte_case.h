// Builds models of 8-bit tensors for the tests of the integer kernels.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "formats/element.h"
#include "graph/ops/quantized/quantized.h"
#include "runtime/model_case.h"

namespace npurt {

// Weights for which each form of the tile is the quickest, and a mixture that splits a panel between two.
enum class Spread { kQuads, kPairs, kFull, kOutliers };
inline constexpr Spread kSpreads[] = {Spread::kQuads, Spread::kPairs, Spread::kFull, Spread::kOutliers};

class ByteCase : public ModelCase {
 public:
  Tensor levels(DType dtype, const Shape& sizes, int lowest, int highest) {
    std::vector<int64_t> numbers(element_count(sizes));
    for (int64_t& number : numbers)
      number = lowest + static_cast<int64_t>(random_() % (highest - lowest + 1));
    return from_ints(dtype, sizes, numbers);
  }
  ValueId input_of(const Tensor& tensor) {
    const ValueId value = input(tensor.shape, tensor.dtype);
    inputs.back() = tensor;
    return value;
  }
  ValueId bytes(const Shape& sizes, DType dtype = DType::kU8) {
    return input_of(levels(dtype, sizes, 0, 255));
  }
  ValueId constant(DType dtype, const Shape& sizes, int lowest, int highest) {
    return builder.constant(levels(dtype, sizes, lowest, highest));
  }
  ValueId int8_weights(const Shape& sizes, Spread spread = Spread::kFull) {
    const int most = spread == Spread::kFull ? 128 : (spread == Spread::kPairs ? 64 : 32);
    const Tensor tensor = levels(DType::kI8, sizes, -most, most - 1);
    for (int64_t i = 0; spread == Spread::kOutliers && i < tensor.count(); i += 1 + random_() % 600)
      tensor.as<int8_t>()[i] = i % 2 == 0 ? 127 : -128;
    return builder.constant(tensor);
  }

  ValueId integer_matmul(const quantized::IntegerOperands& operands) {
    return op("QuantMatMul", operands.inputs(), quantized::int32_accumulator());
  }
  ValueId integer_conv(const quantized::IntegerOperands& operands, const Attributes& attributes) {
    return op("QuantConv", operands.inputs(), attributes);
  }
  ValueId dequantized(ValueId x, double scale, double zero_point = 0) {
    return op("Dequantize", {x, number(scale), builder.scalar(graph.dtype(x), zero_point)});
  }
  ValueId quantized(ValueId x, double scale, double zero_point, DType dtype) {
    return op("Quantize", {x, number(scale), builder.scalar(dtype, zero_point)},
              {{"to", static_cast<int64_t>(dtype)}});
  }
  // With scales that are powers of two, so that every order of its sums gives the same.
  ValueId quantized_conv(ValueId x, int64_t channels, int64_t width = 1) {
    const ValueId w = int8_weights({channels, graph.dims(x)[1].constant(), width, width}, Spread::kQuads);
    return op("Conv",
              {x, dequantized(w, 0x1p-7), dequantized(constant(DType::kI8, {channels}, -99, 99), 0.25)},
              {{"pads", Shape(4, width / 2)}});
  }

  std::string kernel_names() const {
    std::string names;
    for (const KernelReport& kernel : kernels()) {
      if (!kernel.is_conversion) names += (names.empty() ? "" : " ") + kernel.kernel;
    }
    return names;
  }

 private:
  std::mt19937 random_{2};
};

}  // namespace npurt
