// The activations of a recurrence's gates. GPU kernels include this too.
#pragma once

namespace npurt {

class Attributes;

enum class GateFunction {
  kSigmoid,
  kTanh,
  kRelu,
  kAffine,
  kLeakyRelu,
  kThresholdedRelu,
  kScaledTanh,
  kHardSigmoid,
  kElu,
  kSoftsign,
  kSoftplus
};

// What the attribute f, g or h names, for an index of 0, 1 or 2.
GateFunction gate_function(const Attributes& attributes, int index);

}  // namespace npurt
