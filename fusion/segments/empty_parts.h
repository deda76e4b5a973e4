// The empty parts of a Concat, which may have any other sizes.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// Takes those that do not fit out of a segment's nodes, since no later pass expects them.
//
// Conversion takes a fixed size of the result from any part that may have elements, and folds it into later
// nodes. A run in which such a part is empty, and the result has another size, is therefore an error.
class EmptyParts {
 public:
  // The segment's nodes are copies of those of `whole` and its branches.
  explicit EmptyParts(const Graph& whole) : whole_(whole) {}

  // `concat` is the copy of `original`, and has been inferred in `segment`.
  void drop_misfits(const Graph& segment, Node& concat, const Node& original, ShapeEnv& env);

 private:
  void prove_sizes(const Graph& graph);

  const Graph& whole_;
  // What conversion knew of each Concat's result. It is worked out only once a part does not fit.
  std::unordered_map<const Node*, std::optional<Dims>> proved_;
};

}  // namespace npurt
