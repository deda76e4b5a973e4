// What stands behind the C API's options and models.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/include/npurt.h"
#include "runtime/model.h"

struct npurt_options {
  npurt::ModelOptions model;
  bool verify = false;
  std::optional<int> threads;
};

struct npurt_model {
  // The arrays that an npurt_port points to.
  struct PortArrays {
    std::vector<int64_t> sizes;
    std::vector<const char*> size_names;
  };

  std::shared_ptr<const npurt::Model> model;
  npurt_options options;
  std::vector<PortArrays> inputs;
  std::vector<PortArrays> outputs;
};
