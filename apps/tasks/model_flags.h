// The flags with which a task's command names its model and says how it runs.
#pragma once

#include <memory>
#include <string>

#include "apps/common/command_line.h"
#include "apps/common/device_flags.h"
#include "apps/tasks/task_model.h"

namespace npurt {

struct ModelFlags {
  std::string path;
  std::string weights;     // Empty leaves them as they are stored.
  std::string cache_type;  // Its flag is the command's to add.
  int threads = 0;
  bool skips_verifying = false;
  DeviceFlags device;

  // MODEL, --weights, --threads, --no-verify and the device's flags.
  void add_to(CommandLine& command);

  // These are for use within CommandLine::run. The model's sessions take their threads from these options.
  npu::Options options() const;
  // With --weights it converts the model in memory, and tells its progress.
  npu::detail::Owned<npurt_model> load(const std::string& file, const npurt_options* options) const;
  std::shared_ptr<npurt_model> load() const { return load(path, options().get()); }
};

}  // namespace npurt
