// Specialises a graph to symbolic inputs, and cuts it where sizes come to depend on run-time data.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/shape_env.h"

namespace npurt {

// What a plan takes for granted about one input.
struct InputPattern {
  DType dtype = DType::kF32;
  Dims dims;
  std::optional<Dims> contents;                  // For small integer inputs that sizes depend on.
  std::shared_ptr<const StoredTensor> constant;  // For other inputs that sizes depend on.
};

// What remains after a cut. Tensors pass through numbered slots: first the segment's inputs, then the
// head's outputs, then the loops'.
struct Tail {
  std::vector<Node> loops;  // Run after the head. Their inputs and outputs are slots.
  int slot_count = 0;
  Graph graph;
  std::vector<int> slots;    // For each input of `graph`.
  std::vector<bool> steers;  // For each input of `graph`: whether sizes depend on its elements.
  std::string reason;
};

struct Segment {
  // Every value has sizes; those that may be 0 or 1 at the hints are constants. Each If is replaced by
  // the branch taken, and shape arithmetic by its results.
  Graph head;
  std::optional<Tail> tail;  // Without one, the head's outputs are the graph's.
};

// `env` assumes; it gains the guards under which the result stands for `graph`.
Segment first_segment(const Graph& graph, std::span<const InputPattern> inputs, ShapeEnv& env);

}  // namespace npurt
