// GroupedMatMul. An end that is out of order is found by the kernel, and reported when the queue finishes.
#include "backends/cuda/experts/grouped_matmul.h"

#include <string>

#include "backends/cuda/gpu/depth_last.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

void bind_grouped_matmul(StepLaunches& step) {
  const DType dtype = step.product_dtype();
  const Operand left = step.make_dense(step.input(0), dtype);
  const Operand weights = step.make_dense(with_depth_last(step.input(1)), dtype);
  const Operand ends = step.make_dense(step.input(2), step.input(2).place.dtype);
  const DType sums = step.matmul_result_dtype();
  GroupedProduct product{.rows = left.sizes[0],
                         .depth = left.sizes[1],
                         .columns = weights.sizes[1],
                         .groups = weights.sizes[0],
                         .type = simt::type_of(dtype),
                         .result_type = simt::type_of(sums),
                         .has_wide_ends = ends.place.dtype == DType::kI64,
                         .fault = step.queue().fault()};
  // The grid has at most a block for every 16 columns of each row.
  if (product.rows * ((product.columns + 15) / 16) >= int64_t{1} << 31) {
    fail(ErrorCode::kUnsupported, "{}: a result of {} is too large for the device; use a smaller batch",
         node_label(step.node()), shape_text(step.result_sizes()));
  }
  step.flops = 2 * product.rows * product.depth * product.columns;
  const std::string label =
      node_label(step.node()) + ": the groups' ends must be in order and within the rows";
  step.add_with_epilogue({sums}, [&](const simt::SplitEpilogue& split) {
    step.add([=, target = split.target.place](const RunContext& context, CudaQueue& queue) mutable {
      product.left = as_chars(left.place.start(context));
      product.weights = as_chars(weights.place.start(context));
      product.ends = as_chars(ends.place.start(context));
      product.result = as_chars(target.start(context));
      product.node = label.c_str();
      check(multiply_groups(product, queue.stream()), "launch a grouped product");
    });
    return true;
  });
}

Refusal unless_float_factors(const Graph& graph, const Node& node) {
  for (const ValueId factor : {node.inputs[0], node.inputs[1]}) {
    if (graph.dtype(factor) != DType::kF32) return fmt::format("on {}", dtype_name(graph.dtype(factor)));
  }
  const DType ends = graph.dtype(node.inputs[2]);
  return ends == DType::kI64 || ends == DType::kI32 ? "" : fmt::format("with ends of {}", dtype_name(ends));
}

constexpr OpKernel kKernels[]{{.op = "GroupedMatMul",
                               .refusal = unless_float_factors,
                               .traits = on_strides("grouped_matmul", 2),
                               .bind = bind_grouped_matmul,
                               .names_node = true}};

}  // namespace

OpKernels expert_kernels() { return kKernels; }

}  // namespace npurt::cuda
