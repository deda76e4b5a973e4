#include "runtime/execute/top_k_finder.h"

#include <array>

#include "graph/builder.h"

namespace npurt {
namespace {

Graph top_k_graph(DType dtype, int64_t columns, int64_t k) {
  Graph graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(graph, env);
  ValueId rows = builder.input("rows", dtype, {{{-1, "rows"}, {columns}}});
  if (dtype != DType::kF32) rows = builder.add("Cast", {rows}, {{"to", static_cast<int64_t>(DType::kF32)}});
  const std::vector<ValueId> found = builder.add_multi("TopK", {rows, builder.integers({k})}, {}, 2);
  builder.output("values", found[0]);
  builder.output("indices", found[1]);
  return graph;
}

}  // namespace

TopKFinder::TopKFinder(const Planner& model, ExecutionContext& context, const Tensor& example, int64_t k)
    : rows_{example.dtype, {0, example.shape.back()}},
      k_(k),
      planner_(top_k_graph(example.dtype, example.shape.back(), k), model.shared_backend(), {}),
      executor_(planner_, context, plans_),
      outputs_(2, context, nullptr) {}

void TopKFinder::find(const Tensor& tensor) {
  is_current = false;
  rows_.shape[0] = tensor.count() / rows_.shape[1];
  rows_.data = tensor.data;
  values.resize(rows_.shape[0] * k_);
  indices.resize(values.size());
  const std::array targets{std::as_writable_bytes(std::span(values)),
                           std::as_writable_bytes(std::span(indices))};
  outputs_.begin({&rows_, 1}, targets);
  executor_.run({&rows_, 1}, outputs_);
  is_current = true;
}

}  // namespace npurt
