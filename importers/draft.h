// A graph or subgraph under construction. A subgraph's draft turns what it uses of the enclosing one into
// inputs of its own, which are called captures.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "graph/builder.h"
#include "importers/float16_limits.h"

namespace npurt {

// A value's fixed sizes, and -1 for the others; empty where its rank is open.
using CertainDims = std::optional<std::vector<DeclaredDim>>;
CertainDims certain_dims(const Value& value);

class Draft {
 public:
  // With `hides_sizes`, captures declare only their ranks, in this draft and in those inside it.
  explicit Draft(Draft* outer = nullptr, bool hides_sizes = false)
      : outer_(outer), hides_sizes_(hides_sizes || (outer != nullptr && outer->hides_sizes_)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  Graph& graph() { return graph_; }
  GraphBuilder& builder() { return builder_; }
  bool hides_sizes() const { return hides_sizes_; }

  // What stands here for a value of `owner`, which is this draft or an enclosing one. A subgraph's own
  // inputs must be added before the first such call.
  ValueId bring(const Draft& owner, ValueId value);
  // As values of the enclosing draft.
  const std::vector<ValueId>& captures() const { return captures_; }

  // Adds a loop body's first input.
  ValueId add_iteration();
  // An int64 that tells the iterations of the enclosing loops apart; kNoValue outside any loop.
  ValueId iteration_key();

  // Ends a subgraph. Its inputs are its own and then `captures`, which hold at least captures().
  std::shared_ptr<const Graph> finish(std::span<const ValueId> results, std::span<const ValueId> captures);

  void note_float16_limit(ValueId result, Float16Limit limit) { float16_limits_[result] = limit; }
  // The last step, once the graph has its outputs: lifts those limits, and removes dead code.
  void settle();

 private:
  ValueId add_capture(ValueId outer_value);

  Draft* outer_;
  bool hides_sizes_;
  Graph graph_;
  ShapeEnv env_{ShapeEnv::Mode::kProve};
  GraphBuilder builder_{graph_, env_};
  std::map<ValueId, ValueId> brought_;  // From the enclosing draft's values to this one's.
  std::vector<ValueId> captures_;
  ValueId iteration_ = kNoValue;
  Float16Limits float16_limits_;
};

}  // namespace npurt
