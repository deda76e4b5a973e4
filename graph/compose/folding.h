// Constants that a model computes, for a front end that needs their elements while it builds the graph.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// As Composer::known_tensor(), but it also runs the few nodes that make the value from constants, unless they
// would take far more memory than those. A reshaped constant shares its elements.
std::optional<Tensor> folded_tensor(const Composer& graph, ValueId value);

}  // namespace npurt::compose
