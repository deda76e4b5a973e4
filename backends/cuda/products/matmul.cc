// MatMul as one strided, batched product. An operand that cannot be described so is copied first.
#include <algorithm>
#include <numeric>

#include "backends/cuda/nan_probe.h"
#include "backends/cuda/op_kernels.h"
#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

int64_t alignment(const Place& place, int64_t batch_stride) {
  return std::gcd(std::gcd(place.offset, batch_stride) * byte_size(place.dtype, 1), Device::kBlockAlignment);
}

// The operand as [batch, rows, columns], whatever its leading axes were.
std::optional<Product::Matrix> as_matrices(const Operand& operand, DType dtype, int64_t batch, int64_t rows,
                                           int64_t columns) {
  const std::optional<Shape> strides =
      simt::merge_strides(operand.sizes, operand.place.strides, {batch, rows, columns});
  if (!strides || operand.place.dtype != dtype || (*strides)[0] < 0) return std::nullopt;
  for (const bool is_transposed : {false, true}) {
    const auto [lines, length] = is_transposed ? std::pair{columns, rows} : std::pair{rows, columns};
    const int64_t leading = lines == 1 ? length : (*strides)[is_transposed ? 2 : 1];
    if ((length == 1 || (*strides)[is_transposed ? 1 : 2] == 1) && leading >= length && leading <= INT32_MAX)
      return Product::Matrix{is_transposed, leading, (*strides)[0], alignment(operand.place, (*strides)[0])};
  }
  return std::nullopt;
}

Operand with_batch_of(const Shape& result, Operand operand) {
  operand.place.strides.insert(operand.place.strides.begin(), result.size() - operand.sizes.size(), 0);
  operand.sizes.erase(operand.sizes.begin(), operand.sizes.end() - 2);
  operand.sizes.insert(operand.sizes.begin(), result.begin(), result.end() - 2);
  return operand;
}

std::shared_ptr<ProductPlan> plan_product(const Product& product, CudaQueue& queue) {
  std::shared_ptr<ProductPlan> plan = ProductPlan::make(product);
  if (!plan || !product.has_relu) return plan;
  const auto reach = [&](const Product::Matrix& matrix, int64_t rows, int64_t columns) {
    return (product.batch - 1) * matrix.batch_stride +
           matrix.leading * (matrix.is_transposed ? columns : rows);
  };
  const int64_t results = product.batch * product.rows * product.columns;
  const NanProbe probe{
      .dtype = product.dtype,
      .input_elements = reach(product.left, product.rows, product.depth),
      .special_index = 0,
      .other_elements = std::max(reach(product.right, product.depth, product.columns), results),
      .result_elements = results,
      .workspace_bytes = plan->workspace_bytes()};
  const auto launch = [&](void* left, void* others, void* result, void* workspace) {
    plan->run({left, others, product.has_bias ? others : nullptr, product.has_addend ? others : nullptr,
               result, workspace},
              queue.stream());
  };
  return count_non_finite(probe, queue.stream(), launch) > 0 ? plan : nullptr;
}

void bind_matmul(StepLaunches& step) {
  const Shape result = step.result_sizes();
  Operand left = with_batch_of(result, step.input(0));
  Operand right = step.input(1);
  Product product{.dtype = step.product_dtype(),
                  .allows_tf32 = step.allows_tf32(),
                  .rows = result[result.size() - 2],
                  .columns = result.back(),
                  .depth = left.sizes.back()};
  // Against one matrix, all of the left's leading axes are rows.
  const int64_t matrices = element_count(std::span(result).first(result.size() - 2));
  if (element_count(right.sizes) == product.depth * product.columns) {
    product.rows *= matrices;
  } else {
    product.batch = matrices;
    right = with_batch_of(result, right);
  }
  const auto describe = [&](Operand& operand, int64_t rows, int64_t columns) {
    if (!as_matrices(operand, product.dtype, product.batch, rows, columns))
      operand = step.add_dense_copy(operand, product.dtype);
    return as_matrices(operand, product.dtype, product.batch, rows, columns).value();
  };
  product.left = describe(left, product.rows, product.depth);
  product.right = describe(right, product.depth, product.columns);
  step.flops = 2 * element_count(result) * product.depth;

  const auto add_product = [&](const simt::SplitEpilogue& split) {
    const int64_t batch_stride = product.batch > 1 ? product.rows * product.columns : 0;
    product.result_alignment = std::min(alignment(split.target.place, batch_stride),
                                        alignment(split.addend.value_or(split.target.place), batch_stride));
    product.has_bias = split.bias.has_value();
    product.has_addend = split.addend.has_value();
    product.has_relu = split.relu;
    const std::shared_ptr<ProductPlan> plan =
        step.queue().products.find(product, [&] { return plan_product(product, step.queue()); });
    if (!plan) return false;
    step.add([=, scratch = step.reserve(plan->workspace_bytes()), bias = split.bias, addend = split.addend,
              target = split.target.place](const RunContext& context, CudaQueue& queue) {
      plan->run({left.place.start(context), right.place.start(context), start_of(bias, context),
                 start_of(addend, context), target.start(context), scratch.start(context)},
                queue.stream());
    });
    return true;
  };
  // The trial that a fused ReLU needs has one dtype.
  const DType sums = step.matmul_result_dtype();
  product.has_wide_result = sums != product.dtype;
  if (!step.add_with_epilogue({.dtype = sums, .adds = true, .relu = !product.has_wide_result}, add_product)) {
    fail(ErrorCode::kUnsupported, "{}: cuBLASLt has no kernel for {} by {}; use the device 'cpu'",
         node_label(step.node()), shape_text(left.sizes), shape_text(right.sizes));
  }
}

Refusal unless_product(const Graph& graph, const Node& node) {
  return cublas_problem().empty() ? unless_floats(graph, node)
                                  : fmt::format("without cuBLASLt ({})", cublas_problem());
}

constexpr OpKernel kKernels[]{
    {"MatMul", unless_product, on_strides("matmul", 2), bind_matmul, warm_up_cublas},
};

}  // namespace

OpKernels product_kernels() { return kKernels; }

}  // namespace npurt::cuda
