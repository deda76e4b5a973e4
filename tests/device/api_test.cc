// Devices through the C API.
#include <doctest/doctest.h>

#include "device/device_case.h"
#include "formats/element.h"
#include "runtime/file/model_file.h"
#include "runtime/include/npurt.hpp"
#include "runtime/temporary_file.h"

namespace npurt {
namespace {

using doctest::Contains;

npu::Options on_device() { return npu::Options().set("device", tested_device()); }

npu::Model load(const DeviceCase& c, const npu::Options& options = on_device()) {
  const TemporaryFile file;
  write_model_file(c.graph, file.path());
  return npu::Model(file.path(), options);
}

npurt_tensor anywhere_on_device(int32_t dtype = NPURT_FLOAT32) {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  tensor.dtype = dtype;
  tensor.rank = NPURT_ANY_RANK;
  tensor.device = NPURT_DEVICE_ACCELERATOR;
  return tensor;
}

npurt_tensor view_of(const Tensor& tensor) {
  return npu::tensor(static_cast<int32_t>(tensor.dtype), tensor.shape, tensor.data, tensor.bytes().size());
}

Tensor tensor_of(const npurt_tensor& tensor) {
  REQUIRE(tensor.device == NPURT_DEVICE_HOST);
  return {static_cast<DType>(tensor.dtype),
          {tensor.sizes, tensor.sizes + tensor.rank},
          static_cast<std::byte*>(tensor.data)};
}

// Moves tensors between the sides, by a model that copies its input.
class Ferry {
 public:
  explicit Ferry(const Tensor& like) : session_(model_for(like)) {}

  npurt_tensor carry(const npurt_tensor& tensor) {
    session_.set_input(0, tensor);
    session_.reset_output(0);
    if (tensor.device == NPURT_DEVICE_HOST) session_.set_output(0, anywhere_on_device(tensor.dtype));
    session_.run();
    return session_.output(0);
  }

 private:
  static npu::Model model_for(const Tensor& like) {
    DeviceCase c;
    c.set_outputs({c.input(like.shape, like.dtype)});
    return load(c);
  }

  npu::Session session_;
};

TEST_CASE("inputs and outputs may stay in the device's memory, whichever side uses them") {
  DeviceCase c;
  const ValueId x = c.input({3, 8});
  const ValueId y = c.linear(x, 8);
  SUBCASE("the device") { c.set_outputs({y}); }
  SUBCASE("the host") { c.set_outputs({c.op("Atan", {x})}); }
  SUBCASE("both") { c.set_outputs({c.op("Add", {y, c.op("Atan", {x})})}); }
  SUBCASE("a plan with a cut") {
    const ValueId count =
        c.cast(c.op("ReduceMax", {c.op("Sigmoid", {y})}, {{"keepdims", int64_t{0}}}), DType::kI64);
    const ValueId sizes = c.op("Add", {c.ints({3, 8}), count});
    c.set_outputs({c.op("Neg", {c.op("Reshape", {y, sizes})})});
  }
  Ferry up(c.inputs[0]);
  Ferry down(c.inputs[0]);
  npu::Session session(load(c));
  session.set_input(0, up.carry(view_of(c.inputs[0])));
  session.set_output(0, anywhere_on_device());
  // Each result is the next run's input.
  std::vector<Tensor> wanted = c.inputs;
  for (int run = 0; run < 3; ++run) {
    session.run();
    wanted = c.expected(wanted);
    CHECK(session.output(0).device == NPURT_DEVICE_ACCELERATOR);
    CHECK(mismatch(tensor_of(down.carry(session.output(0))), wanted[0], Accuracy::kClose) == "");
    session.set_input(0, session.output(0));
  }

  Ferry lender(c.inputs[0]);
  const npurt_tensor target = lender.carry(view_of(c.inputs[0]));
  session.set_output(0, target);
  session.run();
  CHECK(session.output(0).data == target.data);
  CHECK(mismatch(tensor_of(down.carry(target)), c.expected(wanted)[0], Accuracy::kClose) == "");
}

TEST_CASE("a tensor must be where it says, and plain on a device") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({1, 2, 2, 2})})});
  Ferry ferry(c.inputs[0]);
  const npurt_tensor there = ferry.carry(view_of(c.inputs[0]));
  npu::Session session(load(c));
  npurt_tensor wrong = there;
  wrong.device = NPURT_DEVICE_HOST;
  CHECK_THROWS_WITH(session.set_input(0, wrong), Contains("is in the device's memory"));
  wrong = there;
  wrong.data = c.inputs[0].data;
  CHECK_THROWS_WITH(session.set_input(0, wrong), Contains("is not in the device's memory"));
  wrong = there;
  wrong.format = NPURT_FORMAT_NHWC;
  CHECK_THROWS_WITH(session.set_output(0, wrong), Contains("must be plain"));
  CHECK_THROWS_WITH(npu::Session(load(c, npu::Options())).set_input(0, there),
                    Contains("use NPURT_DEVICE_HOST"));
}

TEST_CASE("the device's name may have a number") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({2})})});
  for (const char* name : {"cpu:0", "reference:1", "cuda:", "cuda:x", "cuda:-1", "cuda:1:0", "cuda:1 ", ":1"})
    CHECK_THROWS_WITH(npu::Options().set("device", name), Contains("as in 'cuda:1'"));
  const auto on = [](int index) {
    return npu::Options().set("device", fmt::format("{}:{}", tested_device(), index));
  };
  CHECK_THROWS_WITH(load(c, on(99)), Contains("there is no"));
  CHECK(load(c, on(0)).placements()[0].is_fallback == 0);
  if (tested_device() != "emulated") return;

  Ferry up(c.inputs[0]);
  npu::Session second(load(c, on(1)));
  CHECK_THROWS_WITH(second.set_input(0, up.carry(view_of(c.inputs[0]))),
                    Contains("it is in the memory of GPU 0, and the model is on GPU 1"));
  second.set_input(0, view_of(c.inputs[0]));
  second.run();
  CHECK(mismatch(tensor_of(second.output(0)), c.expected(c.inputs)[0], Accuracy::kClose) == "");
}

TEST_CASE("placements and the log tell what falls back") {
  DeviceCase c;
  const ValueId y = c.op("MatMul", {c.input({3, 8}), c.weights({8, 4})});
  c.builder.set_origin("slope");
  c.set_outputs({c.op("Tan", {y})});
  std::vector<std::string> lines;
  npu::Options options = on_device();
  options.set_log(
      [](void* context, int32_t level, const char* message) {
        static_cast<std::vector<std::string>*>(context)->push_back(std::to_string(level) + message);
      },
      &lines);
  const npu::Model model = load(c, options);
  REQUIRE(lines.size() == 2);
  CHECK(lines[0].starts_with("2the device"));
  CHECK(lines[1].starts_with("1Tan runs on the CPU, first at node 'slope'"));

  std::string text;
  for (const npurt_placement& op : model.placements())
    text += fmt::format("{} {} {} {};", op.op, op.device, op.is_fallback, op.reason);
  CHECK(text ==
        fmt::format("MatMul {0} 0 ;Tan cpu 1 the device '{0}' has no Tan on float32;", tested_device()));
  CHECK_THROWS_WITH(load(c, on_device().set("strict", "true")), Contains("strict mode forbids"));
}

TEST_CASE("a part of an output, or its greatest elements, are read from where it lies") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({2, 4})})});
  const Tensor input = from_doubles(DType::kF32, {2, 4}, {3, 1, 2, 1, -4, 0, 5, -6});
  const auto check_on = [&](npu::Session session, bool stays) {
    float values[4];
    int64_t indices[4];
    const auto top = [&](size_t k, size_t room) {
      npu::check(npurt_session_top_k(session.get(), 0, k, values, indices, room));
    };
    const auto read = [&](size_t offset, size_t bytes) {
      npu::check(npurt_session_read_output(session.get(), 0, offset, values, bytes));
    };
    CHECK_THROWS_AS(top(2, 4), npu::Error);
    CHECK_THROWS_AS(read(0, 4), npu::Error);
    session.set_input(0, view_of(input));
    if (stays) session.set_output(0, anywhere_on_device());
    session.run();
    top(2, 4);
    CHECK(std::vector(values, values + 4) == std::vector<float>{-1, -1, 6, 4});
    CHECK(Shape(indices, indices + 4) == Shape{1, 3, 3, 0});
    read(24, 8);
    CHECK(std::vector(values, values + 2) == std::vector<float>{-5, 6});
    CHECK_THROWS_AS(top(2, 3), npu::Error);
    CHECK_THROWS_AS(read(28, 8), npu::Error);
    CHECK_THROWS_AS(read(SIZE_MAX, 2), npu::Error);
    for (int64_t best = 0; best < 4; ++best) {
      Tensor next = from_doubles(DType::kF32, {2, 4}, std::vector(8, 0.0));
      next.as<float>()[best] = -1;
      session.set_input(0, view_of(next));
      session.run();
      top(2, 4);
      CHECK(indices[0] == best);
    }
  };
  check_on(npu::Session(load(c)), true);
  check_on(npu::Session(load(c)), false);
  check_on(npu::Session(load(c, npu::Options())), false);
}

TEST_CASE("the precision belongs to the model, and to a device that has it") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({2})})});
  CHECK_THROWS_WITH(npu::Options().set("precision", "f8"), Contains("cannot be 'f8'"));
  CHECK_THROWS_WITH(npu::Options().set("device", "../test"), Contains("cannot be '../test'"));
  CHECK_THROWS_WITH(load(c, npu::Options().set("precision", "tf32")),
                    Contains("'cpu' has no precision 'tf32'"));
  CHECK_THROWS_WITH(npu::Session(load(c), npu::Options().set("precision", "bf16")),
                    Contains("differs from the model's"));
}

}  // namespace
}  // namespace npurt
