// NPURT_FIRST_SEED and NPURT_GRAPHS choose the graphs.
#include "runtime/random_graph.h"

#include <doctest/doctest.h>

#include <cstdlib>
#include <set>

#include "backends/cpu/pack_weights.h"
#include "fusion/rewrites/rewrite.h"
#include "graph/op_def.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

using Kind = RandomGraph::Kind;

uint64_t setting(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

struct Trial {
  const char* name;
  ModelOptions options;
  int threads = 2;
  int64_t kernels = -1;  // How many a run must take, if that is checked.
};

// What went wrong, with the graph at the sizes of that run; empty where all is well.
std::string run_trial(const TracedGraph& traced, Session& oracle, const Trial& trial) {
  const Graph& graph = traced.graph();
  int run = 0;
  const auto report = [&](const std::string& problem) {
    return fmt::format("{}, run {}: {}\n{}", trial.name, run, problem, listing(traced, run));
  };
  try {
    Graph converted = rewrite(graph);
    pack_weights(converted);
    Session session(std::make_shared<const Model>(std::move(converted), trial.options), trial.threads);
    // The first sizes come again at the end, to meet whatever the session kept of them.
    for (int step = 0; step < traced.runs() + (traced.runs() > 1 ? 1 : 0); ++step) {
      run = step % traced.runs();
      std::vector<Tensor> inputs;
      for (const Port& port : graph.inputs) inputs.push_back(traced.sample(port.value, run));
      oracle.run(inputs);
      session.run(inputs);
      for (size_t i = 0; i < graph.outputs.size(); ++i) {
        const std::string problem =
            mismatch(session.output(i), oracle.output(i), traced.accuracy(graph.outputs[i].value));
        if (!problem.empty()) return report(graph.outputs[i].name + " " + problem);
      }
      if (trial.kernels >= 0 && session.kernel_count() != trial.kernels) {
        return report(fmt::format("{} kernels ran", session.kernel_count()));
      }
    }
  } catch (const Error& error) {
    return report(error.what());
  }
  return {};
}

// A seed's later trials are skipped once one fails.
void run_trials(Kind kind, uint64_t default_count, std::initializer_list<Trial> trials) {
  const uint64_t first = setting("NPURT_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("NPURT_GRAPHS", default_count); ++seed) {
    INFO("NPURT_FIRST_SEED=", seed, " NPURT_GRAPHS=1");
    const RandomGraph random(seed, kind);
    Session oracle(std::make_shared<const Model>(random.traced().graph(), ModelOptions{"reference", false}),
                   1);
    std::string problem;
    for (const Trial& trial : trials) {
      if (problem.empty()) problem = run_trial(random.traced(), oracle, trial);
    }
    CHECK_MESSAGE(problem.empty(), problem);
  }
}

TEST_CASE("random graphs give the results of the unrewritten graph on the reference") {
  run_trials(Kind::kAny, 300,
             {{"rewritten, on the reference", {"reference", false}, 1},
              {"on the cpu, unfused", {"cpu", false}},
              {"on the cpu, fused", {"cpu", true}}});
}

TEST_CASE("random graphs give those results on a device") {
  run_trials(
      Kind::kAny, 150,
      {{"on the device, unfused", {tested_device(), false}}, {"on the device, fused", {tested_device()}}});
}

TEST_CASE("random chains are one kernel") {
  run_trials(Kind::kChain, 100, {{.name = "on the cpu, fused", .kernels = 1}});
}

TEST_CASE("random graphs reach every op and dtype") {
  std::set<std::string_view> missing = {"Add",
                                        "Sub",
                                        "Mul",
                                        "Div",
                                        "Pow",
                                        "Max",
                                        "Min",
                                        "Neg",
                                        "Abs",
                                        "Sqrt",
                                        "Reciprocal",
                                        "Exp",
                                        "Log",
                                        "Round",
                                        "Floor",
                                        "Ceil",
                                        "Trunc",
                                        "Sigmoid",
                                        "Tanh",
                                        "Erf",
                                        "Gelu",
                                        "GeluTanh",
                                        "Silu",
                                        "Sin",
                                        "Cos",
                                        "Less",
                                        "LessOrEqual",
                                        "Greater",
                                        "GreaterOrEqual",
                                        "Equal",
                                        "And",
                                        "Or",
                                        "Xor",
                                        "Not",
                                        "IsNaN",
                                        "IsFinite",
                                        "Where",
                                        "Cast",
                                        "ReduceSum",
                                        "ReduceMean",
                                        "ReduceMax",
                                        "ReduceMin",
                                        "ReduceProd",
                                        "Softmax",
                                        "LayerNorm",
                                        "RmsNorm",
                                        "Reshape",
                                        "Transpose",
                                        "Slice",
                                        "Expand",
                                        "Concat",
                                        "Gather",
                                        "Pad",
                                        "MatMul",
                                        "Conv",
                                        "ConvTranspose",
                                        "MaxPool",
                                        "AveragePool",
                                        "Resize",
                                        "Attention"};
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16, DType::kI32, DType::kBool, DType::kI64,
                            DType::kI8, DType::kU8}) {
    missing.insert(dtype_name(dtype));
  }
  for (uint64_t seed = 0; seed < 1000 && !missing.empty(); ++seed) {
    const RandomGraph random(seed, Kind::kAny);
    for (const Node& node : random.traced().graph().nodes) {
      missing.erase(node.op->name);
      missing.erase(dtype_name(random.traced().graph().dtype(node.outputs[0])));
    }
  }
  for (const std::string_view name : missing) FAIL_CHECK("no graph has ", name);
  CHECK(missing.empty());
}

}  // namespace
}  // namespace npurt
