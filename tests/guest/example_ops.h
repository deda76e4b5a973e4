// The custom ops of models/custom.onnx. Neither allocates.
#pragma once

#include "runtime/include/npurt.hpp"

namespace npurt {

// Repeat(x, nothing, x): the rows of x, `times` times, each column multiplied by its entry of `weights`; and
// the length of `label`.
inline npurt_status* repeat(void* is_shape, npurt_op_call* call) {
  const npu::OpCall op(call);
  const npurt_tensor x = op.input(0);
  const int64_t times = *static_cast<const int64_t*>(op.attribute("times").data);
  if (is_shape != nullptr) {
    const int64_t sizes[] = {x.sizes[0] * times, x.sizes[1]};
    npurt_tensor output = NPURT_TENSOR_INIT;
    output.dtype = NPURT_INT64;
    if (npurt_status* status = npurt_op_describe_output(call, 1, &output)) return status;
    output.dtype = NPURT_FLOAT32;
    output.rank = 2;
    output.sizes = sizes;
    return npurt_op_describe_output(call, 0, &output);
  }
  const auto* weights = static_cast<const float*>(op.attribute("weights").data);
  const int64_t count = x.sizes[0] * x.sizes[1];
  for (int64_t i = 0; i < count * times; ++i)
    static_cast<float*>(op.output(0).data)[i] =
        static_cast<const float*>(x.data)[i % count] * weights[i % x.sizes[1]];
  *static_cast<int64_t*>(op.output(1).data) = op.attribute("label").sizes[0];
  return nullptr;
}

inline void add_repeat(npu::Options& options) {
  npurt_custom_op op = NPURT_CUSTOM_OP_INIT;
  op.name = "com.example.Repeat";
  op.shape = [](void* /*context*/, npurt_op_call* call) { return repeat(call, call); };
  op.compute = repeat;
  npu::check(npurt_options_add_op(options.get(), &op));
}

struct Double : npu::CustomOp {
  void compute(npu::OpCall& call) const override {
    const npurt_tensor x = call.input(0);
    auto* y = static_cast<float*>(call.output(0).data);
    for (size_t i = 0; i < x.byte_size / sizeof(float); ++i) y[i] = 2 * static_cast<const float*>(x.data)[i];
  }
};

inline npu::Options options_with_example_ops() {
  static const Double kDouble;
  npu::Options options;
  add_repeat(options);
  options.add_op("com.example.Double", &kDouble);
  return options;
}

}  // namespace npurt
