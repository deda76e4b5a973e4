// The flags that choose where and how a model runs.
#pragma once

#include <string>

#include "apps/common/command_line.h"
#include "runtime/model.h"

namespace npurt {

struct DeviceFlags {
  std::string device = "cpu";
  std::string precision = "f32";
  bool strict = false;
  bool no_fusion = false;

  void add_to(CommandLine& command);
  // Within CommandLine::run. Warnings go to the standard error.
  ModelOptions options() const;
};

}  // namespace npurt
