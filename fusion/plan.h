// A segment as a flat list of steps on symbolic sizes. Binding turns the sizes into numbers.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "fusion/dvm/bytecode.h"
#include "fusion/layout/access.h"
#include "fusion/target.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// A value that is not plain. Its dims in the plan's graph are the lengths of the layout's parts.
struct BlockedShape {
  Dims base;
  Layout layout;
  std::string_view name;
};

// When a step runs: it depends on constants alone, on sizes too, or on the inputs' elements.
enum class Stage { kOnce, kBind, kRun };

struct Step {
  // A transfer copies the one buffer that it reads and writes to or from the device's memory.
  enum class Kind { kReference, kConvert, kVector, kTuned, kUpload, kDownload };

  Kind kind = Kind::kReference;
  std::string_view kernel;
  int node = -1;                        // Except in a vector step.
  std::vector<Access> inputs;           // Of `node`. Its outputs are dense buffers, or go to `program`.
  std::optional<dvm::Program> program;  // A vector step's, or the epilogue.
  std::vector<ValueId> reads;           // Buffers.
  std::vector<ValueId> writes;
  Stage stage = Stage::kRun;
  int launch = 0;  // Neighbours with the same number are independent and may run side by side.

  // A buffer has a place on each side that uses it. On a device its dtype may be narrower than that of the
  // views, loads and stores that reach it.
  bool on_device = false;
  bool is_fallback = false;  // The host does work on the inputs' elements that the device cannot do.

  // The step that computes input 0, which then has no buffer. Its reads are among this one's.
  std::unique_ptr<const Step> producer;

  // For reports.
  std::vector<int> nodes;
  std::string reason;
  bool is_conversion = false;
};

struct Plan {
  Graph graph;  // Each output is the buffer of a value of its own, which some step writes.
  std::vector<Dims> output_dims;
  std::unordered_map<ValueId, BlockedShape> blocked;
  std::vector<Step> steps;  // By stage.

  const Dims& base_dims(ValueId value) const {
    const auto found = blocked.find(value);
    return found == blocked.end() ? graph.dims(value) : found->second.base;
  }
};

struct PlanOptions {
  bool fusion = true;
};

// `head` comes from specialize(). Choices rest on the hints, but the plan is right for all sizes.
Plan make_plan(Graph head, const Target& target, const Shape& hints, const PlanOptions& options);

}  // namespace npurt
