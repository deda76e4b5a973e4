// A small graph under construction, and the check that rewriting it keeps its results.
#pragma once

#include <limits>
#include <random>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace npurt {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class RewriteCase {
 public:
  // A size of -n is open, and is n in the check.
  ValueId input(const Shape& sizes, DType dtype = DType::kF32);
  // Overwrites one of an input's random elements.
  void poke(ValueId input, int64_t index, double number);
  // Random, from -1 to 1.
  ValueId weights(const Shape& sizes, DType dtype = DType::kF32);
  ValueId number(double number) { return builder.scalar(DType::kF32, number); }
  ValueId ints(const Shape& numbers) { return builder.integers(numbers); }

  ValueId op(std::string_view name, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return builder.add(name, std::move(inputs), std::move(attributes));
  }
  ValueId transpose(ValueId x, const Shape& perm) { return op("Transpose", {x}, {{"perm", perm}}); }
  ValueId reshape(ValueId x, const Shape& sizes) { return op("Reshape", {x, ints(sizes)}); }
  ValueId cast(ValueId x, DType to) { return op("Cast", {x}, {{"to", static_cast<int64_t>(to)}}); }
  ValueId sizes(ValueId x, int64_t start, int64_t end) {
    return op("Shape", {x}, {{"start", start}, {"end", end}});
  }
  ValueId join(std::vector<ValueId> parts) { return op("Concat", std::move(parts), {{"axis", int64_t{0}}}); }

  // Makes `outputs` the graph's, rewrites it, checks ports and results, and returns the ops that are left:
  // "Conv Max".
  std::string rewritten_ops(const std::vector<ValueId>& outputs);
  // The first node of that op in the rewritten graph.
  const Node& node(std::string_view op) const;

  Graph graph;
  ShapeEnv env{ShapeEnv::Mode::kProve};
  GraphBuilder builder{graph, env};
  std::vector<Tensor> inputs;
  Graph rewritten;

 private:
  Tensor random_tensor(const Shape& sizes, DType dtype);

  std::mt19937 random_{1};
};

}  // namespace npurt
