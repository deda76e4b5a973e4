// Static int8 for convolutions: their inputs are rounded to grids that sample inputs suggest.
#pragma once

#include <set>
#include <string>

#include "convert/calibration/activation_ranges.h"
#include "convert/weights/quantize_weights.h"

namespace npurt {

// `graph` comes from open_model(), and goes on to quantize_weights(). Reports each Conv with constant
// float32 weights, outside subgraphs. The inputs that are named as finite need no check for NaN.
std::vector<LayerReport> calibrate_convolutions(Graph& graph, const Samples& samples, const States& states,
                                                const WeightOptions& options,
                                                const std::set<std::string>& finite_inputs);

// Appends to those reports what quantize_weights() says of the other nodes.
void add_unreported(std::vector<LayerReport>& calibrated, const std::vector<LayerReport>& others);

}  // namespace npurt
