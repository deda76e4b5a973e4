// Collects everything that stops an import, for one report.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"

namespace npurt {

struct Blocker {
  ErrorCode code;
  std::string group;   // "Resize (opset 13)", "inputs", ...
  std::string name;    // Of the node or tensor.
  std::string reason;  // The cause and the remedy; empty for a node that another kept from being tried.
};

// Thrown where the cause has been recorded already, such as at an input that a blocked node writes.
struct Blocked {};

// Gives whether `step` succeeded, and otherwise notes why not. Once the import `is_exhausted`, an error ends
// it.
bool attempt(std::vector<Blocker>& blockers, std::string_view group, std::string_view name,
             FunctionRef<void()> step, FunctionRef<bool()> is_exhausted);

// Lists them by group and then by reason.
[[noreturn]] void report_blockers(const std::vector<Blocker>& blockers);

}  // namespace npurt
