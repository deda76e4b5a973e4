// Finds out whether a model's error builds up when some of its outputs are fed back.
#pragma once

#include <span>

#include "convert/output_error.h"
#include "runtime/state/ties.h"

namespace npurt {

// Steps the model beside a copy that has noise in `weights`, from each of the baseline's inputs. False only
// if that shows, for all of them, that the error stays near one step's.
bool error_may_build_up(const Graph& graph, const Baseline& baseline, std::span<const Tie> ties,
                        const WeightSet& weights);

}  // namespace npurt
