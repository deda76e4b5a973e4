#include "runtime/model.h"

#include <algorithm>

#include "backends/make_backend.h"
#include "base/os/process.h"
#include "runtime/file/file_watch.h"
#include "runtime/file/optional_inputs.h"
#include "runtime/plans/planner.h"
#include "runtime/state/fingerprint.h"

namespace npurt {

Model::Model(ModelFile file, const ModelOptions& options)
    : watch_(std::move(file.watch)),
      unverified_(std::move(file.unverified)),
      metadata_(std::move(file.metadata)),
      optional_(std::move(file.optional)),
      process_(process_id()) {
  Graph& graph = file.graph;
  std::vector<Tie>& ties = file.ties;
  if (!options.state.empty()) ties = parse_ties(graph, options.state);
  if (!ties.empty()) {
    const Graph& stored = file.stored_graph ? *file.stored_graph : graph;
    const std::vector<Tensor>& defaults = optional_.defaults;
    refuse_optional_states(graph, ties, defaults.size());
    fingerprint_ = defaults.empty()
                       ? std::make_unique<Fingerprint>(stored)
                       : std::make_unique<Fingerprint>(with_defaults_as_constants(stored, defaults));
  }
  ties_ = ties;
  if (!ties.empty() || !options.custom_ops.empty()) source_ = std::make_unique<const Graph>(graph);
  states_ = separate_state(graph, ties);
  inputs_.assign(graph.inputs.begin() + std::ssize(ties), graph.inputs.end());
  outputs_.assign(graph.outputs.begin() + std::ssize(ties), graph.outputs.end());
  std::vector<int> cache_axes;
  for (const StatePort& state : states_) cache_axes.push_back(state.cache_axis);

  custom_.bind(graph, options.custom_ops);
  auto planner = std::make_unique<Planner>(
      std::move(graph), make_backend(options.device, options.precision, options.strict, options.log),
      PlanOptions{options.fusion}, cache_axes);
  planner->plan_ahead();
  planner_ = std::move(planner);
}

Model::~Model() = default;

const Graph& Model::graph() const { return planner_->graph(); }

void Model::refuse_folded_input(std::string_view name) const {
  if (std::ranges::count(optional_.folded, name, &Port::name) == 0) return;
  fail(ErrorCode::kInvalidArgument,
       "the input '{}' was folded into the model as a weight; to give it a value, name it in the option "
       "'feed'",
       name);
}

bool Model::is_stranded() const { return planner_->device() != nullptr && process_ != process_id(); }

void Model::check_file() const {
  if (watch_) watch_->check();
}

uint64_t Model::fingerprint() const {
  if (!fingerprint_) return 0;
  check_file();
  return fingerprint_->value();
}

}  // namespace npurt
