// The prebuilt kernels for QuantConv, and for QuantMatMul with int32 sums.
#pragma once

#include "backends/cuda/conv/windows.h"

namespace npurt::cuda {

// The commonest epilogues, which these kernels run themselves: a chain of float32 steps on each result.
struct Requantization {
  // Most take the step's number. kToInt8 and kToUint8 are casts there and back.
  enum class Op { kAdd, kMul, kDiv, kMax, kMin, kRound, kToInt8, kToUint8, kAddResidual };
  struct Step {
    Op op = Op::kAdd;
    float number = 0;
  };
  static constexpr int kMostSteps = 20;

  Step steps[kMostSteps];
  int count = 0;
  // It lies as the result does, and stands for (element - zero point) * scale.
  const char* residual = nullptr;
  simt::Type residual_type = simt::Type::kWord;
  float residual_zero_point = 0;
  float residual_scale = 1;
};

// One number for each column, one for all, or none.
struct ColumnNumbers {
  const char* data = nullptr;
  int stride = 0;
};

// A matrix product is a pointwise convolution, and a batch of them has a group for each.
struct IntegerProduct {
  // Its type is the input's. Weights are int8 [filters, taps, inputs of the group].
  WindowProblem window;
  // From one pixel to the next, and from one group to the next.
  Long input_pixel = 0, output_pixel = 0;
  Long input_group = 0, output_group = 0, column_group = 0;

  const char* input_zero_point = nullptr;
  ColumnNumbers weight_zero_points;
  ColumnNumbers scales;  // Without them the result is int32, and there are no steps.
  ColumnNumbers bias;
  bool has_float_bias = false;

  Requantization requantization;
  simt::Type output_type = simt::Type::kWord;
  bool has_aligned_output = false;  // Whether it and the residual start at a multiple of kLanes elements.
};

// Both take fewer than 2^31 results, terms of a sum, and positions along a padded axis. The operands start at
// multiples of 16.
cudaError_t multiply_on_tensor_cores(const IntegerProduct& product, cudaStream_t stream);
// For a convolution with few filters in a group.
cudaError_t convolve_bytes_directly(const IntegerProduct& product, cudaStream_t stream);

}  // namespace npurt::cuda
