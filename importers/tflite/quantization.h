// A TFLite tensor's scales and zero points, as Dequantize and Quantize.
#pragma once

#include "graph/compose/composer.h"
#include "importers/tflite/subgraph.h"

namespace npurt::tflite {

// `order` gives the tensor's axis for each of the value's, and is empty where they are the same.
ValueId dequantized(compose::Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor, ValueId stored,
                    const Shape& order);
ValueId quantized(compose::Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor, ValueId reals,
                  const Shape& order);

// Whether it has one scale at most, so that its elements may move before they are dequantized.
bool has_one_scale(const fb::Tensor& tensor);

}  // namespace npurt::tflite
