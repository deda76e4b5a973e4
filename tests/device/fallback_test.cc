// No device has Tan or Atan.
#include <doctest/doctest.h>

#include <algorithm>

#include "base/error.h"
#include "device/device_case.h"

namespace npurt {
namespace {

using doctest::Contains;

TEST_CASE("bytecode between two ops that fall back stays on the host") {
  DeviceCase c;
  const ValueId first = c.op("Atan", {c.linear(c.input({-3, 8}), 8)});
  c.check({c.linear(c.op("Tan", {c.op("Sigmoid", {first})}), 5)});
  CHECK(c.steps() == "matmul download cpu:reference cpu:vector cpu:reference upload matmul");
}

TEST_CASE("bytecode goes to the side that needs fewer transfers") {
  DeviceCase c;
  const ValueId x = c.input({-3, 8});
  SUBCASE("before an upload") {
    const ValueId sum = c.op("Add", {c.op("Tan", {x}), c.op("Atan", {x})});
    c.check({c.linear(sum, 5)});
    CHECK(c.steps() == "cpu:reference cpu:reference cpu:vector upload matmul");
  }
  SUBCASE("to the device, in a tie") {
    c.check({c.linear(c.op("Softmax", {c.op("Tan", {x})}), 5)});
    CHECK(c.steps() == "cpu:reference upload vector matmul");
  }
  SUBCASE("a buffer crosses once for all its readers") {
    const ValueId y = c.linear(x, 8);
    c.check({c.op("Atan", {y}), c.op("Sinh", {y})});
    CHECK(c.steps() == "matmul download cpu:reference cpu:reference");
  }
}

TEST_CASE("a tuned kernel of the CPU stands in, and both sides write the parts of a join") {
  DeviceCase c;
  const ValueId image = c.conv(c.input({-2, 3, 6, 6}), 20, 3);
  const ValueId mirrored =
      c.op("Pad", {image, c.ints({0, 0, 1, 1, 0, 0, 1, 1})}, {{"mode", std::string("reflect")}});
  const ValueId shrunk =
      c.op("Resize",
           {mirrored, kNoValue, c.builder.constant(Tensor::of<float>(DType::kF32, {4}, {1, 1, 0.75, 0.75}))});
  c.check({c.conv(c.op("Concat", {c.conv(image, 4, 3), shrunk}, {{"axis", int64_t{1}}}), 8, 3)});
  CHECK((c.steps().find("cpu:resize") != std::string::npos) == (tested_device() == "test"));
}

TEST_CASE("each op that falls back is logged once, in later plans too") {
  DeviceCase c;
  const ValueId x = c.op("Tan", {c.op("Tan", {c.input({-4})})});
  c.set_outputs({c.op("Atan", {c.cast(c.builder.add_multi("NonZero", {x}, {}, 2)[0], DType::kF32)})});
  std::vector<std::string> warnings;
  const auto log = [&](LogLevel level, const std::string& message) {
    if (level == LogLevel::kWarning) warnings.push_back(message.substr(0, message.find(',')));
  };
  Session session(c.model({.device = tested_device(), .log = log}), 1);
  REQUIRE(!warnings.empty());
  CHECK(warnings[0] == "Tan runs on the CPU");
  c.check_run(session, c.inputs);
  c.check_run(session, std::vector{random_floats({1})});
  CHECK(std::ranges::count(warnings, "Tan runs on the CPU") == 1);
  CHECK(std::ranges::count(warnings, "Atan runs on the CPU") == 1);
}

TEST_CASE("strict mode refuses a fallback, but not arithmetic on sizes") {
  DeviceCase c;
  const ModelOptions strict{.device = tested_device(), .strict = true};
  const ValueId x = c.input({-5});
  SUBCASE("a fallback") {
    c.builder.set_origin("slope");
    c.set_outputs({c.op("Tan", {x})});
    CHECK_THROWS_WITH(c.model(strict), Contains("node 'slope' (Tan) would run on the CPU"));
  }
  SUBCASE("positions") {
    const ValueId length = c.op("Squeeze", {c.sizes(x, 0, 1)});
    const ValueId positions =
        c.op("Range", {c.builder.scalar(DType::kI64, 0), length, c.builder.scalar(DType::kI64, 1)});
    c.set_outputs({c.op("Mul", {x, c.op("Atan", {c.cast(positions, DType::kF32)})}), length});
    Session session(c.model(strict), 1);
    for (const int64_t size : {5, 9, 5, 5}) c.check_run(session, std::vector{random_floats({size})});
  }
}

TEST_CASE("a residual block keeps its channels last, and converts only its input and its output") {
  DeviceCase c;
  const ValueId x = c.relu(c.conv(c.input({-2, 3, 10, 10}), 16, 3));
  const ValueId pooled = c.op("MaxPool", {x}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  const ValueId y = c.conv(c.relu(c.conv(pooled, 8, 1)), 16, 3);
  c.check({c.relu(c.op("Add", {y, pooled}))});
  CHECK(c.steps() == "vector conv pool matmul conv");
}

TEST_CASE("rotary stays on a device, as bytecode where only the CPU has a kernel") {
  DeviceCase c;
  c.check({c.op("Rotary", {c.linear(c.input({-3, 2, 8}), 16), c.input({2, 16}), c.input({2, 16})})});
  CHECK(c.steps().find("cpu:") == std::string::npos);
}

TEST_CASE("weights of 16 bits stay on the device, and quantised ones fall back where it has no kernel") {
  DeviceCase c;
  const ValueId x = c.input({-3, 24});
  SUBCASE("halves") {
    c.check({c.op("QuantMatMul", {c.op("QuantMatMul", {x, c.weights({24, 40}, DType::kF16)}),
                                  c.weights({40, 9}, DType::kBF16)})});
    CHECK(c.steps().ends_with(tested_device() == "test" ? "matmul matmul" : "linear linear"));
    CHECK(c.steps().find("cpu") == std::string::npos);
  }
  SUBCASE("a table of halves") {
    c.check({c.op("QuantGather",
                  {c.cast(c.op("Mul", {x, c.number(9)}), DType::kI32), c.weights({12, 20}, DType::kF16)})});
    // The test device has no Gather.
    CHECK((c.steps().find("cpu:") == std::string::npos) == (tested_device() != "test"));
  }
  SUBCASE("bytes") {
    const ValueId bytes = c.cast(c.op("Mul", {c.weights({24, 16}), c.number(60)}), DType::kI8);
    c.set_outputs({c.op("QuantMatMul", {x, bytes, c.weights({16})})});
    c.check_in(Precision::kF32, 1e-5);
    if (tested_device() != "test") return;
    CHECK_THROWS_WITH(c.model({.device = tested_device(), .strict = true}), Contains("has no QuantMatMul"));
  }
}

}  // namespace
}  // namespace npurt
