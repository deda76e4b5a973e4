// Settings of generation that would change the results, and that npurt does not implement.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "tasks/text/json.h"

namespace npurt::tasks {

// Null, false and an empty list turn any off.
struct MissingSetting {
  const char* name;
  std::optional<double> off;  // The number that does too.
};

[[noreturn]] void refuse_setting(std::string_view file, std::string_view name);

// Refuses the first that is on, of those that no task has and of the task's `own`. Like transformers, it
// passes over keys that it does not know.
void refuse_missing_settings(text::Json settings, std::string_view file,
                             std::initializer_list<MissingSetting> own);

}  // namespace npurt::tasks
