// Finds the layers whose rounding moves a model's outputs by far more than their share of its work.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "convert/trials/output_error.h"

namespace npurt {

// What the trials aim at. It leaves some room for the difference between generated and real inputs.
inline constexpr double kWantedError = 0.875 * kInt8ErrorBound;

// What a layer needs beyond plain int8, from the cheapest.
enum class Remedy {
  kNone,
  kFloatOutliers,  // Its strongest input channels are multiplied in float. See split_outliers().
  kFloat16,
  kFloat32,
  kUntried,  // Float16 too, since no trial shows what it needs.
};

struct TriedLayer {
  const StoredTensor* weights;
  double work;  // Its multiplications in one run.
};

// Baseline::case_errors() of the model with only some layers quantized: one for each remedy, from `first`.
using RunTrial = std::function<std::vector<double>(size_t first, std::span<const Remedy> remedies)>;

// Quantizes a layer at a time, or in a large model a few, and runs the result on the baseline's inputs. The
// layer that adds the most error for its work gets the next remedy that helps, until each of the baseline's
// cases is within kWantedError and no layer stands out. A trial of the whole then checks that. In a model
// that is within `harmless_error` as it is, only the layers that no trial shows get one. The baseline has
// some cases.
std::vector<Remedy> choose_remedies(const Baseline& baseline, std::span<const TriedLayer> layers,
                                    const RunTrial& run_trial, double harmless_error);

}  // namespace npurt
