// Makes tensors inside a model outputs, by the names that the source model gave them.
#pragma once

#include <span>
#include <string>
#include <unordered_map>

#include "apps/common/verify_flags.h"
#include "runtime/file/model_file.h"

namespace npurt {

// Each name that stands for exactly one value.
std::unordered_map<std::string, ValueId> values_by_name(const Graph& graph);

// Appends an output for each value, so that it is neither rewritten away nor left inside a kernel.
void add_outputs(Graph& graph, std::span<const ValueId> values);

// Opens a model with further outputs for `names`. One that no tensor
// has is a shell pattern for computed tensors; if that matches nothing either, the error says why. `fed` is
// as in ImportOptions.
struct DumpedModel {
  ModelFile file;
  size_t dumps = 0;  // How many outputs were added.
};
DumpedModel open_with_dumps(const std::string& path, const std::vector<std::string>& names, bool rewrite,
                            const VerifyFlags& verify, int threads, const std::vector<std::string>& fed);

}  // namespace npurt
