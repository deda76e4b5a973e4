#include "importers/control_nodes.h"

#include <algorithm>

namespace npurt {
namespace {

// Drops from `assumed` what does not hold for `result`. Returns whether all of it held.
bool keep_common(CertainDims& assumed, const CertainDims& result) {
  if (!assumed) return true;
  if (!result || result->size() != assumed->size()) {
    assumed.reset();
    return false;
  }
  bool held = true;
  for (size_t axis = 0; axis < result->size(); ++axis) {
    int64_t& size = (*assumed)[axis].size;
    if (size < 0 || size == (*result)[axis].size) continue;
    size = -1;
    held = false;
  }
  return held;
}

}  // namespace

Values joined(Values first, std::span<const ValueId> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values add_if(Draft& outer, ValueId cond, const BranchResults& taken, const BranchResults& other) {
  Values captures = joined(taken.draft.captures(), other.draft.captures());
  std::ranges::sort(captures);
  captures.erase(std::unique(captures.begin(), captures.end()), captures.end());
  Attributes branches{{"then_branch", taken.draft.finish(taken.results, captures)},
                      {"else_branch", other.draft.finish(other.results, captures)}};
  return outer.builder().add_multi("If", joined({cond}, captures), std::move(branches),
                                   static_cast<int>(taken.results.size()));
}

Values add_loop(Draft& outer, ValueId trips, ValueId cond, const Values& initial, LoopBody lower) {
  std::vector<CertainDims> assumed;
  for (const ValueId value : initial) assumed.push_back(certain_dims(outer.graph().values[value]));
  while (true) {
    Draft draft(&outer);
    Values inputs{draft.add_iteration(), draft.builder().input({}, DType::kBool, std::vector<DeclaredDim>{})};
    for (size_t i = 0; i < initial.size(); ++i) {
      inputs.push_back(draft.builder().input({}, outer.graph().dtype(initial[i]), assumed[i]));
    }
    const Values results = lower(draft, inputs);
    bool held = true;
    for (size_t i = 0; i < initial.size(); ++i) {
      held &= keep_common(assumed[i], certain_dims(draft.graph().values[results[i + 1]]));
    }
    if (!held) continue;
    const Values captures = draft.captures();
    return outer.builder().add_multi(
        "Loop", joined(joined({trips, cond}, initial), captures),
        {{"body", draft.finish(results, captures)}, {"carried", std::ssize(initial)}},
        static_cast<int>(results.size()) - 1);
  }
}

}  // namespace npurt
