// A graph on a device, and its variants: plans that each hold for a family of input sizes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "fusion/segments/cache_updates.h"
#include "fusion/segments/segment.h"
#include "runtime/plans/shared_kernels.h"
#include "runtime/plans/step_sizes.h"

namespace npurt {

class Program;
struct DeviceWeights;

// Immutable, so sessions may share it.
struct Variant {
  std::vector<InputPattern> inputs;
  std::vector<Guard> guards;
  std::vector<std::string> symbol_names;
  Plan plan;
  std::vector<std::unique_ptr<Kernel>> kernels;  // For each step; null for a twin.
  std::vector<Twin> twins;
  StepSizes step_sizes;
  std::vector<Append> appends;
  std::string_view device_name;
  std::shared_ptr<DeviceWeights> device_weights;  // Only on a device with memory of its own.

  // Where the plan is cut. The tail's graph has moved into `rest`.
  std::optional<Tail> tail;
  std::vector<std::unique_ptr<Program>> loop_bodies;
  std::unique_ptr<Program> rest;

  // Whether it holds for `tensors`; if so, `symbols` has their values. Allocates nothing once `symbols` has
  // grown.
  bool matches(std::span<const Tensor> tensors, Shape& symbols) const;
};

class Program {
 public:
  // `steers` tells the inputs whose elements decide sizes; it may be empty. `extended` is as for
  // mark_appends().
  Program(Graph graph, std::shared_ptr<const Backend> backend, PlanOptions options,
          std::vector<bool> steers = {}, std::vector<int> extended = {});

  // As it was given.
  const Graph& graph() const { return graph_; }
  // Null unless it has memory of its own.
  const Device* device() const { return backend_->device(); }

  // Plans from the declared sizes alone. Where a rank is open, or sizes that were made up do not suit the
  // model, there is no such variant and the first run plans instead.
  void plan_ahead();
  const std::shared_ptr<const Variant>& planned_ahead() const { return planned_ahead_; }
  const std::string& why_not_planned() const { return why_not_planned_; }

  // A variant that matches `inputs`.
  std::shared_ptr<const Variant> plan_for(std::span<const Tensor> inputs) const;

 private:
  // For a part of the graph that is planned, which is widened already.
  Program(Graph part, const Program& whole, std::vector<bool> steers = {}, std::vector<int> extended = {});

  std::shared_ptr<const Variant> plan(std::vector<InputPattern> inputs, const ShapeEnv& symbols) const;
  InputPattern pattern(size_t index, DType dtype, const Shape& shape, ShapeEnv& env) const;

  Graph graph_;
  std::optional<Graph> widened_;  // What is planned in its place, where it has half types.
  std::shared_ptr<const Backend> backend_;
  PlanOptions options_;
  std::vector<bool> steers_;
  std::vector<int> extended_;
  std::shared_ptr<const Variant> planned_ahead_;
  std::string why_not_planned_;
};

}  // namespace npurt
