// What the fuzzers of safetensors and GGUF do with a model that has been imported.
#pragma once

#include "backends/cpu/pack_weights.h"
#include "fusion/rewrites/rewrite.h"
#include "fuzz/exercise.h"

namespace npurt::fuzz {

inline void run_imported(ImportedModel imported) {
  ModelFile file{rewrite(std::move(imported.graph))};
  pack_weights(file.graph);
  for (size_t left = imported.states; left > 0; --left)
    file.ties.push_back({file.graph.inputs.size() - left, file.graph.outputs.size() - left});
  plan_and_run(file);
}

}  // namespace npurt::fuzz
