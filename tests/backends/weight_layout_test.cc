// A kernel names the layouts of its weights, and conversion and the planner follow it.
#include <doctest/doctest.h>

#include <algorithm>

#include "backends/cpu/pack_weights.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/plan.h"
#include "fusion/rewrite_case.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// A device with memory of its own, whose one kernel is a product.
struct ProductDevice : Target {
  explicit ProductDevice(WeightLayoutRule named) : rule(named) {}

  bool runs_bytecode() const override { return true; }
  bool has_own_memory() const override { return true; }
  std::optional<KernelTraits> kernel_for(const Graph& /*graph*/, const Node& node) const override {
    if (node.op->kind != OpKind::kMatMul) return std::nullopt;
    return KernelTraits{.name = "product", .epilogue = true, .weight_layout = rule, .on_device = true};
  }
  WeightLayoutRule weight_layout_for(const OpDef& /*op*/) const override { return rule; }

  WeightLayoutRule rule;
};

std::optional<WeightLayout> in_pairs_of_depths(const Node& /*node*/, size_t input, DType /*dtype*/,
                                               int /*rank*/) {
  if (input != 1) return std::nullopt;
  return WeightLayout{{{0}, {1}, {0, 2}}, "K1NK0"};
}

struct LayoutCase : RewriteCase {
  LayoutCase() { builder.output("y", op("MatMul", {input({3, 20}), weights({20, 40})})); }

  // The sizes of the storage that the device's kernel is given as its weight.
  Shape planned_weight(WeightLayoutRule rule) const {
    const Plan plan = make_plan(graph, ProductDevice(rule), {}, {});
    const auto step = std::ranges::find(plan.steps, "product", &Step::kernel);
    REQUIRE(step != plan.steps.end());
    CHECK(step->on_device);
    return constant_shape(plan.graph.dims(plan.graph.nodes[step->node].inputs[1])).value();
  }

  const StorageDesc& stored_weight() const { return graph.values[graph.nodes[0].inputs[1]].constant->desc; }
};

TEST_CASE_FIXTURE(LayoutCase, "a device's kernel gets its weight in the layout that it names") {
  CHECK(planned_weight(nullptr) == Shape{20, 40});
  CHECK(planned_weight(matrices_in_fractal_nz) == Shape{3, 2, 16, 16});
  CHECK(planned_weight(in_pairs_of_depths) == Shape{10, 40, 2});
}

TEST_CASE_FIXTURE(LayoutCase, "weights are stored in the layouts of the target that they are packed for") {
  pack_weights_for(ProductDevice(nullptr), graph);
  CHECK(is_plain(stored_weight()));
  pack_weights_for(ProductDevice(in_pairs_of_depths), graph);
  CHECK(stored_weight().storage_sizes == Shape{10, 40, 2});
  pack_weights(graph);
  CHECK(stored_weight() == describe(DType::kF32, {20, 40}, Format::kFractalNZ, 16));
}

}  // namespace
}  // namespace npurt
