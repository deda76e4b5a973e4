// Reductions whose rows several blocks share.
#include <doctest/doctest.h>

#include <string>
#include <utility>
#include <vector>

#include "backends/simt/lower.h"
#include "device/device_case.h"
#include "device/exact_check.h"
#include "formats/element.h"

namespace npurt {
namespace {

std::vector<simt::Launch> lower_sum(const Shape& sizes, const Shape& strides) {
  using dvm::Opcode;
  const simt::BoundProgram sum{sizes,
                               1,
                               {{}, {1}},
                               {{0, DType::kF16, 0, strides}, {1, DType::kF32, 0, {1, 0}}},
                               {{Opcode::kLoad, DType::kF32, 1, {-1, -1, -1}, 0},
                                {Opcode::kReduceSum, DType::kF32, 0, {0, -1, -1}},
                                {Opcode::kStore, DType::kF32, 0, {1, -1, -1}, 1}}};
  simt::Workspace workspace;
  return simt::lower(sum, workspace);
}

TEST_CASE("only few and long rows are shared among blocks") {
  CHECK(lower_sum({1, 4096}, {0, 1}).size() == 1);
  CHECK(lower_sum({4096, 1 << 16}, {1 << 16, 1}).size() == 1);
  CHECK(lower_sum({2048, 49}, {1, 2048}).size() == 1);
  for (const auto& launches : {lower_sum({1, 1 << 24}, {0, 1}), lower_sum({96, 112 * 112}, {1, 96})}) {
    REQUIRE(launches.size() == 2);
    CHECK(launches[0].blocks() >= 256);
    CHECK(launches[0].code[2].spread == simt::Spread::kAlignedRun);
  }
}

TEST_CASE("a group norm on NHWC reads whole runs of channels, whatever a group's size") {
  using dvm::Opcode;
  const simt::BoundProgram centre{{32, 10, 4096},
                                  1,
                                  {{}, {1, 2}},
                                  {{0, DType::kF16, 0, {10, 1, 320}}, {1, DType::kF16, 0, {10, 1, 320}}},
                                  {{Opcode::kLoad, DType::kF32, 1, {-1, -1, -1}, 0},
                                   {Opcode::kReduceMean, DType::kF32, 0, {0, -1, -1}, -1, dvm::kCentre},
                                   {Opcode::kSub, DType::kF32, 1, {0, 1, -1}},
                                   {Opcode::kStore, DType::kF32, 1, {2, -1, -1}, 1}}};
  simt::Workspace workspace;
  const std::vector<simt::Launch> launches = simt::lower(centre, workspace);
  REQUIRE(launches.size() == 5);
  for (const size_t index : {0, 2, 4}) {
    CHECK(launches[index].blocks() >= 256);
    for (const simt::Instruction& load : launches[index].code)
      CHECK((load.op != simt::Op::kLoad || load.spread == simt::Spread::kAlignedRun));
  }
}

TEST_CASE("long rows of ragged lengths reduce in parts") {
  for (const auto& [sizes, axis] :
       {std::pair(Shape{20011}, 0), std::pair(Shape{3, 17003}, 1), std::pair(Shape{2111, 19}, 0)}) {
    const std::string label = shape_text(sizes);
    INFO(label);
    DeviceCase c;
    const ValueId x = c.input(sizes);
    const ValueId axes = c.ints({axis});
    const ValueId shifted = c.op("Add", {x, c.number(2)});
    SUBCASE("of floats") {
      c.set_outputs({c.op("ReduceSum", {shifted, axes}), c.op("ReduceMean", {shifted, axes}),
                     c.op("Softmax", {x}, {{"axis", int64_t{axis}}})});
      c.check_in(Precision::kF32, 1e-6);
    }
    SUBCASE("with a NaN") {
      c.poison(x);
      check_exactly(c, {c.op("ReduceMax", {x, axes}), c.op("ReduceMin", {x, axes})});
    }
    SUBCASE("of integers") {
      const ValueId whole = c.cast(c.op("Mul", {x, c.number(0x1p62)}), DType::kI64);
      check_exactly(
          c, {c.op("ReduceSum", {whole, axes}), c.op("ReduceMax", {c.cast(whole, DType::kU64), axes})});
    }
  }
}

TEST_CASE("norms over the pixels of an image with its channels last") {
  for (const int64_t groups : {2, 12}) {
    CAPTURE(groups);
    DeviceCase c;
    const ValueId pixels = c.input({2, 47, 45, 12});
    const ValueId image = c.transpose(c.op("Add", {pixels, c.number(8)}), {0, 3, 1, 2});
    const ValueId rows = c.op("LayerNorm", {c.reshape(image, {2, groups, -1})});
    const ValueId scaled = c.op("Mul", {c.reshape(rows, {2, 12, 47, 45}), c.weights({12, 1, 1})});
    const ValueId sums =
        c.op("ReduceSum", {c.reshape(c.transpose(pixels, {0, 3, 1, 2}), {2, groups, -1}), c.ints({2})});
    c.set_outputs({c.transpose(scaled, {0, 2, 3, 1}), sums});
    c.check_in(Precision::kF32, 1e-5);
  }
}

TEST_CASE("a norm of a long constant row is zero") {
  DeviceCase c;
  const ValueId x = c.input({1, 20011});
  c.inputs[0] = from_doubles(DType::kF32, {1, 20011}, std::vector<double>(20011, 1234.567));
  check_exactly(c, {c.op("LayerNorm", {x})});
}

}  // namespace
}  // namespace npurt
