// Fused kernels at the sizes where their tiling changes, against the reference device.
#include <doctest/doctest.h>

#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

ValueId reduce(ModelCase& c, const std::string& op, ValueId x, const Shape& axes) {
  return c.op(op, {x, c.ints(axes)});
}

// Probabilities are scaled to about 1, since the tolerance is absolute below that.
void check_normalisations(const Shape& sizes, int64_t axis, bool poisoned) {
  for (const std::string op : {"Softmax", "LayerNorm", "RmsNorm"}) {
    INFO(op, " of ", shape_text(sizes), " along ", axis, ", poisoned: ", poisoned);
    ModelCase c;
    const ValueId x = c.input(sizes);
    if (poisoned) c.poison(x);
    const ValueId y = c.op(op, {c.op("Add", {x, c.weights({sizes.back()})})}, {{"axis", axis}});
    c.check_tuned({c.op("Mul", {y, c.number(static_cast<double>(sizes[axis]))})});
  }
}

void check_reductions(const Shape& sizes, const Shape& axes, bool poisoned) {
  INFO(shape_text(sizes), " over ", shape_text(axes), ", poisoned: ", poisoned);
  for (const std::string op : {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"}) {
    CAPTURE(op);
    ModelCase c;
    const ValueId x = c.input(sizes);
    if (poisoned) c.poison(x);
    c.check_tuned({reduce(c, op, c.op("Add", {x, c.weights({sizes.back()})}), axes)},
                  op == "ReduceMax" || op == "ReduceMin" ? Accuracy::kExact : Accuracy::kClose);
  }
}

TEST_CASE("rows from one element to far more than a tile holds") {
  for (const Shape& sizes : {Shape{70, 1}, Shape{333, 3}, Shape{37, 67}, Shape{4, 4099}, Shape{4, 16411}}) {
    for (const bool poisoned : {false, true}) {
      check_reductions(sizes, {1}, poisoned);
      check_normalisations(sizes, 1, poisoned);
    }
  }
  check_reductions({100003}, {0}, false);
}

TEST_CASE("reductions down columns and over scattered axes") {
  for (const bool poisoned : {false, true}) {
    for (const Shape& sizes : {Shape{3, 1031}, Shape{301, 67}, Shape{5003, 5}}) {
      check_reductions(sizes, {0}, poisoned);
      check_normalisations(sizes, 0, poisoned);
    }
    for (const Shape& axes : {Shape{1}, Shape{0, 2}, Shape{1, 3}, Shape{0, 1, 3}, Shape{0, 1, 2, 3}})
      check_reductions({3, 19, 7, 21}, axes, poisoned);
  }
}

TEST_CASE("a long row's mean stays accurate far from zero") {
  ModelCase c;
  c.check_tuned({c.op("LayerNorm", {c.op("Add", {c.input({2, 50021}), c.number(100)})})});
}

TEST_CASE("a constant row far from zero normalises to zero") {
  for (const Shape& sizes : {Shape{70, 7}, Shape{5, 777}, Shape{1, 50021}}) {
    ModelCase c;
    const ValueId x = c.input(sizes);
    c.inputs[0] = from_doubles(DType::kF32, sizes, std::vector(element_count(sizes), 101325.0));
    c.check_tuned({c.op("LayerNorm", {x})}, Accuracy::kExact);
  }
}

TEST_CASE("a softmax gives hidden and far smaller elements no weight") {
  for (const Shape& sizes : {Shape{40, 49}, Shape{3, 1000}}) {
    ModelCase c;
    const ValueId x = c.input(sizes);
    for (const int64_t at : {1, 17, 40}) c.poke(x, at, at == 1 ? -kInfinity : -1e4 * static_cast<double>(at));
    c.check_tuned({c.op("Mul", {c.op("Softmax", {c.op("Mul", {x, c.number(40)})}), c.number(10)})});
  }
}

// The minimum keeps the second in the interpreter.
TEST_CASE("a softmax or its logarithm by itself has the bits that it has among other ops") {
  for (const Shape& sizes :
       {Shape{1, 16}, Shape{37, 21}, Shape{6, 128}, Shape{11, 131}, Shape{5, 2051}, Shape{1, 16411}}) {
    for (const bool logarithm : {false, true}) {
      INFO(shape_text(sizes), ", logarithm: ", logarithm);
      ModelCase c;
      const auto softmax = [&](ValueId x) {
        if (!logarithm) return c.op("Softmax", {x});
        const ValueId shifted = c.op("Sub", {x, reduce(c, "ReduceMax", x, {1})});
        return c.op("Sub", {shifted, c.op("Log", {reduce(c, "ReduceSum", c.op("Exp", {shifted}), {1})})});
      };
      const ValueId x = c.input(sizes);
      if (sizes[0] > 4) c.poison(x);
      for (const int64_t at : {1, 2, 3}) c.poke(x, at, std::array{-kInfinity, -200.0, -90.0}[at - 1]);
      c.poke(x, sizes[1] - 1, 3);
      const ValueId copy = c.input(sizes);
      c.inputs[1] = c.inputs[0];
      c.check_tuned({softmax(x), softmax(c.op("Min", {copy, c.number(kInfinity)}))});
      for (const NamedSession& named : c.sessions_on_every_isa()) {
        c.check_run(*named.session, c.inputs);
        CHECK(mismatch(named.session->output(0), named.session->output(1), Accuracy::kExact).empty());
      }
    }
  }
}

// Each is a link or a loop of its own on some tiles, and must give what its separate ops give.
TEST_CASE("spelled-out activations, scales and shifts are exact") {
  for (const Shape& sizes :
       {Shape{1031}, Shape{37, 16}, Shape{3, 16}, Shape{9, 200}, Shape{21, 49}, Shape{5, 3}}) {
    for (int form = 0; form < 7; ++form) {
      INFO(shape_text(sizes), ", form ", form);
      ModelCase c;
      const ValueId x = c.input(sizes);
      c.poison(x);
      const auto with = [&](const char* op, ValueId y, double number) {
        return c.op(op, {y, c.number(number)});
      };
      const auto leaky = [&](ValueId product) { return c.op("Where", {with("Less", x, 0), product, x}); };
      const auto ramp = [&] { return with("Min", with("Max", with("Add", with("Mul", x, 0.9), 0.5), 0), 1); };
      const auto affine = [&] {
        return c.op("Add", {c.op("Mul", {x, c.weights({sizes.back()})}), c.weights({sizes.back()})});
      };
      std::vector<ValueId> outputs;
      if (form == 0) outputs = {leaky(with("Mul", x, 0.1))};
      if (form == 1) outputs = {leaky(c.op("Mul", {c.op("Neg", {c.input({sizes.back()})}), x}))};
      if (form == 2) outputs = {leaky(c.op("Mul", {x, x}))};
      if (form == 3) outputs = {c.op("Mul", {ramp(), x})};
      if (form == 4) outputs = {ramp(), c.op("Mul", {x, ramp()})};
      if (form == 5) outputs = {affine()};
      if (form == 6) outputs = {c.op("Max", {c.number(0.25), affine()})};
      c.check_tuned(outputs, Accuracy::kExact);
    }
  }
}

TEST_CASE("norms and activations with their scales, biases and residuals") {
  for (const Shape& sizes : {Shape{37, 16}, Shape{21, 49}, Shape{9, 200}}) {
    for (const std::string op : {"LayerNorm", "RmsNorm", "Silu", "Gelu", "GeluTanh"}) {
      INFO(op, " of ", shape_text(sizes));
      ModelCase c;
      const auto with_row = [&](const char* name, ValueId y) {
        return c.op(name, {y, c.weights({sizes[1]})});
      };
      const auto of_input = [&] { return c.op(op, {c.input(sizes)}); };
      c.check_tuned({with_row("Mul", of_input()), with_row("Add", with_row("Mul", of_input())),
                     c.op(op, {with_row("Add", c.input(sizes))}),
                     c.op(op, {with_row("Add", with_row("Mul", c.input(sizes)))}),
                     c.op("Add", {of_input(), c.input(sizes)})});
    }
  }
}

TEST_CASE("reductions of reductions") {
  for (const Shape& sizes : {Shape{5, 7, 19}, Shape{2, 3, 17001}, Shape{2, 6007, 3}, Shape{70, 2, 2}}) {
    for (const Shape& axes : {Shape{2, 1}, Shape{1, 2}, Shape{2, 0}}) {
      INFO(shape_text(sizes), " over ", shape_text(axes));
      ModelCase c;
      const ValueId x = c.input(sizes);
      const ValueId inner = reduce(c, "ReduceMax", x, {axes[0]});
      const ValueId outer = reduce(c, "ReduceMean", c.op("Exp", {inner}), {axes[1]});
      c.check_tuned({c.op("Div", {c.op("Sub", {x, inner}), outer}), outer});
    }
  }
}

TEST_CASE("a reduction of reductions is one kernel at any size") {
  for (const Shape& sizes : {Shape{1100, 1000}, Shape{3, 70001}, Shape{2, 41, 30, 50}}) {
    INFO(shape_text(sizes));
    ModelCase c;
    const ValueId x = c.input(sizes);
    const ValueId centred = c.op("Sub", {x, reduce(c, "ReduceMean", x, {-1})});
    const ValueId inner = reduce(c, "ReduceMean", c.op("Mul", {centred, centred}), {-1});
    c.check_tuned({c.op("Div", {centred, reduce(c, "ReduceMax", inner, {-2})}), inner});
    CHECK(c.kernels().size() == 1);
  }
}

TEST_CASE("a whole tensor's reduction is broadcast to other rows and reduced again in one kernel") {
  ModelCase c;
  const ValueId spread =
      c.op("Expand", {reduce(c, "ReduceMax", c.input({1, 1, 13}), {-1}), c.ints({1, 2, 32})});
  c.check_tuned({reduce(c, "ReduceMean", c.op("Mul", {spread, c.input({17, 1, 32})}), {-1})});
  CHECK(c.kernels().size() == 1);
}

TEST_CASE("a reduction is broadcast along new outer axes and reduced again in one kernel") {
  const Shape cases[][2] = {{{8, 32}, {5, 8}},
                            {{4, 1, 8, 32}, {4, 5, 8}},
                            {{3001, 17}, {70, 3001}},
                            {{3, 1, 900, 40}, {2, 3, 21, 900}}};
  for (const auto& pair : cases) {
    for (const DType dtype : {DType::kF32, DType::kF16}) {
      INFO(shape_text(pair[0]), " and ", shape_text(pair[1]));
      ModelCase c;
      const ValueId peaks =
          c.op("ReduceMax", {c.input(pair[0], dtype), c.ints({-1})}, {{"keepdims", int64_t{0}}});
      const ValueId sum = c.op("Add", {peaks, c.input(pair[1], dtype)});
      c.check_tuned({c.op("Sub", {sum, reduce(c, "ReduceMin", sum, {-1})})}, Accuracy::kExact);
      CHECK(c.kernels().size() == 1);
    }
  }
}

TEST_CASE("a short row axis lies inside a long one that it does not merge with") {
  ModelCase c;
  c.check_tuned({c.transpose(reduce(c, "ReduceMax", c.input({1031, 2, 3}), {-1}), {1, 0, 2})},
                Accuracy::kExact);
}

TEST_CASE("threads that share one row sum it as one thread does") {
  ModelCase c;
  const ValueId x = c.input({1, 400003});
  c.set_outputs({c.op("LayerNorm", {x}), reduce(c, "ReduceSum", x, {1})});
  Session alone(c.model(), 1);
  Session shared(c.model(), 2);
  c.check_run(alone, c.inputs);
  c.check_run(shared, c.inputs);
  for (const size_t i : {0, 1}) CHECK(mismatch(shared.output(i), alone.output(i), Accuracy::kExact).empty());
}

TEST_CASE("results too large for the cache are written past it") {
  ModelCase c;
  c.check_tuned(
      {c.op("Mul", {c.op("Add", {c.input({2000, 1104}), c.input({2000, 1104})}), c.input({2000, 1})})},
      Accuracy::kExact);
}

TEST_CASE("a softmax too large for the cache is written past it") {
  ModelCase c;
  c.check_tuned({c.op("Softmax", {c.input({100003, 32})})});
}

TEST_CASE("a kernel stores values from before, within and after a long reduction") {
  ModelCase c;
  const ValueId y = c.op("Exp", {c.input({3, 20011})});
  const ValueId mean = reduce(c, "ReduceMean", y, {1});
  c.check_tuned({y, mean, c.op("Sub", {y, mean}), c.op("Mul", {mean, c.input({3, 5})})});
}

TEST_CASE("transposing copies, for every element size") {
  const Shape cases[][2] = {{{131, 67}, {1, 0}},
                            {{2, 1031}, {1, 0}},
                            {{1031, 3}, {1, 0}},
                            {{3, 33, 65}, {0, 2, 1}},
                            {{17, 5, 19}, {2, 1, 0}},
                            {{2, 9, 5, 21}, {0, 2, 1, 3}},
                            {{2, 3, 37, 35}, {0, 2, 3, 1}},
                            {{3, 2, 5, 4, 7}, {4, 2, 0, 3, 1}}};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kU8, DType::kI64}) {
    for (const auto& pair : cases) {
      const Shape& sizes = pair[0];
      const Shape& order = pair[1];
      INFO(std::string(dtype_name(dtype)), shape_text(sizes), " by ", shape_text(order));
      ModelCase c;
      c.check_tuned({c.transpose(c.input(sizes, dtype), order)}, Accuracy::kExact);
    }
  }
}

TEST_CASE("operands that run in different directions meet in one kernel") {
  ModelCase c;
  const ValueId turned = c.transpose(c.input({131, 70}), {1, 0});
  const ValueId reversed =
      c.op("Slice", {c.input({70, 262}), c.ints({-1}), c.ints({-1000}), c.ints({1}), c.ints({-2})});
  const ValueId sum = c.op("Add", {c.op("Mul", {turned, c.input({70, 1})}), reversed});
  c.check_tuned({sum, c.transpose(c.op("Neg", {sum}), {1, 0})}, Accuracy::kExact);
}

}  // namespace
}  // namespace npurt
