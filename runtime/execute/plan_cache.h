// All the plans of a session, under one budget. They count toward its memory, and the least recently used go
// first.
#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "runtime/execute/instance.h"

namespace npurt {

class MemoryBudget;

class PlanCache {
 public:
  // Plans are filed under the instruction at which their segment starts.
  using Position = const Instruction*;

  void begin_run() {
    ++run_;
    bytes_in_run_ = 0;
  }

  // The most recently used plan there that `suits` accepts, or null.
  Instance* find(Position position, FunctionRef<bool(const Variant&)> suits);
  // Any other instance may go. A plan that `is_models` is shared by all sessions, and not charged to this
  // one.
  Instance& add(Position position, std::shared_ptr<const Variant> variant, bool is_models,
                ExecutionContext& context);
  void clear();

 private:
  struct Entry {
    Entry(Position start, std::shared_ptr<const Variant> variant, bool is_charged, ExecutionContext& context);
    Entry(const Entry&) = delete;
    ~Entry();

    Position position;
    int64_t bytes;  // With its constant results, whose buffers charge themselves.
    Instance instance;
    std::shared_ptr<MemoryBudget> budget;  // Null unless it was charged.
    int64_t last_run = -1;
  };
  using Entries = std::list<Entry>;

  Instance& use(Entries::iterator entry);
  void drop(Entries::iterator entry);

  Entries entries_;                                                         // The last used first.
  std::unordered_map<Position, std::vector<Entries::iterator>> positions_;  // The last used last.
  int64_t bytes_ = 0;
  int64_t run_ = 0;
  int64_t bytes_in_run_ = 0;
  int64_t most_bytes_in_run_ = 0;
};

}  // namespace npurt
