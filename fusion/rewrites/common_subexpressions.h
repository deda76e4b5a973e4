// Finds the earlier node or constant that a new one repeats.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"

namespace npurt::rewrites {

class CommonSubexpressions {
 public:
  // The node stays where it is, though it may be changed or cleared.
  void remember(const Node& node);
  // Null where there is none, and for ops that may give another result each time.
  const Node* find_equal(const Node& node) const;

  // The first constant still in use that equals `id`, which may be `id` itself. Small constants are compared
  // bit by bit, and large ones only by address.
  ValueId first_constant(const Graph& graph, ValueId id);

 private:
  std::unordered_multimap<size_t, const Node*> nodes_;
  std::unordered_map<std::string, ValueId> constants_;
};

}  // namespace npurt::rewrites
