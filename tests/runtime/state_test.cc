#include <doctest/doctest.h>

#include <cstring>
#include <utility>

#include "allocations.h"
#include "graph/builder.h"
#include "runtime/file/model_file.h"
#include "runtime/file/model_file_checksum.h"
#include "runtime/include/npurt.hpp"
#include "runtime/load.h"
#include "runtime/session.h"
#include "runtime/state/cache_slots.h"
#include "temporary_file.h"

namespace npurt {
namespace {

using doctest::Contains;
using Floats = std::vector<float>;
using Bytes = std::vector<unsigned char>;

constexpr const char* kCache = "past=present";
constexpr const char* kBoth = "past=present,sum=new_sum";

// present = [past, gain x] along axis 1; new_sum = sum + the sum of x; y = the sum of present[:, at].
// With `cut`, all of that lies behind a size that only a run can tell.
struct Recorder : TemporaryFile {
  explicit Recorder(const char* ties, double gain = 2, bool cut = false) {
    Graph graph;
    ShapeEnv env(ShapeEnv::Mode::kProve);
    GraphBuilder b(graph, env);
    ValueId x = b.input("x", DType::kF32, {{{-1, "rows"}, {-1, "new"}}});
    const ValueId at = b.input("at", DType::kI64, {{{-1, "picks"}}});
    const ValueId past = b.input("past", DType::kF32, {{{-1, "rows"}, {-1, "old"}}});
    if (cut) {
      const ValueId one =
          b.add("Min", {b.add("Max", {b.add("ReduceMax", {at}), b.integers({1})}), b.integers({1})});
      x = b.add("Expand", {x, one});
    }
    const ValueId present =
        b.add("Concat", {past, b.add("Mul", {x, b.scalar(DType::kF32, gain)})}, {{"axis", int64_t{1}}});
    b.output("y", b.add("ReduceSum", {b.add("Gather", {present, at}, {{"axis", int64_t{1}}})}));
    b.output("present", present);
    if (std::string_view(ties) == kBoth) {
      const ValueId sum = b.input("sum", DType::kF32, {{{1}, {1}}});
      b.output("new_sum", b.add("Add", {sum, b.add("ReduceSum", {x})}));
    }
    write_model_file(graph, path(), parse_ties(graph, ties));
  }
};

Floats elements(const npurt_tensor& tensor) {
  const Shape sizes(tensor.sizes, tensor.sizes + tensor.rank);
  Floats values(element_count(sizes));
  npu::convert(tensor, npu::tensor(NPURT_FLOAT32, sizes, values.data(), values.size() * sizeof(float)));
  return values;
}

struct Stream : npu::Session {
  explicit Stream(const std::string& path, const char* key = "threads", const char* value = "1")
      : Session(npu::Model(path, npu::Options().set(key, value))) {}

  // `x` has two rows.
  float step(const Floats& x, int64_t at = 0) {
    const Shape sizes{2, std::ssize(x) / 2};
    const Shape one{1};
    set_input(0, npu::tensor(NPURT_FLOAT32, sizes, x.data(), x.size() * sizeof(float)));
    set_input(1, npu::tensor(NPURT_INT64, one, &at, sizeof at));
    run();
    return elements(output(0))[0];
  }
  void restore(const Bytes& saved) { restore_state(saved.data(), saved.size()); }
};

TEST_CASE("tied ports become states, and runs carry them on") {
  for (const bool cut : {false, true}) {
    const Recorder file(kBoth, 2, cut);
    const npu::Model model(file.path());
    CHECK(model.inputs().size() == 2);
    CHECK(model.outputs().size() == 1);
    CHECK(model.states().at(1).name == std::string("sum"));
    CHECK(npu::Model(file.path(), npu::Options().set("state", "none")).inputs().size() == 4);

    for (const auto& option : {std::pair("device", "cpu"), {"device", "reference"}, {"fusion", "false"}}) {
      Stream stream(file.path(), option.first, option.second);
      CHECK(stream.state(0).rank == NPURT_ANY_RANK);
      CHECK(stream.step({1, 2, 3, 4}, 1) == 12);
      CHECK(stream.step({5, 6}, 0) == 8);
      CHECK(stream.step({7, 8}, 3) == 30);
      CHECK(elements(stream.state(0)) == Floats{2, 4, 10, 14, 6, 8, 12, 16});
      CHECK(elements(stream.state(1)) == Floats{36});
      stream.reset_state();
      CHECK(stream.step({1, 2}) == 6);
      CHECK(elements(stream.state(1)) == Floats{3});
    }
  }
}

TEST_CASE("a cache stays where it is until it is full") {
  for (const bool cut : {false, true}) {
    const Recorder file(kCache, 1, cut);
    for (const char* capacity : {"1", "200"}) {
      Stream stream(file.path(), "cache_capacity", capacity);
      int moves = 0;
      const void* place = nullptr;
      for (int i = 0; i < 200; ++i) {
        REQUIRE(stream.step({static_cast<float>(i), 1000}, i / 2) == 1000 + i / 2);
        moves += std::exchange(place, stream.state(0).data) != stream.state(0).data ? 1 : 0;
      }
      CHECK(moves <= (capacity[0] == '1' ? 8 : 1));
    }
  }
}

TEST_CASE("rewinding keeps a prefix, and is refused where there is none") {
  const Recorder file(kCache);
  Stream stream(file.path());
  stream.rewind_state(0);
  stream.step({1, 2, 3, 4, 5, 6});
  CHECK_THROWS_WITH(stream.rewind_state(4), Contains("'past' has 3 entries"));
  CHECK_THROWS_WITH(stream.rewind_state(-1), Contains("cannot be rewound to -1"));
  stream.rewind_state(1);
  stream.step({7, 8});
  CHECK(elements(stream.state(0)) == Floats{2, 14, 8, 16});

  const Recorder mixed(kBoth);
  CHECK_THROWS_WITH(Stream(mixed.path()).rewind_state(0), Contains("'sum' is not one that runs append to"));
}

TEST_CASE("a failed run leaves the state as it was") {
  const Recorder file(kBoth);
  Stream stream(file.path(), "cache_capacity", "1");
  for (int length = 0; length < 12; ++length) {
    const Bytes before = stream.save_state();
    CHECK_THROWS_AS(stream.step({9, 9}, length + 1), npu::Error);  // After the cache is written.
    const Shape wrong{3};
    stream.set_output(0, npu::tensor(NPURT_FLOAT32, wrong, nullptr, 0));
    CHECK_THROWS_WITH(stream.step({9, 9}), Contains("was set as [3]"));  // After the last kernel.
    stream.reset_output(0);
    CHECK(stream.save_state() == before);
    CHECK(stream.step({1, 2}, length) == 6);
  }
}

TEST_CASE("a run that finds no memory leaves the state as it was") {
  const Recorder file(kCache);
  Stream stream(file.path());
  for (int i = 0; i < 8; ++i) stream.step({1, 2});
  const Bytes before = stream.save_state();
  const Floats x{3, 4};
  const Shape sizes{2, 1};
  const Shape one{1};
  const int64_t last = 8;
  stream.set_input(0, npu::tensor(NPURT_FLOAT32, sizes, x.data(), sizeof(float) * x.size()));
  stream.set_input(1, npu::tensor(NPURT_INT64, one, &last, sizeof last));
  for (int allowed = 0;; allowed += 1 + allowed / 4) {
    npurt_status* status = nullptr;
    limit_allocations(allowed, [&] { status = npurt_session_run(stream.get()); });
    if (status == nullptr) break;
    npurt_status_free(status);
    REQUIRE(stream.save_state() == before);
  }
  CHECK(elements(stream.output(0)) == Floats{14});
}

TEST_CASE("a stream of fixed sizes allocates nothing") {
  const Recorder file(kBoth);
  npu::Session session(
      npu::Model(file.path(), npu::Options().set("state", "sum=new_sum").set("threads", "1")));
  const Floats x{1, 2};
  const Shape sizes{2, 1};
  const Shape one{1};
  const int64_t at = 0;
  for (const size_t input : {0, 2}) session.set_input(input, npu::tensor(NPURT_FLOAT32, sizes, x.data(), 8));
  session.set_input(1, npu::tensor(NPURT_INT64, one, &at, sizeof at));
  session.run();
  session.run();
  CHECK(count_allocations([&] { session.run(); }) == 0);
  CHECK(elements(session.state(0)) == Floats{9});
}

TEST_CASE("the caller may set a state, even from itself") {
  const Recorder file(kCache);
  Stream stream(file.path());
  const Floats past{1, 2, 3, 4};
  const Shape sizes{2, 2};
  stream.set_state(0, npu::tensor(NPURT_FLOAT32, sizes, past.data(), 16));
  stream.set_state(0, stream.state(0));
  CHECK_THROWS_WITH(stream.set_state(0, npu::tensor(NPURT_INT32, sizes, past.data(), 16)),
                    Contains("'past' must be float32"));
  CHECK_THROWS_WITH(stream.set_state(1, stream.state(0)), Contains("no state 1"));
  CHECK(stream.step({5, 6}, 1) == 6);
  CHECK(elements(stream.state(0)) == Floats{1, 2, 10, 3, 4, 12});
}

TEST_CASE("a new token binds nothing until the cache's capacity doubles") {
  for (const char* name : {"tiny_llama", "tiny_llama_dynamo", "tiny_gpt2", "tiny_gpt2_dynamo"}) {
    const bool has_table = std::string_view(name).starts_with("tiny_gpt2");
    Session session(load_model(std::string("tests/apps/decoders/") + name + "/model.onnx",
                               {.state = "past_key_values.*=present.*"}),
                    1);
    for (int64_t past = 0; past < (has_table ? 80 : 600); ++past) {
      session.run(std::vector{Tensor::of(DType::kI64, {2, 1}, Shape{5, 9}),
                              Tensor::of(DType::kI64, {2, past + 1}, Shape(2 * (past + 1), 1)),
                              Tensor::of(DType::kI64, {2, 1}, Shape{past, past})});
      INFO(name, " after ", past);
      // Pasts of 0 and 1 have plans of their own.
      REQUIRE((session.bind_count() > 0) == (past <= 2 || past == 256 || past == 512));
      REQUIRE(session.states().sizes(0)[2] == past + 1);
    }
  }
}

TEST_CASE("with slots, a new token binds nothing") {
  constexpr int64_t kCapacity = 100;
  Session session(
      load_model("tests/apps/decoders/tiny_llama/model.onnx", {.state = "past_key_values.*=present.*"}), 1);
  session.set_slots(2, kCapacity);
  const Tensor tokens = Tensor::of(DType::kI64, {2, 1}, Shape{5, 9});
  const Tensor mask = Tensor::of(DType::kI64, {2, kCapacity + 1}, Shape(2 * (kCapacity + 1), 1));
  for (int token = 0; token < kCapacity; ++token) {
    if (token == 30) session.slots().rewind(1, 0);
    const Shape positions{session.slots().length(0), session.slots().length(1)};
    session.run(std::vector{tokens, mask, Tensor::of(DType::kI64, {2, 1}, positions)});
    CHECK((session.bind_count() == 0) == (token > 0));
  }
  CHECK(session.slots().length(1) == kCapacity - 30);
}

TEST_CASE("bad ties are refused by name") {
  const Recorder file(kBoth);
  for (const auto& bad : {std::pair("past", "not INPUT=OUTPUT"),
                          {"none*=y", "matches no input"},
                          {"p*=q*", "the output 'qast'"},
                          {"at=y", "'y' is float32"},
                          {"past=y,past=present", "'past' is tied twice"},
                          {"past=y,sum=y", "'y' is tied twice"}}) {
    CHECK_THROWS_WITH(npu::Model(file.path(), npu::Options().set("state", bad.first)), Contains(bad.second));
  }
  Stream stream(file.path(), "state", "sum=present,past=y");
  CHECK_THROWS_WITH(stream.step({1, 2, 3, 4}), Contains("first size of axis 0 of the state 'past'"));
  const Shape empty{2, 0};
  stream.set_state(0, npu::tensor(NPURT_FLOAT32, empty, nullptr, 0));
  CHECK_THROWS_WITH(stream.step({1, 2, 3, 4}), Contains("cannot become the state 'sum'"));
}

TEST_CASE("saved state goes back into the same model only, and only when it is whole") {
  const Recorder file(kBoth);
  Stream first(file.path());
  const Bytes fresh = first.save_state();
  first.step({1, 2, 3, 4});
  const Bytes saved = first.save_state();
  Stream second(file.path(), "device", "reference");
  second.restore(saved);
  CHECK(second.step({5, 6}, 1) == 12);
  CHECK_THROWS_WITH(Stream(Recorder(kBoth, 3).path()).restore(saved), Contains("from another model"));
  CHECK_THROWS_WITH(Stream(Recorder(kCache).path()).restore(saved), Contains("it has 2 states"));

  const Bytes before = second.save_state();
  for (size_t index = 0; index < saved.size(); ++index) {
    Bytes damaged = saved;
    damaged[index] ^= 0x80;
    CHECK_THROWS_AS(second.restore(damaged), npu::Error);
    CHECK_THROWS_AS(second.restore_state(saved.data(), index), npu::Error);
    // With a checksum that fits, only a change to the elements or the padding can pass.
    const uint64_t checksum = weight_checksum(std::as_bytes(std::span(damaged)).subspan(32));
    std::memcpy(&damaged[24], &checksum, sizeof checksum);
    npurt_status* status = npurt_session_restore_state(first.get(), damaged.data(), damaged.size());
    CHECK((status != nullptr || first.save_state().size() == saved.size()));
    npurt_status_free(status);
  }
  CHECK(second.save_state() == before);
  second.restore(fresh);
  CHECK(second.state(0).rank == NPURT_ANY_RANK);
}

TEST_CASE("a state that format version 1 saved is restored") {
  std::ifstream file("tests/runtime/golden/state_1/saved.state", std::ios::binary);
  const Bytes saved{std::istreambuf_iterator<char>(file), {}};
  Stream stream("tests/runtime/golden/state_1/model.fb");
  stream.restore(saved);
  CHECK(stream.step({5, 6}) == 8);
  CHECK(elements(stream.state(0)) == Floats{2, 4, 10, 6, 8, 12});
  CHECK(elements(stream.state(1)) == Floats{21});
}

}  // namespace
}  // namespace npurt
