// The work of npu-convert, which prints nothing.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "apps/convert/report.h"
#include "apps/image/input.h"
#include "importers/onnx/import.h"

namespace npurt {

struct ConversionRequest {
  std::string model;
  std::string output;
  ImportOptions import;
  bool rewrite = true;
  WeightOptions weights;
  std::string samples;            // The folder to calibrate on; may be empty.
  ImageOptions images;            // For those samples.
  std::vector<std::string> ties;  // Each as INPUT=OUTPUT.
  std::function<void(const std::string&)> on_stage = [](const std::string&) {};  // Text for people.
};

// Refuses settings that do not go together, without reading any file.
void check_request(const ConversionRequest& request);

ConversionReport convert_model(const ConversionRequest& request);

}  // namespace npurt
