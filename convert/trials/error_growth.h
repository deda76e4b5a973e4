// Finds out whether a model's error builds up when some of its outputs are fed back, or in a Loop.
#pragma once

#include <span>

#include "convert/trials/output_error.h"
#include "runtime/state/ties.h"

namespace npurt {

// Steps the model beside a copy that has noise in `weights`, from each of the baseline's inputs. False only
// if that shows, for all of them, that the error stays near one step's.
bool error_may_build_up(const Graph& graph, const Baseline& baseline, std::span<const Tie> ties,
                        const WeightSet& weights);

// From the best news to the worst.
enum class Growth { kBounded, kUnknown, kBuildsUp };

// The two below are for `weights` that only feed a cycle. Their error enters anew at each step, so it shows
// only in a long run on changing inputs. It builds up if such a run ends far above one step's error, and is
// unknown if some of the weights take part in no such run.
Growth error_growth_in_states(const Graph& graph, const Baseline& baseline, SampleInputs samples,
                              std::span<const Tie> ties, const WeightSet& weights);
Growth error_growth_in_loops(const Graph& graph, const Baseline& baseline, SampleInputs samples,
                             const WeightSet& weights);

}  // namespace npurt
