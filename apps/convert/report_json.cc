#include "apps/common/json.h"
#include "apps/convert/report.h"

namespace npurt {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json error_json(const ErrorReport& error) {
  if (error.outputs.empty()) return {};
  Json outputs = Json::array();
  for (const OutputError& output : error.outputs)
    outputs.push_back({{"name", output.name}, {"relative", output.relative}, {"largest", output.largest}});
  return {{"inputs", error.on_samples ? "samples" : "generated"}, {"outputs", outputs}};
}

}  // namespace

std::string report_json(const ConversionReport& report) {
  Json layers = Json::array();
  for (const LayerReport& layer : report.layers) {
    layers.push_back({{"name", layer.name},
                      {"op", layer.op},
                      {"stored", text_or_null(layer.stored)},
                      {"reason", text_or_null(layer.reason)}});
  }
  return json_line({{"nodes", report.nodes},
                    {"file_bytes", report.file_bytes},
                    {"weights", weight_type_name(report.options.type)},
                    {"weight_bytes", report.weight_bytes},
                    {"original_weight_bytes", report.original_weight_bytes},
                    {"layers", layers},
                    {"output_error", report.error ? error_json(*report.error) : Json()},
                    {"warning", text_or_null(report_warning(report))}});
}

}  // namespace npurt
