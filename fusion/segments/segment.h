// Specialises a stretch of a linear graph to symbolic inputs. The stretch is cut before the first instruction
// whose sizes or branch depend on data that it would compute itself.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "fusion/segments/linear_graph.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// What a plan takes for granted about one input.
struct InputPattern {
  DType dtype = DType::kF32;
  Dims dims;
  std::optional<Dims> contents;                  // For small integer inputs that determine shapes.
  std::shared_ptr<const StoredTensor> constant;  // For other inputs that do.
  bool is_ones = false;                          // For a mask that is summed.

  bool reads_elements() const { return contents || constant; }
};

// How a segment joins the rest of a run.
struct SegmentPorts {
  struct Output {
    int variable = -1;          // If a later instruction reads it.
    int port = -1;              // If it is an output of the model.
    bool has_contents = false;  // It follows from sizes, so later segments take it as symbols too.
  };
  // A variable that the segment only passes on.
  struct Alias {
    int from;
    int to;
  };

  std::vector<int> inputs;  // The variable for each input of its graph.
  std::vector<Output> outputs;
  std::vector<Alias> aliases;
  int start = 0;
  int end = 0;         // The instruction that comes next.
  std::string reason;  // Why it ends early, if it does.
};

struct Segment {
  // Every value has sizes; those that may be 0 or 1 at the hints are constants. Each If is replaced by
  // the branch taken, and shape arithmetic by its results.
  Graph graph;
  SegmentPorts ports;
  std::vector<size_t> ones;  // The inputs that are taken for all ones.

  // Where the first instruction needs the elements of this variable, there is nothing else.
  int needed = kNoValue;
  bool first_node_fixes_sizes = false;  // It took an open size, or an element, as a number.
};

struct SegmentRequest {
  int start = 0;
  bool is_one_node = false;
  // These tell of the variables that have a value at `start`.
  FunctionRef<const InputPattern&(int variable)> pattern;
  FunctionRef<int(int variable)> origin;  // The start of the segment that made it; -1 for an input.
};

// `env` assumes; it gains the guards under which the result stands for those instructions.
Segment specialize(const LinearGraph& linear, const SegmentRequest& request, ShapeEnv& env);

}  // namespace npurt
