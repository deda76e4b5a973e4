// Plans a graph for a device. It makes a variant for whichever segment a run has reached, and keeps only the
// one that it made at load: the others belong to sessions.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/plans/variant.h"

namespace npurt {

// The variables that have a value where a segment starts.
class PlanInputs {
 public:
  virtual const Tensor& tensor(int variable) const = 0;
  virtual int origin(int variable) const = 0;  // As in SegmentRequest.
  virtual bool follows_from_sizes(int variable) const = 0;
  // Makes its elements readable on the host; false where there are none yet.
  virtual bool fetch(int variable) = 0;

 protected:
  ~PlanInputs() = default;
};

class Planner {
 public:
  // `cache_axes` is as for linearize_model().
  Planner(Graph graph, std::shared_ptr<const Backend> backend, PlanOptions options,
          std::span<const int> cache_axes = {});

  // As it was given.
  const Graph& graph() const { return given_ ? *given_ : *linear_.graph; }
  const LinearGraph& linear() const { return linear_; }
  // Of the Loop at that instruction.
  const Planner& body(int position) const { return *bodies_.at(position); }

  const Backend& backend() const { return *backend_; }
  const std::shared_ptr<const Backend>& shared_backend() const { return backend_; }
  // Null unless it has memory of its own.
  const Device* device() const { return backend_->device(); }

  // Plans the first segment from the declared sizes alone. Where a rank is open, or sizes that were made up
  // do not suit the model, there is no such variant and the first run plans instead.
  void plan_ahead();
  const std::shared_ptr<const Variant>& planned_ahead() const { return planned_ahead_; }
  const std::string& why_not_planned() const { return why_not_planned_; }

  // A variant that matches `inputs`. It ends where it starts if it needs elements that cannot be fetched.
  std::shared_ptr<const Variant> plan(int start, PlanInputs& inputs, bool has_slots) const;

 private:
  Planner(const Node& loop, const Planner& whole);

  void add_bodies();
  // A decoder that would be cut may not be, on a mask of ones.
  std::shared_ptr<const Variant> plan(int start, PlanInputs& inputs, bool has_slots,
                                      bool may_assume_ones) const;
  void plan_with_caches(Segment& segment, bool has_slots, ShapeEnv& env, Variant& variant) const;
  std::shared_ptr<Variant> make_variant(Segment segment, bool has_slots, ShapeEnv& env) const;

  // A body's graph is inside its Loop, so it has neither.
  std::optional<Graph> given_;
  std::optional<Graph> widened_;  // What is planned in its place, where it has half types.

  std::shared_ptr<const Backend> backend_;
  std::shared_ptr<SharedConstants> shared_constants_;  // Only with a device.
  PlanOptions options_;
  LinearGraph linear_;
  std::unordered_map<int, std::unique_ptr<const Planner>> bodies_;
  std::shared_ptr<const Variant> planned_ahead_;
  std::string why_not_planned_;
};

}  // namespace npurt
