#include "runtime/model.h"

#include "backends/make_backend.h"
#include "runtime/program.h"

namespace npurt {

Model::Model(Graph graph, const ModelOptions& options) {
  auto program = std::make_unique<Program>(
      std::move(graph), make_backend(options.device, options.precision, options.strict, options.log),
      PlanOptions{options.fusion});
  program->plan_ahead();
  program_ = std::move(program);
}

Model::~Model() = default;

const Graph& Model::graph() const { return program_->graph(); }

}  // namespace npurt
