// Rotary against the reference device: the tuned kernel, its recognition, and its spelling as bytecode.
#include <doctest/doctest.h>

#include "backends/cpu/cpu_backend.h"
#include "graph/op_def.h"
#include "runtime/execute/executor.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

struct WithoutRotary : cpu::CpuBackend {
  using CpuBackend::CpuBackend;
  std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const override {
    return node.op->name == "Rotary" ? std::nullopt : CpuBackend::kernel_for(graph, node);
  }
};

struct Operands {
  Shape x;
  Shape angles;
};

const Operands kOperands[] = {{{4}, {4}},
                              {{2, 3, -5, 12}, {-5, 12}},
                              {{1, 9, 130, 64}, {1, 1, 130, 64}},
                              {{3, 8}, {2, 3, 1}},
                              {{3, 8}, {}}};

ValueId rotary(ModelCase& c, const Operands& sizes, int64_t mode) {
  return c.op("Rotary", {c.input(sizes.x), c.input(sizes.angles), c.input(sizes.angles)}, {{"mode", mode}});
}

TEST_CASE("rotary in each mode, with broadcasting, strides and an epilogue") {
  for (int64_t mode = 0; mode < 4; ++mode) {
    CAPTURE(mode);
    for (const Operands& sizes : kOperands) {
      ModelCase c;
      c.check_tuned({rotary(c, sizes, mode)});
    }
    ModelCase c;
    const ValueId x = c.input({2, 20, 7});
    c.poison(x);
    const ValueId y =
        c.op("Rotary", {c.transpose(x, {2, 0, 1}), c.input({20}), c.input({2, 20})}, {{"mode", mode}});
    c.check_tuned({c.transpose(c.op("Neg", {y}), {1, 0, 2})});
  }
}

TEST_CASE("a target without a rotary kernel gets one step of bytecode") {
  for (int64_t mode = 0; mode < 4; ++mode) {
    for (const Operands& sizes : kOperands) {
      INFO("mode ", mode, " on ", shape_text(sizes.x), shape_text(sizes.angles));
      ModelCase c;
      c.set_outputs({rotary(c, sizes, mode)});
      const Planner planner(c.graph, std::make_shared<WithoutRotary>(default_isa()), {});
      ExecutionContext context(1, nullptr);
      PlanCache plans;
      OutputStore outputs(1, context);
      Executor(planner, context, plans).run(c.inputs, outputs);
      CHECK(context.kernel_count == 1);
      Session reference(std::make_shared<Model>(c.graph, ModelOptions{.device = "reference"}), 1);
      reference.run(c.inputs);
      CHECK(mismatch(outputs.tensors()[0], reference.output(0), Accuracy::kClose) == "");
    }
  }
}

struct Decomposed : ModelCase {
  ValueId x = input({-2, 3, 8});

  ValueId part(int64_t start, int64_t end, int64_t step = 1) {
    return op("Slice", {x, ints({start}), ints({end}), ints({-1}), ints({step})});
  }
  ValueId minus(ValueId y) { return op("Neg", {y}); }
  ValueId joined(std::vector<ValueId> parts) {
    return op("Concat", std::move(parts), {{"axis", int64_t{-1}}});
  }
  ValueId stacked(ValueId a, ValueId b) {
    return reshape(joined({op("Unsqueeze", {a, ints({-1})}), op("Unsqueeze", {b, ints({-1})})}), {0, 0, 8});
  }
  std::string ops_with(ValueId r) {
    return rewritten_ops({op("Add", {op("Mul", {input({3, 8}), r}), op("Mul", {x, input({-2, 1, 8})})})});
  }
};

TEST_CASE_FIXTURE(Decomposed, "decomposed rotary is recognised, and its look-alikes are not") {
  SUBCASE("half") { CHECK(ops_with(joined({minus(part(4, 8)), part(0, 4)})) == "Rotary"); }
  SUBCASE("quarter") {
    CHECK(ops_with(joined({minus(part(2, 4)), part(0, 2), minus(part(6, 8)), part(4, 6)})) == "Rotary");
  }
  SUBCASE("interleave") { CHECK(ops_with(stacked(minus(part(1, 8, 2)), part(0, 8, 2))) == "Rotary"); }
  SUBCASE("the other sign") { CHECK(ops_with(joined({part(4, 8), minus(part(0, 4))})).ends_with("Add")); }
  SUBCASE("uneven parts") { CHECK(ops_with(joined({minus(part(3, 8)), part(0, 3)})).ends_with("Add")); }
  SUBCASE("not exchanged") { CHECK(ops_with(stacked(minus(part(0, 8, 2)), part(1, 8, 2))).ends_with("Add")); }
}

}  // namespace
}  // namespace npurt
