// Cancels, deadlines, the memory limit and trimming.
#include <thread>

#include "base/stop_signal.h"
#include "graph/evaluate.h"
#include "guest/hosting.h"

namespace npurt {
namespace {

using namespace std::chrono_literals;

struct Stream {
  explicit Stream(const char* memory_limit = "0")
      : session(npu::Model(kModels + "stream.onnx", npu::Options().set("state", "total=sum,past=present")),
                npu::Options().set("memory_limit", memory_limit)) {
    set_floats(session, 0, {1, 4}, x);
    set_scalar(session, 1, NPURT_INT64, &trips);
    session.run();
  }

  // A loop that only a limit can end must leave the session as if it had never been run.
  void check_endless_run(int32_t expected_code) {
    const std::vector<unsigned char> before = session.save_state();
    trips = INT64_MAX;
    CHECK(code_of([&] { session.run(); }) == expected_code);
    CHECK(session.save_state() == before);
    CHECK_THROWS_WITH(session.output(0), Contains("no outputs"));
    trips = 2;
  }

  void check_second_step() {
    session.run();
    CHECK(floats_of(session.output(0)) == Floats{3, 6, 9, 12, 4, 8, 12, 16});
    CHECK(floats_of(session.state(1)) == Floats{1, 2, 3, 4, 1, 2, 3, 4});
  }

  npu::Session session;
  Floats x{1, 2, 3, 4};
  int64_t trips = 2;
};

TEST_CASE_FIXTURE(Stream, "another thread cancels a Loop, until the session is resumed") {
  const size_t held = session.held_bytes();
  std::thread other([&] {
    while (session.held_bytes() < held + 4096) std::this_thread::yield();  // The loop's outputs pile up.
    session.cancel();
  });
  check_endless_run(NPURT_CANCELLED);
  other.join();
  session.set_deadline(1h);
  CHECK(code_of([&] { session.run(); }) == NPURT_CANCELLED);
  session.resume();
  check_second_step();
}

TEST_CASE_FIXTURE(Stream, "a deadline ends a Loop, and a later one lets the session go on") {
  session.set_deadline(2ms);
  check_endless_run(NPURT_DEADLINE_EXCEEDED);
  for (const auto past : {0us, std::chrono::microseconds::min()}) {
    session.set_deadline(past);
    CHECK(code_of([&] { session.run(); }) == NPURT_DEADLINE_EXCEEDED);
  }
  session.set_deadline(std::chrono::microseconds::max());
  check_second_step();
}

TEST_CASE("the memory limit ends a Loop") {
  Stream stream("700000");
  stream.check_endless_run(NPURT_OUT_OF_MEMORY);
  CHECK(stream.session.peak_bytes() <= 700000);
  stream.check_second_step();
}

TEST_CASE_FIXTURE(Stream, "trimming keeps the state") {
  session.trim();
  check_second_step();
  session.reset_state();
  session.trim();
  CHECK(session.held_bytes() == 0);
}

TEST_CASE("a reference whose work outgrows its operands stops within itself") {
  StopSignal stop;
  stop.cancel();
  const Current<const StopSignal> current(&stop);
  for (const DType dtype : {DType::kF64, DType::kI64}) {
    const std::vector operands(2, Tensor::allocate(dtype, {2, 2}));
    CHECK_THROWS_AS(evaluate_node({find_op("MatMul"), "", {}, {0}}, operands), Stopped);
  }
  const std::vector operands(3, Tensor::allocate(DType::kF64, {1, 1, 2, 2}));
  for (const auto& [op, inputs] : {std::pair("Conv", 2), {"Attention", 3}, {"Det", 1}})
    CHECK_THROWS_AS(evaluate_node({find_op(op), "", {}, {0}}, std::span(operands).first(inputs)), Stopped);
}

TEST_CASE("trimming gives back what the largest input took") {
  npu::Session session{npu::Model(kModels + "net.onnx")};
  const Images small(2);
  const Floats expected = small.through(session);
  const size_t needed = session.held_bytes();
  Images(200).through(session);
  CHECK(session.held_bytes() > 20 * needed);
  session.trim();
  CHECK(session.held_bytes() == 0);
  CHECK_THROWS_WITH(session.output(0), Contains("trimmed"));
  CHECK(small.through(session) == expected);
  CHECK(session.held_bytes() == needed);
}

TEST_CASE("trimming spares an output that is now an input") {
  const Floats x(1 << 18, 1);  // So large that freeing would unmap it.
  const int64_t trips = 1;
  const Floats row(4);
  npu::Session session{npu::Model(kModels + "stream.onnx")};
  set_floats(session, 0, {1, 4}, row);
  set_scalar(session, 1, NPURT_INT64, &trips);
  set_floats(session, 2, {1, 4}, row);
  set_floats(session, 3, {1 << 16, 4}, x);
  session.run();
  session.set_input(3, session.output(2));
  session.trim();
  session.run();
  Floats expected = x;
  expected.resize(x.size() + 8);
  CHECK(floats_of(session.output(2)) == expected);
}

TEST_CASE("a run leaves a converted output that is now an input whole, so that it can be repeated") {
  const Floats row{1, 2, 3, 4};
  const int64_t trips = 1;
  npu::Session session{npu::Model(kModels + "stream.onnx")};
  for (const int index : {0, 2, 3}) set_floats(session, index, {1, 4}, row);
  set_scalar(session, 1, NPURT_INT64, &trips);
  npurt_tensor blocked = NPURT_TENSOR_INIT;
  blocked.format = NPURT_FORMAT_FRACTAL_NZ;
  blocked.rank = NPURT_ANY_RANK;
  session.set_output(1, blocked);
  session.run();
  for (const float times : {3.F, 4.F, 5.F}) {
    session.set_input(2, session.output(1));
    for (int attempt = 0; attempt < 2; ++attempt) {
      if (times == 5) session.trim();
      session.run();
      CHECK(floats_of(session.output(1))[3] == 4 * times);
    }
  }
}

TEST_CASE("a limit of a new session's peak is enough, whatever ran before, and one byte less is not") {
  const npu::Model model(kModels + "stream.onnx");
  // A long loop takes much for its outputs, and a long past takes much elsewhere.
  const auto run = [](npu::Session& session, int64_t trips, int64_t past) {
    const Floats zeros(4 * past);
    const Floats row(4);
    for (const int index : {0, 2}) set_floats(session, index, {1, 4}, row);
    set_scalar(session, 1, NPURT_INT64, &trips);
    set_floats(session, 3, {past, 4}, zeros);
    session.run();
  };
  npu::Session unlimited(model);
  run(unlimited, 1, 10000);
  const size_t peak = unlimited.peak_bytes();

  npu::Session enough(model, npu::Options().set("memory_limit", std::to_string(peak)));
  run(enough, 1000, 1);
  run(enough, 1, 10000);
  CHECK(enough.peak_bytes() == peak);

  npu::Session tight(model, npu::Options().set("memory_limit", std::to_string(peak - 1)));
  CHECK_THROWS_WITH(run(tight, 1, 10000), Contains("its memory_limit is"));
  run(tight, 1000, 1);
}

}  // namespace
}  // namespace npurt
