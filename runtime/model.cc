#include "runtime/model.h"

#include "runtime/program.h"

namespace npurt {

// Both devices run every op themselves, so `strict` has nothing to refuse.
Model::Model(Graph graph, const ModelOptions& options) {
  auto program =
      std::make_unique<Program>(std::move(graph), make_backend(options.device), PlanOptions{options.fusion});
  program->plan_ahead();
  program_ = std::move(program);
}

Model::~Model() = default;

const Graph& Model::graph() const { return program_->graph(); }

}  // namespace npurt
