#include "guest/example_ops.h"
#include "guest/hosting.h"
#include "runtime/file/model_file.h"
#include "runtime/load.h"
#include "runtime/temporary_file.h"

namespace npurt {
namespace {

const std::string kOnnx = kModels + "custom.onnx";

Floats run(npu::Session& session, const Floats& x, bool twice) {
  set_floats(session, 0, {std::ssize(x) / 2, 2}, x);
  set_scalar(session, 1, NPURT_BOOL, &twice);
  session.run();
  return floats_of(session.output(0));
}

void check_results(const npu::Model& model) {
  npu::Session session(model);
  CHECK(run(session, {1, 2}, false) == Floats{1, 20, 1, 20, 1, 20});
  CHECK(run(session, {1, -2, 3, 4}, true) == Floats{2, 0, 6, 80, 2, 0, 6, 80, 2, 0, 6, 80});
  CHECK(run(session, {}, true).empty());
  CHECK(*static_cast<const int64_t*>(session.output(1).data) == 3);
}

// Double, with functions of the test's choosing.
struct Probe : npu::ShapedOp {
  void shape(npu::OpCall& call) const override { on_shape(call); }
  void compute(npu::OpCall& call) const override { on_compute(call); }

  npu::Model model(const std::string& path = kOnnx) const {
    npu::Options options;
    add_repeat(options);
    return npu::Model(path, options.add_op("com.example.Double", this));
  }

  std::function<void(npu::OpCall&)> on_shape = [](npu::OpCall& call) {
    const npurt_tensor x = call.input(0);
    call.describe_output(0, x.dtype, {x.sizes, x.sizes + x.rank});
  };
  std::function<void(npu::OpCall&)> on_compute = [](npu::OpCall& call) { Double().compute(call); };
};

TEST_CASE("custom ops run from ONNX, in subgraphs too, on each device") {
  for (const char* device : {"cpu", "reference"})
    check_results(npu::Model(kOnnx, options_with_example_ops().set("device", device)));
  const Probe probe;
  check_results(probe.model());
}

TEST_CASE("custom ops are converted by name, and are refused by name where they are not registered") {
  CHECK_THROWS_WITH(npu::Model{kOnnx}, Contains("com.example.Repeat (opset 3)"));
  const TemporaryFile file;
  write_model_file(open_model(ModelSource::of_file(kOnnx),
                              {{.custom_ops = {{"com.example.Repeat"}, {"com.example.Double"}}}})
                       .file.graph,
                   file.path());
  for (const std::string& path : {file.path(), std::string("tests/runtime/golden/custom_1/model.fb")}) {
    check_results(npu::Model(path, options_with_example_ops()));
    CHECK(code_of([&] { npu::Model{path}; }) == NPURT_UNSUPPORTED);
    CHECK_THROWS_WITH(npu::Model{path}, Contains("not registered: com.example.Double, com.example.Repeat;"));
  }
}

TEST_CASE_FIXTURE(Probe, "a shape function may not contradict the converted model") {
  on_shape = [](npu::OpCall& call) { call.describe_output(0, NPURT_FLOAT32, {3, 5}); };
  npu::Session session(model("tests/runtime/golden/custom_1/model.fb"));
  CHECK_THROWS_WITH(run(session, {1, 2}, true),
                    Contains("output 0 is float32 [3,5], but the model has it as"));
}

TEST_CASE_FIXTURE(Probe, "an op's failure names its node and leaves the session usable") {
  npu::Session session(model());
  const auto good_shape = std::exchange(on_shape, [](npu::OpCall&) {});
  CHECK_THROWS_WITH(run(session, {1, 2}, true), Contains("did not describe output 0"));
  on_shape = [](npu::OpCall& call) { call.describe_output(0, NPURT_FLOAT32, {-1}); };
  CHECK(code_of([&] { run(session, {1, 2}, true); }) == NPURT_INVALID_ARGUMENT);
  on_shape = good_shape;
  const auto good =
      std::exchange(on_compute, [](npu::OpCall&) { throw npu::Error(NPURT_IO_ERROR, "no table"); });
  CHECK_THROWS_WITH(run(session, {1, 2}, true), "node 'a' (com.example.Double): no table");
  CHECK(code_of([&] { run(session, {1, 2}, true); }) == NPURT_IO_ERROR);
  on_compute = good;
  CHECK(run(session, {1, 2}, true) == Floats{2, 40, 2, 40, 2, 40});
}

TEST_CASE_FIXTURE(Probe, "a call tells what the node has, and refuses what it lacks") {
  npu::Session session(model());
  int calls = 0;
  on_compute = [&](npu::OpCall& call) {
    ++calls;
    CHECK(std::string(call.get()->node) == "a");
    CHECK(call.get()->version == 3);
    CHECK(call.get()->input_count == 1);
    CHECK(call.input(1).rank == NPURT_ANY_RANK);
    CHECK(call.attribute("times").rank == NPURT_ANY_RANK);
    CHECK_THROWS_WITH(call.output(1), Contains("no output 1"));
    CHECK_THROWS_WITH(call.describe_output(0, NPURT_FLOAT32, {}), Contains("only a shape function"));
  };
  for (const bool twice : {true, false, true}) run(session, {1, 2}, twice);
  CHECK(calls == 2);
}

TEST_CASE_FIXTURE(Probe, "an op's own calls are not charged to the session that runs it") {
  npu::Session plain(model());
  run(plain, {1, 2}, true);
  npu::Session session(model(), npu::Options().set("memory_limit", std::to_string(plain.peak_bytes())));
  on_compute = [](npu::OpCall& call) {
    Images(1).through(npu::Model(kModels + "net.onnx"));
    Double().compute(call);
  };
  CHECK(run(session, {1, 2}, true) == Floats{2, 40, 2, 40, 2, 40});
}

TEST_CASE_FIXTURE(Probe, "a shaped op that is held as a plain one keeps its shape function") {
  on_shape = [](npu::OpCall&) { throw std::runtime_error("asked"); };
  const npu::CustomOp* plain = this;
  const auto load_and_run = [&] {
    Images(1).through(npu::Model(kModels + "net.onnx", npu::Options().add_op("ai.onnx.Softmax", plain)));
  };
  CHECK_THROWS_WITH(load_and_run(), Contains("asked"));
}

TEST_CASE_FIXTURE(Probe, "a cancel during the last kernel fails the run") {
  npu::Session session(npu::Model(kModels + "net.onnx", npu::Options().add_op("ai.onnx.Softmax", this)));
  on_compute = [&](npu::OpCall&) { session.cancel(); };
  CHECK(code_of([&] { Images(1).through(session); }) == NPURT_CANCELLED);
}

TEST_CASE("a registered op takes the place of npurt's own") {
  const Double twice;
  npu::Options options;
  const npu::Model replaced(kModels + "net.onnx", options.add_op("ai.onnx.Softmax", &twice));
  const Images images(1);
  const Floats doubled = images.through(replaced);
  const Floats softmax = images.through(npu::Model(kModels + "net.onnx"));
  for (int i = 1; i < 10; ++i)
    CHECK(std::log(softmax[i] / softmax[0]) == doctest::Approx((doubled[i] - doubled[0]) / 2));
}

TEST_CASE("an op needs a domain, a compute function and a name of its own") {
  const Double op;
  npu::Options options = options_with_example_ops();
  CHECK_THROWS_WITH(options.add_op("Double", &op), Contains("give its domain"));
  CHECK_THROWS_WITH(options.add_op("com.example.Double", &op), Contains("already"));
  CHECK_THROWS_WITH(options.add_op("a.B", static_cast<const Double*>(nullptr)), Contains("compute` is NULL"));
}

}  // namespace
}  // namespace npurt
