// The prebuilt kernel for DFT.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

inline constexpr int kMaxDftPasses = 31;

struct alignas(16) DftNumber {
  double real, imaginary;
};

// From x [lines / inner, input_length, inner, input_parts] to a y of the same form, both dense float32.
struct DftProblem {
  Long lines = 0;
  Long inner = 0;
  Long input_length = 0;
  Long output_length = 0;
  int input_parts = 1;
  int output_parts = 2;  // With 1, x is half of a spectrum.
  int length = 0;
  int radices[kMaxDftPasses];  // Their product is the length.
  int passes = 0;
  double scale = 1;
  const DftNumber* roots = nullptr;  // The powers of the root of unity.
  Long root_count = 0;               // A multiple of the length.
  char* x = nullptr;
  char* y = nullptr;
  char* scratch = nullptr;
};

Long dft_scratch_bytes(const DftProblem& problem);
cudaError_t transform(const DftProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
