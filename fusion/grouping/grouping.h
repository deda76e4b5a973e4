// Groups nodes into kernels: each joins its producers' groups wherever the result is a kernel and makes no
// cycle.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/planning.h"

namespace npurt {

struct Group {
  std::vector<int> nodes;  // Ascending, without views. Empty for a number that is not in use.
  int main = -1;           // The node that is not bytecode, if there is one.
  Stage stage = Stage::kRun;
  std::optional<dvm::Program> program;
  std::vector<int> successors;  // Groups; some may repeat.
  std::string reason;           // Why it did not join a producer.
};

std::vector<Group> group_nodes(const Planning& planning);

}  // namespace npurt
