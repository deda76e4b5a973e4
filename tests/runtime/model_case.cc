#include "runtime/model_case.h"

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>

#include "backends/cpu/pack_weights.h"
#include "base/error.h"
#include "base/isa.h"
#include "fusion/rewrites/rewrite.h"
#include "runtime/forced_isa.h"

namespace npurt {
namespace {

void check_outputs(const Session& session, const std::vector<Tensor>& expected, Accuracy accuracy) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string problem = mismatch(session.output(i), expected[i], accuracy);
    CHECK_MESSAGE(problem.empty(), "output ", i, " ", problem);
  }
}

std::vector<Tensor> with_floats_all_nan(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (!is_float(tensor.dtype)) continue;
    tensor = Tensor::allocate(tensor.dtype, tensor.shape);
    std::memset(tensor.data, 0xff, tensor.bytes().size());
  }
  return tensors;
}

}  // namespace

void ModelCase::set_outputs(const std::vector<ValueId>& outputs) {
  for (const ValueId output : outputs) builder.output(fmt::format("output{}", graph.outputs.size()), output);
}

ValueId ModelCase::scaled_weights(const Shape& sizes, int64_t terms) {
  return op("Mul", {weights(sizes), number(std::sqrt(3.0 / static_cast<double>(terms)))});
}

void ModelCase::poison(ValueId input) {
  const int64_t count = product(graph.dims(input)).constant();
  poke(input, 0, kInfinity);
  poke(input, count * 3 / 7, kNaN);
  poke(input, count - 1, -kInfinity);
}

std::shared_ptr<const Model> ModelCase::model(const ModelOptions& options) const {
  Graph converted = rewrite(graph);
  pack_weights(converted);
  return std::make_shared<const Model>(std::move(converted), options);
}

std::vector<KernelReport> ModelCase::kernels() const {
  PlanReport plan = report_plan(*model());
  REQUIRE_MESSAGE(plan.deferred.empty(), plan.deferred);
  std::erase_if(plan.kernels, [](const KernelReport& kernel) { return kernel.at_bind; });
  return plan.kernels;
}

std::vector<Tensor> ModelCase::expected(std::span<const Tensor> tensors) const {
  Session oracle(std::make_shared<const Model>(graph, ModelOptions{"reference", false}), 1);
  oracle.run(tensors);
  return outputs_of(oracle);
}

void ModelCase::check_run(Session& session, std::span<const Tensor> tensors) const {
  const std::vector<Tensor> wanted = expected(tensors);
  session.run(tensors);
  check_outputs(session, wanted, Accuracy::kClose);
}

std::vector<NamedSession> ModelCase::sessions_on_every_isa() const {
  std::vector<NamedSession> sessions;
  if (const char* device = std::getenv("NPURT_TEST_DEVICE")) {
    sessions.push_back({device, std::make_unique<Session>(model({device}), 2)});
    return sessions;
  }
  for (const Isa isa : supported_isas()) {
    const ForcedIsa forced(isa);
    const std::shared_ptr<const Model> loaded = model();
    for (const int threads : {1, 2}) {
      sessions.push_back({fmt::format("{} with {} threads", isa_name(isa), threads),
                          std::make_unique<Session>(loaded, threads)});
    }
  }
  return sessions;
}

void ModelCase::check_on_every_isa(Accuracy accuracy) const {
  const std::vector<Tensor> wanted = expected(inputs);
  const std::vector<Tensor> spoilers = with_floats_all_nan(inputs);
  for (NamedSession& named : sessions_on_every_isa()) {
    INFO("on ", named.name);
    const std::unique_ptr<Session> session = std::move(named.session);
    // Leaves NaN in the session's memory, which exposes a kernel that reads what it has not written.
    session->run(spoilers);
    session->run(inputs);
    check_outputs(*session, wanted, accuracy);
  }
}

void ModelCase::check_tuned(const std::vector<ValueId>& outputs, Accuracy accuracy) {
  set_outputs(outputs);
  for (const KernelReport& kernel : kernels()) CHECK_MESSAGE(!kernel.is_reference, kernel.reason);
  check_on_every_isa(accuracy);
}

std::string tested_device() {
  const char* device = std::getenv("NPURT_TEST_DEVICE");
  return device != nullptr ? device : "test";
}

Tensor random_floats(const Shape& sizes) {
  RewriteCase source;
  source.input(sizes);
  return source.inputs[0];
}

std::vector<Tensor> outputs_of(const Session& session) {
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < session.model().outputs().size(); ++i) {
    const Tensor& output = session.output(i);
    outputs.push_back(Tensor::copy_of(output.dtype, output.shape, output.bytes()));
  }
  return outputs;
}

}  // namespace npurt
