#include "runtime/execute/plan_cache.h"

#include <algorithm>
#include <utility>

#include "base/memory_budget.h"

namespace npurt {
namespace {

// The budget is the plans of this many of the session's largest runs, so it grows with the model and with
// nothing else. A small model may have more, since they cost little.
constexpr int64_t kRunsOfPlans = 8;
constexpr int64_t kLeastBudget = int64_t{2} << 20;
// Each is tried in turn, so more would take longer than planning a small segment does.
constexpr size_t kMaxPlansAtPosition = 64;

}  // namespace

PlanCache::Entry::Entry(Position start, std::shared_ptr<const Variant> variant, bool is_charged,
                        ExecutionContext& context)
    : position(start),
      bytes(variant->bytes() + variant->constant_bytes()),
      instance(std::move(variant), context) {
  MemoryBudget* current = is_charged ? Current<MemoryBudget>::get() : nullptr;
  if (current == nullptr) return;
  current->charge(instance.variant().bytes());
  budget = current->shared_from_this();
}

PlanCache::Entry::~Entry() {
  if (budget) budget->refund(instance.variant().bytes());
}

Instance* PlanCache::find(Position position, FunctionRef<bool(const Variant&)> suits) {
  const auto found = positions_.find(position);
  if (found == positions_.end()) return nullptr;
  std::vector<Entries::iterator>& known = found->second;
  for (auto entry = known.rbegin(); entry != known.rend(); ++entry) {
    if (!suits((*entry)->instance.variant())) continue;
    std::rotate(entry.base() - 1, entry.base(), known.end());
    return &use(known.back());
  }
  return nullptr;
}

Instance& PlanCache::add(Position position, std::shared_ptr<const Variant> variant, bool is_models,
                         ExecutionContext& context) {
  std::vector<Entries::iterator>& known = positions_[position];
  if (known.size() == kMaxPlansAtPosition) drop(known.front());
  // A plan that a Loop needs for one iteration alone must not raise the budget, so a position counts once in
  // a run.
  const bool is_first_here = known.empty() || known.back()->last_run != run_;
  known.reserve(known.size() + 1);
  entries_.emplace_front(position, std::move(variant), !is_models, context);
  known.push_back(entries_.begin());
  bytes_ += entries_.front().bytes;
  if (!is_first_here) entries_.front().last_run = run_;
  Instance& instance = use(entries_.begin());
  while (entries_.size() > 1 && bytes_ > std::max(kLeastBudget, kRunsOfPlans * most_bytes_in_run_))
    drop(std::prev(entries_.end()));
  return instance;
}

Instance& PlanCache::use(Entries::iterator entry) {
  entries_.splice(entries_.begin(), entries_, entry);
  if (std::exchange(entry->last_run, run_) != run_) bytes_in_run_ += entry->bytes;
  most_bytes_in_run_ = std::max(most_bytes_in_run_, bytes_in_run_);
  return entry->instance;
}

void PlanCache::drop(Entries::iterator entry) {
  std::erase(positions_[entry->position], entry);
  bytes_ -= entry->bytes;
  entries_.erase(entry);
}

void PlanCache::clear() {
  positions_.clear();
  entries_.clear();
  bytes_ = most_bytes_in_run_ = 0;
}

}  // namespace npurt
