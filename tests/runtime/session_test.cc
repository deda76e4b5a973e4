// One session over many runs: new shapes, failed guards, errors, and outputs that come back as inputs.
#include <doctest/doctest.h>

#include "formats/refusal.h"
#include "runtime/allocations.h"
#include "runtime/small_nets.h"

namespace npurt {
namespace {

TEST_CASE("a failed guard plans again, and the first plan stays right") {
  // BERT's position slice: the plan assumes that min(tokens, 100) is tokens.
  ModelCase c;
  const ValueId x = c.input({-5, 19});
  const ValueId positions = c.op("Slice", {c.weights({100, 19}), c.ints({0}), c.sizes(x, 0, 1)});
  c.set_outputs({c.op("Softmax", {c.op("MatMul", {x, c.transpose(positions, {1, 0})})})});
  const auto model = c.model();
  REQUIRE(!report_plan(*model).guards.empty());
  Session session(model, 2);
  for (const int64_t tokens : {5, 101, 100, 150, 1, 0, 99, 101, 5}) {
    CAPTURE(tokens);
    c.check_run(session, std::vector{random_floats({tokens, 19})});
    CHECK(session.output(0).shape == Shape{tokens, std::min<int64_t>(tokens, 100)});
  }
}

TEST_CASE("open sizes that were taken to be equal may broadcast instead") {
  ModelCase c;
  c.set_outputs({c.op("ReduceSum", {c.op("Add", {c.input({-3, -4}), c.input({-3, -4})}), c.ints({1})})});
  Session session(c.model(), 1);
  // These need more plans than a session keeps.
  for (int round = 0; round < 2; ++round) {
    for (int ones = 0; ones < 16; ++ones) {
      const auto size = [&](int bit, int64_t length) { return (ones >> bit & 1) != 0 ? 1 : length + round; };
      c.check_run(session, std::vector{random_floats({size(0, 3), size(1, 17)}),
                                       random_floats({size(2, 3), size(3, 17)})});
    }
  }
}

TEST_CASE("one session follows a convnet and a transformer through many shapes") {
  const SmallConvnet convnet(-2, -20, -20);
  Session images(convnet.model(), 2);
  for (const Shape& sizes :
       {Shape{2, 3, 20, 20}, Shape{1, 3, 1, 1}, Shape{1, 3, 64, 33}, Shape{3, 3, 5, 40}, Shape{2, 3, 20, 20}})
    convnet.check_run(images, std::vector{random_floats(sizes)});

  const SmallEncoder encoder(1, -2, -9);
  Session texts(encoder.model(), 2);
  for (const int64_t tokens : {9, 1, 17, 2, 70, 3, 16, 9, 70})
    encoder.check_run(texts, SmallEncoder::inputs_at(1 + tokens % 4, tokens));
}

TEST_CASE("a session stays usable after refusing its inputs or buffers") {
  const SmallEncoder c(1, -2, -9);
  Session session(c.model(), 2);
  const auto check_recovers = [&](const std::string& reason, const std::vector<Tensor>& inputs,
                                  const std::vector<std::span<std::byte>>& targets = {}) {
    check_refused(reason, [&] { session.run(inputs, targets); });
    c.check_run(session, c.inputs);
  };
  std::byte small[64];
  check_recovers("its buffer has 64", c.inputs, {small});
  check_recovers("2 inputs", {c.inputs[0]});
  check_recovers("must be", {random_floats({2, 9, 5}), c.inputs[1]});
  check_recovers("", {c.inputs[0], random_floats({2, 1, 1, 8})});
  check_recovers("overlaps", c.inputs, {c.inputs[0].bytes()});
}

TEST_CASE("a session stays usable after a kernel fails on a worker") {
  ModelCase c;
  const ValueId tokens = c.input({5000}, DType::kI64);
  c.set_outputs({c.op("LayerNorm", {c.op("Gather", {c.weights({3, 70}), tokens})})});
  Session session(c.model(), 2);
  for (const double index : {3, -4}) {
    c.poke(tokens, 4999, index);
    check_refused("range", [&] { session.run(c.inputs); });
    c.poke(tokens, 4999, 2);
    c.check_run(session, c.inputs);
  }
}

TEST_CASE("a session stays usable after running out of memory while it binds or plans") {
  ModelCase c;
  const ValueId x = c.input({-5, 19});
  const ValueId rows = c.cast(c.sizes(x, 0, 1), DType::kF32);
  c.set_outputs({c.op("Mul", {c.op("MatMul", {x, c.weights({19, 7})}), rows})});
  const auto model = c.model();
  for (const int64_t length : {6, 1}) {
    const std::vector inputs{random_floats({length, 19})};
    bool failed = true;
    for (int64_t allowed = 0; failed; allowed += 1 + allowed / 20) {
      INFO(length, " rows, ", allowed, " allocations");
      Session session(model, 1);
      session.run(c.inputs);
      try {
        limit_allocations(allowed, [&] { session.run(inputs); });
        failed = false;
      } catch (const std::bad_alloc&) {
        c.check_run(session, allowed % 2 == 0 ? inputs : c.inputs);
      }
    }
  }
}

TEST_CASE("outputs may be fed back as inputs, crossed and growing") {
  ModelCase c;
  const ValueId a = c.input({-2, 33});
  const ValueId b = c.input({-3, 33});
  const ValueId mixed = c.op("Tanh", {c.op("MatMul", {a, c.scaled_weights({33, 33}, 33)})});
  c.set_outputs({c.join({b, mixed}), mixed});
  Session session(c.model(), 2);
  c.check_run(session, c.inputs);
  for (int step = 0; step < 24; ++step) {
    CAPTURE(step);
    const size_t first = step % 3 == 0 ? 0 : 1;
    c.check_run(session, std::vector{session.output(first), session.output(1 - first)});
  }
}

TEST_CASE("the session's own output tensor may be passed straight back") {
  ModelCase c;
  c.set_outputs({c.transpose(c.op("Neg", {c.input({-5, -70})}), {1, 0})});
  Session session(c.model(), 1);
  c.check_run(session, c.inputs);
  for (int step = 0; step < 4; ++step) c.check_run(session, {&session.output(0), 1});
}

}  // namespace
}  // namespace npurt
