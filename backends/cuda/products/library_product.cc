// A product as one strided, batched call of cuBLASLt.
#include <algorithm>
#include <numeric>

#include "backends/cuda/nan_probe.h"
#include "backends/cuda/products/product_launches.h"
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

// One whose columns are dense stays so, as copying across them is slow.
Operand add_copy(StepLaunches& step, Operand operand, DType dtype) {
  const auto transposed = [](Operand matrices) {
    for (Shape* numbers : {&matrices.sizes, &matrices.place.strides})
      std::swap(numbers->end()[-2], numbers->back());
    return matrices;
  };
  if (operand.sizes.size() > 2 || operand.place.strides[0] != 1) return step.add_dense_copy(operand, dtype);
  return transposed(step.add_dense_copy(transposed(std::move(operand)), dtype));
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

}  // namespace

LibraryProduct::LibraryProduct(StepLaunches& step, DType dtype, Operand left, Operand right, Shape result)
    : step_(step),
      left_(with_batch_of(result, std::move(left))),
      right_(std::move(right)),
      result_(std::move(result)),
      product_{.dtype = dtype,
               .allows_tf32 = step.allows_tf32(),
               .rows = result_.end()[-2],
               .columns = result_.back(),
               .depth = left_.sizes.back()} {
  // Against one matrix, all of the left's leading axes are rows.
  const int64_t matrices = element_count(std::span(result_).first(result_.size() - 2));
  if (element_count(right_.sizes) == product_.depth * product_.columns) {
    product_.rows *= matrices;
  } else {
    product_.batch = matrices;
    right_ = with_batch_of(result_, right_);
  }
  const auto describe = [&](Operand& operand, int64_t rows, int64_t columns) {
    if (!as_matrices(operand, dtype, product_.batch, rows, columns)) operand = add_copy(step, operand, dtype);
    return as_matrices(operand, dtype, product_.batch, rows, columns).value();
  };
  product_.left = describe(left_, product_.rows, product_.depth);
  product_.right = describe(right_, product_.depth, product_.columns);
}

bool LibraryProduct::add(const simt::SplitEpilogue& split) {
  const int64_t batch_stride = product_.batch > 1 ? product_.rows * product_.columns : 0;
  product_.result_alignment = std::min(alignment(split.target.place, batch_stride),
                                       alignment(split.addend.value_or(split.target.place), batch_stride));
  product_.has_bias = split.bias.has_value();
  product_.has_addend = split.addend.has_value();
  product_.has_relu = split.relu;
  product_.has_wide_result = split.target.place.dtype != product_.dtype;
  const std::shared_ptr<ProductPlan> plan =
      step_.queue().products.find(product_, [&] { return plan_product(product_, step_.queue()); });
  if (!plan) return false;
  step_.add([plan, left = left_.place, right = right_.place, scratch = step_.reserve(plan->workspace_bytes()),
             bias = split.bias, addend = split.addend,
             target = split.target.place](const RunContext& context, CudaQueue& queue) {
    plan->run({left.start(context), right.start(context), start_of(bias, context), start_of(addend, context),
               target.start(context), scratch.start(context)},
              queue.stream());
  });
  return true;
}

void LibraryProduct::refuse() const {
  fail(ErrorCode::kUnsupported, "{}: cuBLASLt has no kernel for {} by {}; use the device 'cpu'",
       node_label(step_.node()), shape_text(left_.sizes), shape_text(right_.sizes));
}

void LibraryProduct::add_with_epilogue() {
  // The trial that a fused ReLU needs has one dtype.
  const DType sums = step_.matmul_result_dtype();
  if (!step_.add_with_epilogue({.dtype = sums, .adds = true, .relu = sums == product_.dtype},
                               [&](const simt::SplitEpilogue& split) { return add(split); }))
    refuse();
}

Operand LibraryProduct::add_bare(DType dtype) {
  const simt::SplitEpilogue split{.target = step_.workspace.add(dtype, result_)};
  if (!add(split)) refuse();
  return split.target;
}

}  // namespace npurt::cuda
