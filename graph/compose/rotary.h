// Rotary embedding with one angle for each pair.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

struct Angles {
  ValueId cos;
  ValueId sin;
};

// Turns the first `rotated` elements of x's last axis, or all for 0. The angles have half as many, and
// broadcast against x. A pair is two neighbours if `interleaved`, and else lies half of them apart.
ValueId rotate(Composer& graph, ValueId x, Angles angles, int64_t rotated, bool interleaved);

}  // namespace npurt::compose
