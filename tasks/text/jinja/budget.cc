#include "tasks/text/jinja/budget.h"

#include <utility>

#include "base/error.h"

namespace npurt::text::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

Budget::Budget(Limits limits) : limits_(limits), outer_(std::exchange(current_budget, this)) {}
Budget::~Budget() { current_budget = outer_; }

void spend(size_t steps) {
  Budget* budget = current_budget;
  if (!budget) return;
  if (steps > budget->limits_.steps - budget->used_.steps) {
    fail(ErrorCode::kUnsupported, "it takes more than {} steps", budget->limits_.steps);
  }
  budget->used_.steps += steps;
}

void check_room(size_t bytes) {
  const Budget* budget = current_budget;
  if (budget && bytes > budget->limits_.bytes - budget->used_.bytes) {
    fail(ErrorCode::kUnsupported, "it needs more than {} bytes of memory", budget->limits_.bytes);
  }
}

HeldBytes::HeldBytes(size_t bytes) : budget_(current_budget) { add(bytes); }

HeldBytes::~HeldBytes() {
  if (budget_) budget_->used_.bytes -= bytes_;
}

void HeldBytes::add(size_t bytes) {
  if (!budget_) return;
  check_room(bytes);
  spend_on_copy(bytes);
  budget_->used_.bytes += bytes;
  bytes_ += bytes;
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth == limit) fail(ErrorCode::kUnsupported, "it nests more than {} deep", limit);
  ++depth;
}

}  // namespace npurt::text::jinja
