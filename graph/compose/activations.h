// Activation functions, from elementwise ops that the planner fuses again. They compute in x's dtype,
// and a parameter that is a value has that dtype too.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

// slope x below 0, and else x.
ValueId leaky_relu(Composer& graph, ValueId x, ValueId slope);

// scale (alpha (exp(input_scale x) - 1) below 0, and else x), which is also SELU and CELU. A factor that is
// kNoValue is 1.
ValueId elu(Composer& graph, ValueId x, ValueId alpha, ValueId scale, ValueId input_scale);

// slope x + offset, clamped to [0, 1].
ValueId hard_sigmoid(Composer& graph, ValueId x, double slope, double offset);
ValueId hard_swish(Composer& graph, ValueId x);

// x sigmoid(alpha x)
ValueId swish(Composer& graph, ValueId x, double alpha);

ValueId softplus(Composer& graph, ValueId x);
ValueId mish(Composer& graph, ValueId x);
ValueId softsign(Composer& graph, ValueId x);

// -1, 0 or 1, and NaN for NaN.
ValueId sign(Composer& graph, ValueId x);

// x above the threshold, and else 0.
ValueId thresholded_relu(Composer& graph, ValueId x, double threshold);
// 0 from -limit to limit, and beyond them x moved toward 0 by `bias`.
ValueId shrink(Composer& graph, ValueId x, double limit, double bias);

}  // namespace npurt::compose
