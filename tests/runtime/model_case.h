// A small graph under construction, and the check that the CPU gives the reference device's results on it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "fusion/rewrite_case.h"
#include "runtime/session.h"
#include "runtime/traced_graph.h"

namespace npurt {

struct NamedSession {
  std::string name;
  std::unique_ptr<Session> session;
};

class ModelCase : public RewriteCase {
 public:
  void set_outputs(const std::vector<ValueId>& outputs);
  // Random weights under which a sum of `terms` products stays near its inputs' size.
  ValueId scaled_weights(const Shape& sizes, int64_t terms);
  // Puts a NaN and an infinity of each sign into an input, far apart.
  void poison(ValueId input);

  // Rewritten and packed, as at conversion.
  std::shared_ptr<const Model> model(const ModelOptions& options = {}) const;
  // The steps of that model which each run executes.
  std::vector<KernelReport> kernels() const;

  // Runs `session`, and compares with the unrewritten graph on the reference device.
  void check_run(Session& session, std::span<const Tensor> tensors) const;
  // For each instruction set, on one thread and on two. Where NPURT_TEST_DEVICE is set, on that device
  // instead.
  std::vector<NamedSession> sessions_on_every_isa() const;
  // Runs each of those on `inputs`, and compares likewise.
  void check_on_every_isa(Accuracy accuracy = Accuracy::kClose) const;
  // Sets the outputs, checks them on every instruction set, and checks that no step runs by reference.
  void check_tuned(const std::vector<ValueId>& outputs, Accuracy accuracy = Accuracy::kClose);
  std::vector<Tensor> expected(std::span<const Tensor> tensors) const;
};

// NPURT_TEST_DEVICE, or else the one that the host plays.
std::string tested_device();
// From -1 to 1.
Tensor random_floats(const Shape& sizes);
// Copies, which outlast the session's next run.
std::vector<Tensor> outputs_of(const Session& session);

}  // namespace npurt
