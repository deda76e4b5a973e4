// Softmax and its kin, along one axis.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// A score whose probability is 0.
inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

ValueId softmax(Composer& graph, ValueId x, int64_t axis);
ValueId log_softmax(Composer& graph, ValueId x, int64_t axis);
// 1 at the first of the largest elements, and else 0.
ValueId hardmax(Composer& graph, ValueId x, int64_t axis);

// Which rows hold nothing but kHidden, as bools in which the axis has size 1.
ValueId is_all_hidden(Composer& graph, ValueId x, int64_t axis);
// As softmax(), but such rows give zeros, and not NaN.
ValueId softmax_or_zeros(Composer& graph, ValueId x, int64_t axis);

}  // namespace npurt::compose
