// Seeded inputs on which to run a model, for want of real ones. Floats are uniform in [-1, 1), an integer
// that indexes a table is any of its rows, and other integers are 1, as in a mask.
#pragma once

#include <vector>

#include "runtime/session.h"

namespace npurt {

// Nothing says which sizes a model accepts, so this tries several. It returns the first inputs that run,
// whose results the session then holds, or throws the first error. `graph` has the inputs of the session's
// model.
std::vector<Tensor> run_on_probe(Session& session, const Graph& graph, unsigned seed);

}  // namespace npurt
