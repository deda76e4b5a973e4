// What npu-convert tells about a conversion.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "convert/output_error.h"
#include "convert/quantize_weights.h"

namespace npurt {

struct ConversionReport {
  std::string path;
  int64_t nodes = 0;
  int64_t file_bytes = 0;
  WeightOptions options;
  int64_t weight_bytes = 0;
  int64_t original_weight_bytes = 0;
  std::vector<LayerReport> layers;
  std::optional<ErrorReport> error;  // Where some layer was quantized.
};

// Empty where the result gives no cause for concern.
std::string report_warning(const ConversionReport& report);
std::string report_text(const ConversionReport& report);
std::string report_json(const ConversionReport& report);

}  // namespace npurt
