// Converts a model to a .fb file: opens it as a load does, then ties, calibrates, quantizes and saves it. It
// prints nothing.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "convert/image_ports.h"
#include "convert/trials/output_error.h"
#include "convert/weights/quantize_weights.h"
#include "importers/importers.h"
#include "runtime/file/model_file.h"

namespace npurt {

// Sample inputs for a model with the given ports.
struct SampleSource {
  std::function<std::vector<std::string>(const std::vector<Port>&)> list;
  std::function<std::vector<Tensor>(const std::string& name, const std::vector<Port>&)> read;
};

struct ConversionRequest {
  std::string model;
  std::string output;
  ImportOptions import;
  bool rewrite = true;
  std::set<std::string> image_inputs;  // They come to take uint8 NHWC pixels,
  PixelLevels levels;                  // and the model to make these of them.
  WeightOptions weights;
  std::optional<SampleSource> calibration;                                       // For int8 weights.
  std::vector<std::string> ties;                                                 // Each as INPUT=OUTPUT.
  std::function<void(const std::string&)> on_stage = [](const std::string&) {};  // Text for people.
};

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

// As --weights spells it. An empty name leaves the weights as they are stored, and "f32" widens a
// checkpoint's.
void set_weight_type(ConversionRequest& request, std::string_view name);

// Refuses settings that do not go together, without reading any file.
void check_request(const ConversionRequest& request);

// The weights of a Hugging Face folder or a GGUF file pass through scratch files beside the output, so that
// few are in private memory at a time.
ConversionReport convert_model(const ConversionRequest& request);

// What that would write, for make_model(). It measures no error, and the source's files must not change while
// the model lives.
ModelFile convert_in_memory(const ConversionRequest& request);

}  // namespace npurt
