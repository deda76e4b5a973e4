#include "apps/run/compare.h"

#include <fmt/core.h>

#include "apps/run/difference.h"
#include "apps/run/dump.h"
#include "graph/op_def.h"
#include "runtime/state/saved_state.h"

namespace npurt {
namespace {

// The computed tensors that both graphs have, in the order of the subject's nodes.
struct Watched {
  Watched(const Graph& subject, const Graph& oracle) {
    const auto own = values_by_name(subject);
    const auto other = values_by_name(oracle);
    std::vector<ValueId> twins(subject.values.size(), kNoValue);
    for (const auto& [name, value] : own) twins[value] = other.contains(name) ? other.at(name) : kNoValue;
    for (size_t i = 0; i < subject.outputs.size(); ++i)
      twins[subject.outputs[i].value] = oracle.outputs[i].value;
    for (const Node& node : subject.nodes) {
      for (const ValueId output : node.outputs) {
        if (twins[output] == kNoValue) continue;
        nodes.push_back(&node);
        in_subject.push_back(output);
        in_oracle.push_back(twins[output]);
      }
    }
  }

  std::vector<const Node*> nodes;
  std::vector<ValueId> in_subject;
  std::vector<ValueId> in_oracle;
};

std::unique_ptr<Session> repeat(const ComparedRun& run, Graph graph, const ModelOptions& options,
                                std::span<const ValueId> further_outputs) {
  add_outputs(graph, further_outputs);
  auto session = std::make_unique<Session>(
      std::make_shared<const Model>(std::move(graph), options, run.session.model().ties()), run.threads);
  session->set_seed(run.seed);
  if (!run.state.empty()) restore_state(*session, run.state);
  session->run(run.inputs);
  return session;
}

// Among the model's own outputs.
std::vector<std::string> list_mismatches(const ComparedRun& run, const Session& session,
                                         const Session& reference) {
  std::vector<std::string> lines;
  const std::vector<Port>& ports = run.session.model().outputs();
  for (size_t index = 0; index < ports.size(); ++index) {
    const std::string text = difference(session.output(index), reference.output(index), run.tolerance);
    if (!text.empty()) lines.push_back(fmt::format("output {} '{}': {}", index, ports[index].name, text));
  }
  return lines;
}

std::optional<Divergence> find_divergence(const ComparedRun& run, const Graph& oracle) {
  const Graph& subject = run.session.model().source_graph();
  const size_t own = run.session.model().outputs().size();
  const Watched watched(subject, oracle);
  const std::unique_ptr<Session> reference = repeat(run, oracle, {.device = "reference"}, watched.in_oracle);
  ModelOptions quiet = run.options;
  quiet.log = {};
  const size_t count = watched.nodes.size();
  const auto watching_from = [&](size_t first) {
    return repeat(run, subject, quiet, std::span(watched.in_subject).subspan(first));
  };
  const auto blame = [&](size_t index, const std::string& what) {
    const Node& node = *watched.nodes[index];
    const std::string& tensor = subject.values[watched.in_subject[index]].name;
    return Divergence{node.name, std::string(node.op->name), tensor,
                      fmt::format("{}, which gives '{}': {}", node_label(node), tensor, what)};
  };

  if (count == 0) return std::nullopt;
  std::unique_ptr<Session> session = watching_from(0);
  for (size_t index = 0; index < count; ++index) {
    const std::string text =
        difference(session->output(own + index), reference->output(own + index), run.tolerance);
    if (!text.empty()) return blame(index, text);
  }
  // Watching has undone the fusion or the narrow storage that is to blame. So this finds the first tensor
  // that cannot be left unwatched.
  size_t harmless = 0;
  for (size_t harmful = count; harmless + 1 < harmful;) {
    const size_t unwatched = (harmless + harmful) / 2;
    session = watching_from(unwatched);
    (list_mismatches(run, *session, *reference).empty() ? harmless : harmful) = unwatched;
  }
  return blame(harmless, "it agrees as an output, so the way that it is fused or stored is to blame");
}

}  // namespace

Comparison compare_with_reference(const ComparedRun& run, const Graph& oracle) {
  Comparison comparison{list_mismatches(run, run.session, *repeat(run, oracle, {.device = "reference"}, {}))};
  if (!comparison.mismatches.empty()) comparison.first = find_divergence(run, oracle);
  return comparison;
}

}  // namespace npurt
