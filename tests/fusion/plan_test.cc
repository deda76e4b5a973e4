// The shapes of plans for the CPU: what shares a kernel or a launch, and the reasons given for the rest.
#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/small_nets.h"

namespace npurt {
namespace {

using Kernels = std::vector<KernelReport>;

bool has_op(const KernelReport& kernel, std::string_view op) {
  return std::ranges::find(kernel.ops, op) != kernel.ops.end();
}

KernelReport kernel_with(const Kernels& kernels, std::string_view op) {
  const auto found =
      std::ranges::find_if(kernels, [&](const KernelReport& kernel) { return has_op(kernel, op); });
  REQUIRE_MESSAGE(found != kernels.end(), "no kernel has ", std::string(op));
  return *found;
}

std::string plan_text(const Kernels& kernels) {
  std::string text;
  for (const KernelReport& kernel : kernels) {
    text += "\n" + kernel.kernel + ":";
    for (const std::string& op : kernel.ops) text += " " + op;
    if (!kernel.reason.empty()) text += " (" + kernel.reason + ")";
  }
  return text;
}

TEST_CASE("a BERT layer takes at most 7 kernels, on fixed or open sizes") {
  for (const Shape& sizes : {Shape{1, 16}, Shape{2, 5}, Shape{-2, -9}, Shape{1, -9}}) {
    const SmallEncoder c(2, sizes[0], sizes[1]);
    const Kernels kernels = c.kernels();
    INFO(shape_text(sizes), plan_text(kernels));
    CHECK(kernels.size() <= 2 * 7);
    CHECK(std::ranges::none_of(kernels, &KernelReport::is_reference));
    Session session(c.model(), 1);
    c.check_run(session, c.inputs);
    CHECK(session.kernel_count() <= 2 * 7);
  }
}

TEST_CASE("a ResNet stays blocked from its first layer to its last") {
  for (const Shape& sizes : {Shape{1, 64, 64}, Shape{-2, -40, -33}}) {
    const Kernels kernels = SmallConvnet(sizes[0], sizes[1], sizes[2]).kernels();
    INFO(shape_text(sizes), plan_text(kernels));
    CHECK(std::ranges::none_of(kernels, &KernelReport::is_reference));
    const auto mean = std::ranges::find_if(
        kernels, [](const KernelReport& kernel) { return has_op(kernel, "ReduceMean"); });
    CHECK(
        std::none_of(kernels.begin(), mean, [](const KernelReport& kernel) { return kernel.is_conversion; }));
    // The convolutions and the pool: norms, activations and residuals take no kernel.
    CHECK(mean - kernels.begin() == SmallConvnet::kConvolutions + 1);
    CHECK(std::ranges::count_if(kernels, &KernelReport::is_conversion) <= 1);
  }
}

TEST_CASE("a residual add joins the epilogue of a matmul or a convolution") {
  for (const std::string op : {"MatMul", "Conv"}) {
    ModelCase c;
    const auto layer = [&](ValueId x) {
      return c.op(op, {x, c.weights(op == "Conv" ? Shape{32, 32, 1, 1} : Shape{9, 9})});
    };
    const ValueId x = c.op("Tanh", {layer(c.input({1, 32, 9, 9}))});
    c.set_outputs({layer(c.op("Max", {c.op("Add", {layer(x), x}), c.number(0)}))});
    const Kernels kernels = c.kernels();
    INFO(plan_text(kernels));
    const KernelReport sum = kernel_with(kernels, "Add");
    CHECK(has_op(sum, op));
    CHECK(has_op(sum, "Max"));
    CHECK(sum.bytecode.find("add") != std::string::npos);
  }
}

TEST_CASE("small independent kernels share a launch, and one that needs their results does not") {
  ModelCase c;
  const ValueId a = c.op("Exp", {c.input({5, 7})});
  const ValueId b = c.op("Tanh", {c.input({7, 3})});
  c.check_tuned({c.op("MatMul", {a, b}), c.op("Erf", {c.input({11})})});
  const Kernels kernels = c.kernels();
  INFO(plan_text(kernels));
  CHECK(kernel_with(kernels, "Exp").launch == kernel_with(kernels, "Tanh").launch);
  CHECK(kernel_with(kernels, "Exp").launch == kernel_with(kernels, "Erf").launch);
  CHECK(kernel_with(kernels, "Exp").launch < kernel_with(kernels, "MatMul").launch);
}

TEST_CASE("shape arithmetic is no kernel") {
  ModelCase c;
  const ValueId x = c.input({-2, -3, 8});
  const ValueId rows = c.op("Mul", {c.sizes(x, 0, 1), c.sizes(x, 1, 2)});
  const ValueId flat = c.op("Reshape", {x, c.join({c.op("Add", {rows, rows}), c.ints({4})})});
  c.check_tuned({c.op("Div", {flat, c.op("Sqrt", {c.cast(rows, DType::kF32)})})});
  Session session(c.model(), 1);
  for (const int64_t length : {3, 5, 1, 3}) {
    c.check_run(session, std::vector{random_floats({2, length, 8})});
    CHECK(session.kernel_count() == 1);
  }
}

TEST_CASE("the plan says why an op stayed out") {
  const auto check_reason = [](const ModelCase& c, std::string_view op, const std::string& words) {
    const Kernels kernels = c.kernels();
    INFO(plan_text(kernels));
    CHECK(kernel_with(kernels, op).reason.find(words) != std::string::npos);
  };
  ModelCase c;
  SUBCASE("there is no instruction for it") {
    c.set_outputs({c.op("Exp", {c.op("Acos", {c.op("Neg", {c.input({4, 5})})})})});
    check_reason(c, "Acos", "no instruction for Acos");
  }
  SUBCASE("there is none for its dtype") {
    c.set_outputs({c.op("Exp", {c.input({4, 5}, DType::kF64)})});
    check_reason(c, "Exp", "float64");
  }
  SUBCASE("it cannot be part of an epilogue") {
    const ValueId x = c.input({4, 5});
    c.builder.set_origin("projection");
    const ValueId y = c.op("MatMul", {x, c.weights({5, 70})});
    c.builder.set_origin("probabilities");
    c.set_outputs({c.op("Softmax", {y})});
    check_reason(c, "Softmax", "projection");
  }
}

TEST_CASE("the plan says why each conversion is there") {
  ModelCase c;
  c.set_outputs({c.op("Conv", {c.input({1, 19, 8, 8}), c.weights({21, 19, 3, 3})})});
  const Kernels kernels = c.kernels();
  INFO(plan_text(kernels));
  CHECK(std::ranges::any_of(kernels, &KernelReport::is_conversion));
  for (const KernelReport& kernel : kernels) {
    if (kernel.is_conversion) CHECK(kernel.reason.find("NC1HWC0") != std::string::npos);
  }
}

}  // namespace
}  // namespace npurt
