// Tells models apart, so that saved state goes back only into the model that made it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace npurt {

// Covers ops, wiring, attributes that differ from their defaults, and the weights' bytes, but no names and no
// declared sizes. Saved states hold it, so its value for a .fb file never changes: it is that of the graph as
// stored, before any upgrade.
class Fingerprint {
 public:
  explicit Fingerprint(const Graph& graph) { add(graph); }

  // The first call reads every weight.
  uint64_t value() const;

 private:
  void add(const Graph& graph);
  void add(const Attribute& attribute);

  std::string structure_;
  std::vector<std::shared_ptr<const StoredTensor>> weights_;
  mutable std::once_flag once_;
  mutable uint64_t value_ = 0;
};

}  // namespace npurt
