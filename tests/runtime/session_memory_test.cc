// What a session allocates, and what it keeps.
#include <doctest/doctest.h>

#include "runtime/allocations.h"
#include "runtime/held_memory.h"
#include "runtime/small_nets.h"

namespace npurt {
namespace {

int64_t all_allocations(Session& session, std::span<const Tensor> inputs) {
  int64_t objects = 0;
  const int64_t buffers = count_buffers([&] { objects = count_allocations([&] { session.run(inputs); }); });
  return objects + buffers;
}

void check_repeated_runs_allocate_nothing(const ModelCase& c) {
  for (const int threads : {1, 2}) {
    CAPTURE(threads);
    Session session(c.model(), threads);
    REQUIRE(count_buffers([&] { session.run(c.inputs); }) > 0);
    for (int run = 0; run < 3; ++run) CHECK(all_allocations(session, c.inputs) == 0);
  }
}

TEST_CASE("a repeated run of a convnet allocates nothing") {
  check_repeated_runs_allocate_nothing(SmallConvnet(1, 96, 96));
  check_repeated_runs_allocate_nothing(SmallConvnet(-2, -45, -51));
}

TEST_CASE("a repeated run of a transformer allocates nothing") {
  check_repeated_runs_allocate_nothing(SmallEncoder(2, 1, 70));
  check_repeated_runs_allocate_nothing(SmallEncoder(2, -2, -19));
}

TEST_CASE("going back and forth between two shapes allocates nothing") {
  Session session(SmallEncoder(1, -2, -9).model(), 1);
  const std::vector<Tensor> shapes[] = {SmallEncoder::inputs_at(2, 9), SmallEncoder::inputs_at(1, 30)};
  for (const auto& inputs : shapes) session.run(inputs);
  for (const auto& inputs : shapes) CHECK(all_allocations(session, inputs) == 0);
}

TEST_CASE("attention at 4,096 tokens never holds the score matrix") {
  constexpr int64_t kTokens = 4096;
  constexpr int64_t kScoreBytes = kTokens * kTokens * sizeof(float);
  ModelCase c;
  const Shape sizes{1, 1, kTokens, 16};
  const ValueId products = c.op("MatMul", {c.input(sizes), c.transpose(c.input(sizes), {0, 1, 3, 2})});
  const ValueId scores = c.op("Add", {c.op("Mul", {products, c.number(0.25)}), c.input({1, 1, 1, kTokens})});
  c.set_outputs({c.op("MatMul", {c.op("Softmax", {scores}), c.input(sizes)})});

  const int64_t before = held_bytes();
  Session session(c.model(), 2);
  session.run(c.inputs);
  CHECK(held_bytes() - before >= std::ssize(session.output(0).bytes()));
  CHECK(held_bytes() - before < kScoreBytes / 16);
  // So nothing larger came and went during the run.
  CHECK(all_allocations(session, c.inputs) == 0);
}

TEST_CASE("after runs at many lengths, memory is within 10% of what the longest needs") {
  constexpr int64_t kLongest = 400;
  const auto model = SmallEncoder(1, 1, -9).model();
  const std::vector<Tensor> longest = SmallEncoder::inputs_at(1, kLongest);
  const auto held_after = [&](int other_lengths) {
    const int64_t before = held_bytes();
    Session session(model, 1);
    std::vector<Tensor> inputs = longest;
    std::mt19937 random(1);
    for (int run = 0; run < other_lengths; ++run) {
      inputs[0].shape[1] = inputs[1].shape[3] = 2 + static_cast<int64_t>(random() % (kLongest - 1));
      // Binding is what fills the caches.
      if (run % 50 == 0) {
        session.run(inputs);
      } else {
        session.prepare(inputs);
      }
    }
    session.run(longest);
    return held_bytes() - before;
  };
  const int64_t needed = held_after(0);
  CHECK(held_after(1000) <= needed + needed / 10);
}

TEST_CASE("a session keeps a bounded number of plans") {
  // Each scale needs a plan of its own.
  ModelCase c;
  c.set_outputs({c.op("Resize", {c.input({1, 1, 4, 4}), kNoValue, c.input({4})})});
  Session session(c.model(), 1);
  int step = 0;
  const auto growth_over = [&](int runs) {
    const int64_t before = held_bytes();
    for (int run = 0; run < runs; ++run) {
      const float scale = 2 + static_cast<float>(step++) / 4096;
      session.run(std::vector{c.inputs[0], Tensor::of<float>(DType::kF32, {4}, {1, 1, scale, scale})});
    }
    return held_bytes() - before;
  };
  const int64_t first = growth_over(40);
  CHECK(growth_over(400) < first);
}

}  // namespace
}  // namespace npurt
