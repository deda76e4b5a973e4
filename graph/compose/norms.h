// The normalisations. Scales and biases are plain Mul and Add nodes, which the rewrites may fold into a
// neighbouring product. Either may be kNoValue.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

struct Moments {
  ValueId mean;
  ValueId variance;
};

// Over the listed `axes`, which stay as axes of size 1. Unless it is `centred`, the variance is about 0.
Moments moments(Composer& graph, ValueId x, ValueId axes, bool centred = true);

// Over the axes from `axis` on: a layer norm if it is centred, and else an RMS norm.
struct Norm {
  bool centred;
  int64_t axis;
  double epsilon;
};

// The scale and the bias broadcast against x, and the result has the scale's dtype.
ValueId normalize(Composer& graph, const Norm& norm, ValueId x, ValueId scale, ValueId bias);

// What normalize() subtracts and then multiplies by, in float32 or wider.
struct NormStatistics {
  ValueId mean;
  ValueId inverse_deviation;
};
NormStatistics norm_statistics(Composer& graph, const Norm& norm, ValueId x);

// From here on x is [N, C, ...], and a scale or a bias is [C].

ValueId scale_channels(Composer& graph, ValueId x, ValueId scale, ValueId bias);
ValueId instance_norm(Composer& graph, ValueId x, double epsilon, ValueId scale, ValueId bias);

// [N, groups, C / groups, ...], of which a group norm is the instance norm.
ValueId split_groups(Composer& graph, ValueId x, int64_t groups);
ValueId group_norm(Composer& graph, ValueId x, int64_t groups, double epsilon, ValueId scale, ValueId bias);

// With given moments, which are shaped as the scale is. Unless they are `per_channel`, they broadcast against
// x as they are.
ValueId batch_norm(Composer& graph, ValueId x, const Moments& given, double epsilon, ValueId scale,
                   ValueId bias, bool per_channel = true);

// x / (bias + alpha m)^beta, where m is the mean square of `size` neighbouring channels.
ValueId local_response_norm(Composer& graph, ValueId x, int64_t size, double alpha, double beta, double bias);

// x over its L1 or L2 norm along the axis, and zeros where that is 0.
ValueId lp_normalize(Composer& graph, ValueId x, int64_t p, int64_t axis);

}  // namespace npurt::compose
