// A reduction that runs on its own, and leaves its result in the workspace.
//
// One with few and long rows takes two launches. In the first, many groups share each row and store a total
// each; the second reduces those. The sizes alone decide the order of a sum.
#pragma once

#include <vector>

#include "backends/simt/launch_builder.h"

namespace npurt::simt {

// The row axes, and those of a space.
Numbers rows_and(const BoundProgram& program, int space);

// Whether the reduction is quicker in two launches.
bool gains_from_parts(const BoundProgram& program, int reduction);

// Adds its launches, and leaves a load in its place. A store that is its only user is done too, and leaves a
// constant. It must depend on no other reduction.
void detach_reduction(BoundProgram& program, int reduction, Workspace& workspace,
                      std::vector<Launch>& launches);

}  // namespace npurt::simt
