// QuantConv, and QuantMatMul with int32 sums.
#include "backends/cuda/integer/integer_product.h"

#include <algorithm>
#include <optional>

#include "backends/cuda/conv/window_problem.h"
#include "backends/cuda/gpu/depth_last.h"
#include "backends/cuda/integer/match_requantization.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt::cuda {
namespace {

using Launcher = cudaError_t (*)(const IntegerProduct&, cudaStream_t);

Operand as_dense(StepLaunches& step, const Operand& operand) {
  return step.make_dense(operand, operand.place.dtype);
}

void check_sizes(const StepLaunches& step, const WindowProblem& window, const Operand& weights) {
  int64_t largest = std::max<int64_t>(element_count(step.result_sizes()),
                                      element_count(weights.sizes) / window.output_channels);
  for (const WindowProblem::Axis& axis : window.axes)
    largest = std::max<int64_t>({largest, axis.input + axis.pad_begin + axis.pad_end, axis.stride});
  if (largest >= (int64_t{1} << 31) - 1024) {
    fail(ErrorCode::kUnsupported, "{}: a result of {} is too large for the device; use a smaller batch",
         node_label(step.node()), shape_text(step.result_sizes()));
  }
}

// Adds the kernel and its epilogue. `product` has its sizes and strides.
void add_product(StepLaunches& step, IntegerProduct product, const Operand& input, const Operand& weights,
                 Launcher launcher) {
  check_sizes(step, product.window, weights);
  step.flops = 2 * element_count(step.result_sizes()) *
               (element_count(weights.sizes) / product.window.output_channels);
  const auto numbers = [&](size_t index, int& stride) -> std::optional<Place> {
    if (step.node().input(index) == kNoValue) return std::nullopt;
    const Operand operand = as_dense(step, step.input(index));
    stride = element_count(operand.sizes) > 1 ? 1 : 0;
    return operand.place;
  };
  int none = 0;
  const std::optional<Place> input_zero_point = numbers(quantized::kAZeroPoint, none);
  const std::optional<Place> weight_zero_points =
      numbers(quantized::kBZeroPoint, product.weight_zero_points.stride);
  const std::optional<Place> scales = numbers(quantized::kBScale, product.scales.stride);
  const std::optional<Place> bias = numbers(quantized::kBias, product.bias.stride);
  product.has_float_bias = bias && bias->dtype == DType::kF32;

  const auto add_kernel = [&](const RequantizingEpilogue& epilogue) {
    product.requantization = epilogue.chain;
    product.output_type = simt::type_of(epilogue.target.dtype);
    product.has_aligned_output =
        (epilogue.target.offset | epilogue.residual.value_or(epilogue.target).offset) % simt::kLanes == 0;
    step.add([=](const RunContext& context, CudaQueue& queue) mutable {
      product.window.input = as_chars(input.place.start(context));
      product.window.weights = as_chars(weights.place.start(context));
      product.window.output = as_chars(epilogue.target.start(context));
      product.input_zero_point = as_chars(start_of(input_zero_point, context));
      product.weight_zero_points.data = as_chars(start_of(weight_zero_points, context));
      product.scales.data = as_chars(start_of(scales, context));
      product.bias.data = as_chars(start_of(bias, context));
      product.requantization.residual = as_chars(start_of(epilogue.residual, context));
      check(launcher(product, queue.stream()), "launch an integer product");
    });
  };
  if (const auto epilogue = scales ? match_requantization(step.program()) : std::nullopt)
    return add_kernel(*epilogue);
  step.add_with_epilogue({scales ? DType::kF32 : DType::kI32}, [&](const simt::SplitEpilogue& split) {
    add_kernel({.target = split.target.place});
    return true;
  });
}

void bind_integer_conv(StepLaunches& step) {
  const Operand input = as_dense(step, step.input(quantized::kA));
  const Operand weights = as_dense(step, step.input(quantized::kB));
  IntegerProduct product{window_problem(step.window(), input, step.result_sizes())};
  WindowProblem& window = product.window;
  window.groups = step.node().attributes.integer("group");
  product.input_pixel = window.input_channels;
  product.output_pixel = window.output_channels;
  product.input_group = window.input_channels / window.groups;
  product.output_group = product.column_group = window.output_channels / window.groups;
  const bool is_narrow = window.groups > 1 && product.output_group < simt::kLanes;
  add_product(step, product, input, weights, is_narrow ? convolve_bytes_directly : multiply_on_tensor_cores);
}

// With all the leading axes of the result.
Operand broadcast_to(const Shape& result, Operand matrices) {
  matrices.place.strides.insert(matrices.place.strides.begin(), result.size() - matrices.sizes.size(), 0);
  matrices.sizes.erase(matrices.sizes.begin(), matrices.sizes.end() - 2);
  matrices.sizes.insert(matrices.sizes.begin(), result.begin(), result.end() - 2);
  return matrices;
}

void bind_integer_matmul(StepLaunches& step) {
  const Shape result = step.result_sizes();
  const Operand left = as_dense(step, broadcast_to(result, step.input(quantized::kA)));
  Operand right = with_depth_last(step.input(quantized::kB));
  const int64_t depth = left.sizes.back();
  const int64_t columns = result.back();
  // Against one matrix, all of the left's leading axes are rows.
  if (element_count(right.sizes) != depth * columns) right = broadcast_to(result, right);
  right = as_dense(step, right);
  const int64_t groups = element_count(right.sizes) / (depth * columns);
  const int64_t rows = element_count(result) / (groups * columns);
  const IntegerProduct product{.window = {.batch = rows,
                                          .input_channels = groups * depth,
                                          .output_channels = groups * columns,
                                          .groups = groups,
                                          .type = simt::type_of(left.place.dtype)},
                               .input_pixel = depth,
                               .output_pixel = columns,
                               .input_group = rows * depth,
                               .output_group = rows * columns};
  add_product(step, product, left, right, multiply_on_tensor_cores);
}

Refusal unless_few_axes(const Graph& graph, const Node& node) {
  return graph.dims(node.inputs[0]).size() > kWindowAxes + 2 ? "over more than three axes" : "";
}

constexpr OpKernel kKernels[]{
    {"QuantConv", unless_few_axes, on_images("int8_conv", 2), bind_integer_conv},
    {.op = "QuantMatMul",
     .refusal = [](const Graph&, const Node&) { return Refusal(); },
     .traits = on_strides("int8_matmul", 2),
     .bind = bind_integer_matmul,
     .is_for = quantized::has_int32_sums},
};

}  // namespace

OpKernels integer_kernels() { return kKernels; }

}  // namespace npurt::cuda
