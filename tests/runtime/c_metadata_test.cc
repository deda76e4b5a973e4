// The C API on metadata, ports by name and optional inputs.
#include <doctest/doctest.h>

#include <cstring>

#include "graph/builder.h"
#include "runtime/file/model_file.h"
#include "runtime/include/npurt.hpp"
#include "temporary_file.h"

namespace npurt {
namespace {

using namespace std::string_literals;

// y = x * gain, where gain is [2, 3] unless it is given.
struct GainModel : TemporaryFile {
  GainModel() {
    Graph graph;
    ShapeEnv env(ShapeEnv::Mode::kProve);
    GraphBuilder builder(graph, env);
    const ValueId x = builder.input("x", DType::kF32, {{{2}}});
    const ValueId gain = builder.input("gain", DType::kF32, {{{-1, "n"}}});
    builder.output("same", x);
    builder.output("y", builder.add("Mul", {x, gain}));
    const Tensor defaults[] = {Tensor::of(DType::kF32, {2}, std::vector<float>{2, 3})};
    write_model_file(graph, path(), {}, {{"b\0c"s, "\xff\0\n"s}, {"author", "Zoë"}, {"", ""}}, defaults);
  }
};

TEST_CASE("metadata keeps every byte") {
  const GainModel file;
  const npu::Model model(file.path());
  CHECK(model.metadata() ==
        std::map<std::string, std::string>{{"", ""}, {"author", "Zoë"}, {"b\0c"s, "\xff\0\n"s}});

  npurt_metadata entry = NPURT_METADATA_INIT;
  npu::check(npurt_model_find_metadata(model.get(), "author", &entry));
  CHECK(std::strcmp(entry.text, "Zoë") == 0);
  CHECK(entry.text_size == 4);
  npu::check(npurt_model_find_metadata(model.get(), "b", &entry));
  CHECK(entry.text == nullptr);
  CHECK_THROWS_WITH(npu::check(npurt_model_metadata(model.get(), 3, &entry)),
                    doctest::Contains("the model has 3"));
  CHECK_THROWS_WITH(npu::check(npurt_model_find_metadata(model.get(), nullptr, &entry)), "`key` is NULL");
}

TEST_CASE("ports are found by name") {
  const GainModel file;
  const npu::Model model(file.path());
  CHECK(model.find_input("x") == 0);
  CHECK(model.find_input("gain") == 1);
  CHECK(model.find_output("y") == 1);
  CHECK_THROWS_WITH(model.find_input("y"), "the model has no input 'y'; its inputs are ['x', 'gain']");
  CHECK_THROWS_WITH(model.find_state("x"), doctest::Contains("no state 'x'"));

  const npu::Model tied(file.path(), npu::Options().set("state", "x=same"));
  CHECK(tied.find_state("x") == 0);
  CHECK(tied.find_input("gain") == 0);
  CHECK(tied.find_output("y") == 0);
}

TEST_CASE("an optional input has its default value until it is set, and after it is reset") {
  const GainModel file;
  const npu::Model model(file.path());
  CHECK(model.inputs().size() == 1);
  REQUIRE(model.optional_inputs().size() == 1);
  CHECK(model.optional_inputs()[0].name == "gain"s);

  npu::Session session(model);
  const auto run = [&] {
    session.run();
    const auto* y = static_cast<const float*>(session.output(1).data);
    return std::vector<float>(y, y + 2);
  };
  const float x[] = {1, 10};
  const float gain = 5;
  const Shape two{2};
  const Shape one{1};
  CHECK_THROWS_WITH(session.run(), doctest::Contains("input 'x': it is not set"));
  CHECK_THROWS_WITH(session.reset_input(0), "`tensor` is NULL");
  session.set_input(0, npu::tensor(NPURT_FLOAT32, two, x, sizeof x));
  CHECK(run() == std::vector<float>{2, 30});
  session.set_input(1, npu::tensor(NPURT_FLOAT32, one, &gain, sizeof gain));
  CHECK(run() == std::vector<float>{5, 50});
  session.reset_input(1);
  CHECK(run() == std::vector<float>{2, 30});

  CHECK_THROWS_WITH(npu::Model(file.path(), npu::Options().set("state", "gain=y")),
                    doctest::Contains("'gain' has a default value"));
  CHECK_THROWS_WITH(npu::Model(file.path(), npu::Options().set("feed", "gain,x")),
                    doctest::Contains("no input 'x' with a default value"));
}

}  // namespace
}  // namespace npurt
