// Loads a task's model for a command or for Python, which unlike the library can convert it on the way.
#pragma once

#include <functional>
#include <string>

#include "runtime/include/npurt.hpp"

namespace npurt {

// `weights` is as npu-convert's flag; empty leaves them as they are stored. `on_stage` is told what a
// conversion is doing, and may be empty.
npu::detail::Owned<npurt_model> load_task_model(const std::string& path, const std::string& weights,
                                                const npurt_options* options,
                                                const std::function<void(const std::string&)>& on_stage = {});

}  // namespace npurt
