// One launch that computes some of a program's stores.
#pragma once

#include <vector>

#include "backends/simt/lower.h"
#include "backends/simt/walk.h"

namespace npurt::simt {

using Numbers = std::vector<int>;  // Of axes or instructions.

// Every reduction that `stores` depend on is over `columns`.
Launch build_launch(const BoundProgram& program, const Numbers& rows, const Numbers& columns, Numbers stores,
                    const Parts& parts = {});

// The largest comes first.
std::vector<Place> places_read_by(const BoundProgram& program, int instruction);

}  // namespace npurt::simt
