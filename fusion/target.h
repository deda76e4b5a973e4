// How a backend tells the planner what it can run.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace npurt {

struct WeightLayout {
  Layout layout;
  std::string_view name;            // For reports. No two layouts of one weight share it.
  Format format = Format::kCustom;  // What a model file calls it.
};

// The layout in which a kernel takes an input; empty where that stays plain. Conversion asks too, before any
// shape is inferred, so it may read only the node's attributes.
using WeightLayoutRule = std::optional<WeightLayout> (*)(const Node& node, size_t input, DType dtype,
                                                         int rank);

// A tuned kernel for one node.
struct KernelTraits {
  // With kAsOutput the planner chooses one layout for both the input and the output.
  enum class Input { kPlain, kBlocked, kEither, kAsOutput };

  std::string_view name;
  bool strided_inputs = false;  // Takes one stride for each axis; otherwise only dense inputs.
  bool strided_batch = false;   // Input 0 may be a range of channels: dense but for its first axis.
  Input input = Input::kPlain;  // The layouts it takes for input 0.
  bool blocked_output = false;  // Channels in blocks of 16, as in NC1HWC0.
  bool epilogue = false;        // Its result leaves through bytecode, which other ops may join.

  WeightLayoutRule weight_layout = nullptr;  // Without one, all its weights are plain.
  bool packs_changing_weights = false;       // It takes those plain that may differ from run to run.

  // For a target with memory of its own.
  bool on_device = false;  // Otherwise it is the CPU's kernel, standing in.
  bool channels_last =
      false;        // Input 0, weights and result are as in NHWC. On the host, a plain input 0 may be.
  int factors = 0;  // How many leading inputs it multiplies, and so wants in the storage dtype.
};

struct Plan;
struct Step;

class Target {
 public:
  virtual ~Target() = default;

  // Without bytecode there are no views or groups, and each node is a step.
  virtual bool runs_bytecode() const = 0;

  // Asked on plain sizes. No operand is empty.
  virtual std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const = 0;

  // The rule of the kernels for this op, by which pack_weights_for() stores constants. May be null.
  virtual WeightLayoutRule weight_layout_for(const OpDef& /*op*/) const { return nullptr; }

  // Whether `second` can compute its input 0, which is all that `first` writes, as it goes.
  virtual bool can_fuse_producer(const Plan& /*plan*/, const Step& /*first*/, const Step& /*second*/) const {
    return false;
  }

  // Whether bytecode and kernels that are `on_device` work in memory that the host cannot address.
  virtual bool has_own_memory() const { return false; }
  // The dtype in which such a target keeps float32 tensors between its kernels.
  virtual DType storage_dtype() const { return DType::kF32; }
  // Why such a target does not run a node itself.
  virtual std::string refusal(const Graph& /*graph*/, const Node& /*node*/) const { return {}; }
};

}  // namespace npurt
