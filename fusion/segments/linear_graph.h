// A graph as one list of instructions, in which each If has become a jump over its branches. Where a run has
// got to is then a single number, whatever path it took, so all paths can share the plans that start there.
#pragma once

#include <limits>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// A value of the graph, or of any branch in it.
struct Variable {
  static constexpr int kForEver = std::numeric_limits<int>::max();

  const Value* value = nullptr;  // For its name, and its constant.
  int last_use = -1;             // The last instruction that reads it.
  int cache_axis = -1;           // Outside a plan, that axis is the outermost in memory, if it has one.
  bool is_carried = false;       // Its memory may serve from one iteration of a Loop to the next.
};

struct Instruction {
  enum class Kind {
    kNode,
    kBranch,  // Goes to `target` if its input is false.
    kMove,    // Each output becomes the input of the same number. Then it goes to `target`.
    kOutput,  // Its input is the graph's output number `target`.
    kLoop,    // Runs between two segments. A move before it gives it inputs of its own.
  };

  Kind kind;
  const Node* node = nullptr;
  std::vector<int> inputs;  // Variables; kNoValue for one that is left out.
  std::vector<int> outputs;
  int target = 0;
};

// It refers into its graph. Its first variables are that graph's inputs.
struct LinearGraph {
  const Graph* graph = nullptr;
  std::vector<Variable> variables;
  std::vector<Instruction> code;

  // Of a model: a further input, the padding of each item's caches. See cache_lengths.h.
  int padding = -1;
  std::vector<int> cache_axes;  // As linearize_model() got them.

  // Of a Loop's body. The instructions before `repeat_from` give the same in every iteration.
  size_t carried = 0;
  std::vector<int> results;
  int repeat_from = 0;
  std::vector<int> lasting;  // The variables that outlast an iteration.

  int end() const { return static_cast<int>(code.size()); }
};

// `cache_axes` has an axis, or -1, for each of the first inputs and outputs, which are the states.
LinearGraph linearize_model(const Graph& graph, std::span<const int> cache_axes);
LinearGraph linearize_body(const Node& loop);

// A Loop's trip count and its condition come before the carried values, and the captured ones after.
inline constexpr size_t kFirstCarried = 2;

}  // namespace npurt
