// What the integer kernels must know of int8 weights. It is read off the very bytes that they multiply, and
// never from a file's word, so no model can make a 16-bit sum saturate.
#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "backends/cpu/simd/dot_form.h"

namespace npurt::cpu {

struct WeightSurvey {
  std::vector<int32_t> column_sums;
  std::vector<DotForm> forms;  // For each panel, the quickest that is exact.
};

// Of constant weights, for all the sessions and sizes of a plan.
struct SharedSurvey {
  std::once_flag taken;
  WeightSurvey survey;
};

}  // namespace npurt::cpu
