// A small graph on the tested device.
#pragma once

#include <string>

#include "runtime/model_case.h"

namespace npurt {

// Large cases would take the host minutes.
inline bool is_real_device() { return tested_device() != "test" && tested_device() != "emulated"; }

class DeviceCase : public ModelCase {
 public:
  // With scaled random weights.
  ValueId linear(ValueId x, int64_t columns);
  // With a bias, and padded so that a stride of 1 keeps the image's size.
  ValueId conv(ValueId x, int64_t channels, int64_t kernel, int64_t stride = 1);
  ValueId relu(ValueId x) { return op("Max", {x, number(0)}); }

  // The steps of each run, as "matmul download cpu:reference".
  std::string steps() const;

  // Runs twice, since the second run is a replay. NaNs must be the reference's, and the rest be within
  // `tolerance` times its largest magnitude.
  void check_in(Precision precision, double tolerance) const;
  // In every precision, within what its mantissa allows.
  void check(const std::vector<ValueId>& outputs);
};

}  // namespace npurt
