// What stands behind the C API's options and models.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/host_loop.h"
#include "runtime/include/npurt.h"
#include "runtime/model.h"
#include "runtime/report/step_report.h"

// Each is empty until it is set.
struct npurt_options {
  std::optional<std::string> device;
  std::optional<bool> fusion;
  std::optional<bool> strict;
  std::optional<bool> verify;
  std::optional<int> threads;
  std::optional<std::string> state;
  std::optional<int> cache_capacity;
  std::optional<npurt::Precision> precision;
  npurt::Log log;
  std::optional<int64_t> memory_limit;
  std::vector<npurt::CustomOp> custom_ops;
  std::optional<uint64_t> seed;
  std::optional<std::vector<std::string>> fed;
  std::optional<std::string> cache_type;
  std::optional<npurt::HostParallel> parallel;
};

struct npurt_model {
  // The arrays that an npurt_port points to.
  struct PortArrays {
    std::vector<int64_t> sizes;
    std::vector<const char*> size_names;
  };

  std::shared_ptr<const npurt::Model> model;
  npurt_options options;  // All set, but for the seed.
  std::vector<PortArrays> inputs;
  std::vector<PortArrays> outputs;
  std::vector<PortArrays> states;
  std::vector<const npurt::Metadata::value_type*> metadata;
  mutable std::once_flag placements_made;
  mutable std::vector<npurt::Placement> placements;
};

namespace npurt {

// A handle of the model that `make` gives, such as one built in memory. `options` may be null.
using ModelMaker = FunctionRef<std::shared_ptr<const Model>(const ModelOptions&)>;
std::unique_ptr<npurt_model> make_model_handle(const npurt_options* options, ModelMaker make);

}  // namespace npurt
