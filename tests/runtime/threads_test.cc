// Results do not depend on the threads that compute them.
#include <doctest/doctest.h>
#include <tbb/global_control.h>

#include <algorithm>
#include <thread>

#include "runtime/small_nets.h"

namespace npurt {
namespace {

bool are_identical(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.shape == y.shape && std::memcmp(x.data, y.data, x.bytes().size()) == 0;
  });
}

void check_identical_on_any_threads(const ModelCase& c) {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 5);
  const auto model = c.model();
  Session alone(model, 1);
  c.check_run(alone, c.inputs);
  for (const int threads : {2, 5}) {
    CAPTURE(threads);
    Session session(model, threads);
    REQUIRE(session.pool().size() == threads);
    for (int run = 0; run < 3; ++run) {
      session.run(c.inputs);
      CHECK(are_identical(outputs_of(session), outputs_of(alone)));
    }
  }
}

TEST_CASE("a convnet is bit-identical on 1, 2 and 5 threads") {
  check_identical_on_any_threads(SmallConvnet(1, 120, 113));
  check_identical_on_any_threads(SmallConvnet(3, 33, 40));
}

TEST_CASE("a transformer is bit-identical on 1, 2 and 5 threads") {
  check_identical_on_any_threads(SmallEncoder(1, 1, 270));
  check_identical_on_any_threads(SmallEncoder(2, 3, 7));
}

TEST_CASE("long sums are bit-identical on 1, 2 and 5 threads") {
  ModelCase c;
  const ValueId x = c.input({67, 4501});
  const ValueId image = c.input({1, 70, 19, 23});
  const ValueId keys = c.input({1, 1, 1100, 32});
  c.set_outputs({c.op("ReduceSum", {x}), c.op("ReduceSum", {x, c.ints({0})}), c.op("LayerNorm", {x}),
                 c.op("MatMul", {c.input({1, 67}), x}),
                 c.op("MatMul", {c.input({2, 4501}), c.weights({4501, 70})}),
                 c.op("Conv", {image, c.weights({66, 70, 3, 3})}),
                 c.op("ConvTranspose", {image, c.weights({70, 20, 4, 4})}, {{"strides", Shape{2, 2}}}),
                 c.op("Attention", {c.input({1, 1, 1, 32}), keys, keys}),
                 c.op("Attention", {c.input({1, 1, 300, 32}), keys, keys},
                      {{"causal", int64_t{1}}, {"causal_offset", int64_t{100}}})});
  check_identical_on_any_threads(c);
}

TEST_CASE("sessions on several threads share one model") {
  const auto model = SmallEncoder(1, -2, -9).model();
  const auto results = [&](int64_t batch) {
    Session session(model, 2);
    std::vector<Tensor> outputs;
    for (int64_t tokens = 1; tokens < 12; ++tokens) {
      session.run(SmallEncoder::inputs_at(batch, tokens));
      outputs.push_back(outputs_of(session)[0]);
    }
    return outputs;
  };
  std::vector<Tensor> together[3];
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i) threads.emplace_back([&, i] { together[i] = results(i + 1); });
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < 3; ++i) CHECK(are_identical(together[i], results(i + 1)));
}

}  // namespace
}  // namespace npurt
