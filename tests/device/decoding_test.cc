// A decoder whose caches, with their lengths, stay on the device.
#include <doctest/doctest.h>

#include <algorithm>

#include "backends/device.h"
#include "backends/small_decoder.h"
#include "device/device_case.h"
#include "runtime/plans/planner.h"
#include "runtime/state/cache_slots.h"
#include "runtime/state/saved_state.h"

namespace npurt {
namespace {

// The device "test" has no kernel for int8 caches.
std::vector<CacheType> cache_types() {
  if (tested_device() == "test") return {CacheType::kF32, CacheType::kF16};
  return {CacheType::kF32, CacheType::kF16, CacheType::kInt8};
}

// A narrow cache may round an entry the other way.
double tolerance(CacheType type) {
  return type == CacheType::kF32 ? 1e-5 : (type == CacheType::kF16 ? 3e-4 : 5e-3);
}

// The reference's logits for the text's tokens.
class Expected {
 public:
  Expected(const SmallDecoder& decoder, int64_t tokens) {
    Session reference(decoder.tied("reference"), 1);
    logits_ = logits_of(reference, {0}, tokens);
  }

  double distance(Session& session, const Shape& firsts, int64_t count) const {
    std::vector<double> wanted;
    for (const int64_t first : firsts)
      wanted.insert(wanted.end(), &logits_[first * kVocabulary],
                    &logits_[first * kVocabulary] + count * kVocabulary);
    return relative_distance(logits_of(session, firsts, count), wanted);
  }

 private:
  std::vector<double> logits_;
};

std::vector<std::byte> saved_from(const Session& session, std::optional<int64_t> slot = {}) {
  std::vector<std::byte> saved(saved_state_bytes(session, slot));
  save_state(session, saved, slot);
  return saved;
}

TEST_CASE("a decoder's tokens bind nothing, and its caches stay on the device") {
  for (const CacheType type : cache_types()) {
    CAPTURE(static_cast<int>(type));
    const SmallDecoder decoder(type, false);
    const Expected expected(decoder, 140);
    Session session(decoder.tied(tested_device()), 1);
    CHECK(expected.distance(session, {0}, 107) < tolerance(type));
    CHECK(expected.distance(session, {107}, 19) < tolerance(type));
    for (int64_t token = 126; token < 132; ++token) {
      CHECK(expected.distance(session, {token}, 1) < tolerance(type));
      if (token > 126) CHECK(session.bind_count() == 0);
      CHECK(session.states().location(0).on_device());
    }
    session.rewind_state(5);
    CHECK(expected.distance(session, {5}, 1) < tolerance(type));
    CHECK(session.bind_count() == 0);
  }
}

TEST_CASE("a decoder on a device stays near the reference in lower precision") {
  const SmallDecoder decoder(CacheType::kF16);
  const Expected expected(decoder, 72);
  for (const Precision precision : {Precision::kF32, Precision::kF16, Precision::kBF16}) {
    // Activations in int8 turn any rounding into one of their own.
    Session session(decoder.model({.device = tested_device(),
                                   .strict = tested_device() != "test",
                                   .precision = precision,
                                   .state = "past_key_values.*=present.*"}),
                    1);
    CHECK(expected.distance(session, {0}, 70) < 3e-2);
    CHECK(expected.distance(session, {70}, 1) < 3e-2);
  }
}

TEST_CASE("slots on a device have their own lengths, and are saved, copied and resized there") {
  for (const CacheType type : cache_types()) {
    CAPTURE(static_cast<int>(type));
    const SmallDecoder decoder(type, false);
    const Expected expected(decoder, 145);
    const std::shared_ptr<const Model> model = decoder.tied(tested_device());
    Session alone(model, 1);
    Session batch(model, 1);
    batch.set_slots(3, 140);
    logits_of(alone, {0}, 135);
    batch.copy_to_slot(0, alone);
    alone.rewind_state(30);
    restore_state(batch, saved_from(alone), 2);
    CHECK(saved_from(batch, 2) == saved_from(alone));

    Shape lengths{135, 0, 30};
    const auto advance = [&](int64_t count) {
      CHECK(expected.distance(batch, lengths, count) < tolerance(type));
      for (int64_t& length : lengths) length += count;
      CHECK(batch.states().location(0).on_device());
    };
    for (const int64_t count : {1, 3, 1}) advance(count);
    CHECK_THROWS_WITH(logits_of(batch, lengths, 1), doctest::Contains("its capacity is 140"));
    CHECK_THROWS_WITH(batch.resize_slots(3, 139), doctest::Contains("a slot has 140 entries"));
    batch.resize_slots(4, 200);
    lengths.push_back(0);
    advance(1);
    advance(1);
    CHECK(batch.bind_count() == 0);

    restore_state(alone, saved_from(batch, 2));
    CHECK(expected.distance(alone, {lengths[2]}, 1) < tolerance(type));
  }
}

// Holds all of the device's memory, but for less than half a megabyte.
struct FreeMemory {
  explicit FreeMemory(const Model& model) {
    for (int64_t size = int64_t{1} << 36; size >= 1 << 19;) {
      try {
        blocks.push_back(model.planner().device()->allocate(size, Device::Memory::kDevice));
        bytes += size;
      } catch (const Error&) {
        size /= 2;
      }
    }
  }

  std::vector<std::shared_ptr<std::byte>> blocks;
  int64_t bytes = 0;
};

// The emulator's memory has no end. On a GPU this would starve other tests, so bench/gpu.py runs it alone.
TEST_CASE("a cache that outgrows the device's memory is an error, and stays as it was" *
          doctest::skip(tested_device() != "test")) {
  constexpr int64_t kWidth = 1 << 18;
  DeviceCase c;
  const ValueId all =
      c.op("Concat", {c.input({-3, kWidth}), c.op("Neg", {c.input({1, kWidth})})}, {{"axis", int64_t{0}}});
  c.set_outputs({all, c.op("ReduceSum", {all, c.builder.integers({0})})});
  const std::shared_ptr<const Model> model =
      c.model({.device = tested_device(), .state = c.graph.inputs[0].name + "=output0"});
  Session session(model, 1, 3);
  const std::span entry = std::span(c.inputs).subspan(1);
  for (int run = 0; run < 3; ++run) session.run(entry);
  {
    const FreeMemory taken(*model);
    CHECK_THROWS_WITH(session.run(entry), doctest::Contains("out of device memory"));
    CHECK(session.states().sizes(0)[0] == 3);
  }
  session.run(entry);
  CHECK(session.output(0).as<float>()[7] == doctest::Approx(-4 * entry[0].as<float>()[7]));
}

TEST_CASE("a model's plans share its weights on the device") {
  constexpr int64_t kWidth = 1024;
  DeviceCase c;
  c.set_outputs({c.linear(c.input({-2, kWidth}), kWidth)});
  const std::shared_ptr<const Model> model = c.model({tested_device()});
  Session first(model, 1);
  c.check_run(first, c.inputs);
  const auto free_bytes = [&] { return tested_device() == "test" ? FreeMemory(*model).bytes : 0; };
  const int64_t before = free_bytes();
  // One row has a plan of its own. The device "test" copies the matrix in each run, which takes 4 MiB.
  Session second(model, 1);
  c.check_run(second, std::vector{random_floats({1, kWidth})});
  CHECK(before - free_bytes() < 6 << 20);
}

TEST_CASE("the greatest elements of an output are found where it lies") {
  DeviceCase c;
  c.set_outputs({c.op("Neg", {c.input({2, -3, 700})})});
  Session session(c.model({tested_device()}), 1);
  session.keep_on_device(0, true);
  // The second run finds them before it is asked.
  for (const int64_t k : {5, 5, 128}) {
    std::reverse(c.inputs[0].as<float>(), c.inputs[0].as<float>() + c.inputs[0].count());
    session.run(c.inputs);
    std::vector<float> values(6 * k);
    Shape indices(6 * k);
    session.find_top_k(0, k, values.data(), indices.data());
    for (int64_t row = 0; row < 6; ++row) {
      const float* given = c.inputs[0].as<float>() + row * 700;
      std::vector<float> sorted(given, given + 700);
      std::ranges::sort(sorted);
      for (int64_t i = 0; i < k; ++i)
        CHECK((values[row * k + i] == -sorted[i] && given[indices[row * k + i]] == sorted[i]));
    }
  }
  CHECK_THROWS_WITH(session.find_top_k(0, 701, nullptr, nullptr), doctest::Contains("no 701 greatest"));
}

}  // namespace
}  // namespace npurt
