// Arenas, replays and failures.
#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "device/device_case.h"
#include "formats/element.h"
#include "runtime/state/state_store.h"

namespace npurt {
namespace {

using doctest::Contains;

TEST_CASE("replays stay right as shapes come and go and the arena moves") {
  DeviceCase c;
  const ValueId x = c.input({-2, 16});
  const ValueId ones = c.op("Expand", {c.number(1), c.sizes(x, 0, 2)});
  const ValueId counts = c.op("CumSum", {ones, c.builder.scalar(DType::kI64, 0)});
  c.set_outputs({c.op("Softmax", {c.op("Div", {c.linear(c.op("Atan", {c.linear(x, 16)}), 16), counts})})});
  Session session(c.model({tested_device()}), 2);
  for (const int64_t rows : {2, 2, 2, 900, 2, 2, 3, 4, 5, 6, 900, 900, 2})
    c.check_run(session, std::vector{random_floats({rows, 16})});
}

TEST_CASE("tensors larger than the pinned memory cross in pieces") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({-1})})});
  std::vector<float> numbers(2'200'001);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(i);
  Session session(c.model({tested_device()}), 2);
  session.run(std::vector{Tensor::of(DType::kF32, {std::ssize(numbers)}, numbers)});
  CHECK(std::equal(numbers.begin(), numbers.end(), session.output(0).as<float>(),
                   [](float x, float y) { return y == -x; }));
}

TEST_CASE("running out of device memory leaves the session usable") {
  DeviceCase c;
  const ValueId x = c.input({-4, 1});
  const ValueId square = c.op("MatMul", {x, c.transpose(x, {1, 0})});
  c.set_outputs({c.op("MatMul", {square, x})});
  Session session(c.model({tested_device()}), 1);
  for (int round = 0; round < 2; ++round) {
    for (int run = 0; run < 3; ++run) c.check_run(session, c.inputs);
    // The square would take 400 GB, or 1.6 GB of the test device's 1.
    const int64_t rows = tested_device() == "test" ? 20'000 : 316'000;
    const std::string what = [&]() -> std::string {
      try {
        session.run(std::vector{Tensor::allocate(DType::kF32, {rows, 1})});
      } catch (const Error& error) {
        return error.code() == ErrorCode::kOutOfMemory ? error.what() : "";
      }
      return "";
    }();
    CHECK(what.starts_with("out of device memory"));
  }
  c.check_run(session, c.inputs);
}

TEST_CASE("an index out of range is an error, also in a replay, and the session goes on") {
  DeviceCase c;
  c.builder.set_origin("embed");
  c.set_outputs({c.linear(c.op("Gather", {c.weights({10, 8}), c.cast(c.input({3}), DType::kI64)}), 4)});
  Session session(c.model({tested_device()}), 1);
  for (int round = 0; round < 2; ++round) {
    CHECK_THROWS_WITH(session.run(std::vector{Tensor::of<float>(DType::kF32, {3}, {1, 10, 2})}),
                      Contains("node 'embed' (Gather): the index 10 is out of range"));
    c.check_run(session, std::vector{Tensor::of<float>(DType::kF32, {3}, {9, -10, 0})});
  }
}

TEST_CASE("a negative index is out of range for a Gather that says so") {
  DeviceCase c;
  const ValueId indices = c.cast(c.input({2}), DType::kI64);
  c.set_outputs({c.op("Gather", {c.weights({10, 8}), indices}, {{"non_negative", int64_t{1}}})});
  Session session(c.model({tested_device()}), 1);
  CHECK_THROWS_WITH(session.run(std::vector{Tensor::of<float>(DType::kF32, {2}, {1, -1})}),
                    Contains("the index -1 is out of range"));
  c.check_run(session, std::vector{Tensor::of<float>(DType::kF32, {2}, {9, 0})});
}

// On a GPU these runs span the change from the interpreter to specialised kernels.
TEST_CASE("sessions on several threads share a model, and every run gives the same bits" *
          doctest::skip(tested_device() == "emulated")) {
  DeviceCase c;
  const ValueId x = c.conv(c.input({2, 8, 4, 4}), 8, 3);
  c.set_outputs({c.op("Softmax", {c.op("Gelu", {c.linear(c.op("LayerNorm", {x}), 300)})})});
  const std::shared_ptr<const Model> model =
      c.model({.device = tested_device(), .precision = Precision::kF16});
  const int runs = tested_device() == "test" ? 3 : 20'000;
  std::vector<std::vector<double>> firsts(3);
  std::vector<int> differences(3);
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < firsts.size(); ++i) {
      threads.emplace_back([&, i] {
        Session session(model, 1);
        session.run(c.inputs);
        const Tensor first = outputs_of(session)[0];
        firsts[i] = to_doubles(first);
        for (int run = 0; run < runs; ++run) {
          session.run(c.inputs);
          differences[i] +=
              std::memcmp(first.data, session.output(0).data, first.bytes().size()) != 0 ? 1 : 0;
        }
      });
    }
  }
  CHECK(differences == std::vector<int>(3));
  CHECK((firsts[0] == firsts[1] && firsts[0] == firsts[2]));
}

void check_cache(int64_t width, Precision precision, bool is_read_on_host) {
  DeviceCase c;
  const ValueId past = c.input({2, -3, width});
  const ValueId x = c.input({2, 1, width});
  const ValueId all = c.op("Concat", {past, c.linear(x, width)}, {{"axis", int64_t{1}}});
  const ValueId keys = is_read_on_host ? c.op("Atan", {all}) : all;
  c.set_outputs({all, c.op("MatMul", {x, c.transpose(keys, {0, 2, 1})})});
  const std::string tie = c.graph.inputs[0].name + "=output0";
  Session session(c.model({.device = tested_device(), .precision = precision, .state = tie}), 1, 3);
  Tensor cache = Tensor::allocate(DType::kF32, {2, 0, width});
  const auto check_close = [&](const Tensor& got, const Tensor& wanted) {
    REQUIRE(got.shape == wanted.shape);
    for (int64_t i = 0; i < got.count(); ++i)
      CHECK(std::abs(got.as<float>()[i] - wanted.as<float>()[i]) <
            (precision == Precision::kF32 ? 1e-4 : 3e-2));
  };
  for (int step = 0; step < 9; ++step) {
    const Tensor token = random_floats({2, 1, width});
    int64_t copies = 0;
    for (const KernelReport& kernel : session.profile(std::vector{token}))
      copies += kernel.at_bind ? 0 : std::ranges::count(kernel.ops, "Copy");
    session.commit();
    // In place, only the new entry is copied.
    if (step > 0 && !is_read_on_host) CHECK(copies == 1);
    const std::vector<Tensor> wanted = c.expected(std::vector{cache, token});
    check_close(session.output(0), wanted[1]);
    cache = wanted[0];
    if (step % 4 != 3) continue;
    const Tensor held = Tensor::allocate(DType::kF32, session.states().sizes(0));
    session.states().copy_plain(0, held.data);
    check_close(held, cache);
  }
}

TEST_CASE("a cache grows from run to run, in place where its entries stay on the device") {
  for (const Precision precision : {Precision::kF32, Precision::kF16}) {
    for (const int64_t width : {8, 32}) check_cache(width, precision, false);
  }
  check_cache(32, Precision::kF32, true);
}

TEST_CASE("a state stays on the device between runs, and comes to the host when it is read") {
  DeviceCase c;
  const ValueId next = c.op("Tanh", {c.op("Add", {c.linear(c.input({2, 16}), 16), c.input({2, 16})})});
  c.set_outputs({next, c.op("Neg", {next})});
  const std::shared_ptr<const Model> model =
      c.model({.device = tested_device(), .state = c.graph.inputs[0].name + "=output0"});
  Session session(model, 1);
  Tensor state = Tensor::allocate(DType::kF32, {2, 16});
  for (int step = 0; step < 6; ++step) {
    session.run(std::span(c.inputs).subspan(1));
    state = c.expected(std::vector{state, c.inputs[1]})[0];
    CHECK(session.states().location(0).on_device());
    if (step % 3 != 2) continue;
    CHECK(mismatch({DType::kF32, state.shape, session.states().memory(0).data()}, state, Accuracy::kClose) ==
          "");
  }
}

}  // namespace
}  // namespace npurt
