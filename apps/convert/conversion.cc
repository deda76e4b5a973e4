#include "apps/convert/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <tuple>

#include "apps/common/output_path.h"
#include "apps/common/sample_folder.h"
#include "apps/inspect/inspection.h"
#include "base/error.h"
#include "base/os/atomic_file.h"
#include "convert/calibrate.h"
#include "graph/infer.h"
#include "runtime/file/model_file.h"
#include "runtime/load.h"

namespace npurt {
namespace {

using ReadSamples = std::vector<std::vector<Tensor>>;

int64_t weight_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const WeightInfo& weight : list_weights(graph)) bytes += weight.bytes;
  return bytes;
}

ModelFile read_onnx(const ConversionRequest& request) {
  ImportOptions importing = request.import;
  importing.on_data_file = [&](const std::string& data) { check_spares(request.output, data); };
  const auto after_import = [&](const Graph& imported) {
    request.on_stage(fmt::format("rewriting {} nodes and arranging their weights", imported.nodes.size()));
  };
  return {convert_onnx(request.model, {importing, request.rewrite, after_import})};
}

ModelFile read_converted(const ConversionRequest& request) {
  if (!request.import.input_shapes.empty() || !request.import.custom_ops.empty() || !request.rewrite) {
    fail(ErrorCode::kInvalidArgument,
         "'{}' is a converted model already; --shape, --custom-op and --no-rewrite are for an ONNX file",
         request.model);
  }
  // The new file's checksums would otherwise vouch for damaged weights.
  ModelFile file = read_model_file(request.model, /*verify_weights=*/true);
  try {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(file.graph, env);
  } catch (const Error& error) {
    fail_to_load(request.model, error);
  }
  return file;
}

// Gives the first few samples.
ReadSamples calibrate(Graph& graph, const States& states, const ConversionRequest& request,
                      ConversionReport& report) {
  constexpr size_t kSamplesCompared = 8;
  const std::vector<Port> ports = graph.inputs;
  const std::vector<std::string> paths = find_samples(request.samples, ports);
  int pass = 0;
  const auto read = [&](size_t index) {
    pass += index == 0 ? 1 : 0;
    request.on_stage(fmt::format("calibrating, pass {}: sample {} of {}", pass, index + 1, paths.size()));
    return read_sample(paths[index], ports, request.images);
  };
  report.layers = calibrate_convolutions(graph, {paths, read}, states, request.weights.full_range);
  ReadSamples first;
  while (first.size() < std::min(paths.size(), kSamplesCompared))
    first.push_back(read_sample(paths[first.size()], ports, request.images));
  return first;
}

void quantize(Graph& graph, const std::vector<Tie>& ties, const ConversionRequest& request,
              ConversionReport& report) {
  const Graph original = graph;
  const States states{.ties = ties, .may_have_more = request.ties.empty() || !ties.empty()};
  const ReadSamples compared =
      request.samples.empty() ? ReadSamples() : calibrate(graph, states, request, report);
  request.on_stage("surveying the weights");
  WeightOptions options = request.weights;
  options.on_trial = [&](size_t done, size_t layers) {
    request.on_stage(fmt::format("measuring sensitivity: layer {} of {}", done + 1, layers));
  };
  options.on_progress = [&](size_t done, size_t layers) {
    request.on_stage(fmt::format("quantising: layer {} of {}", done + 1, layers));
  };
  if (request.samples.empty()) {
    report.layers = quantize_weights(graph, options, states, compared);
  } else {
    add_unreported(report.layers, quantize_weights(graph, options, states, compared));
  }
  request.on_stage("measuring the outputs' error");
  const auto is_quantized = [](const LayerReport& layer) { return !layer.stored.empty(); };
  if (std::ranges::any_of(report.layers, is_quantized))
    report.error = measure_output_error(original, graph, compared);
}

}  // namespace

void check_request(const ConversionRequest& request) {
  check_weight_options(request.weights);
  check_image_options(request.images);
  for (const CustomOp& op : request.import.custom_ops) {
    if (op.name.find('.') == op.name.npos)
      fail(ErrorCode::kInvalidArgument, "--custom-op needs the domain too, as in com.example.{}", op.name);
  }
  if (!request.samples.empty() && request.weights.type != WeightType::kInt8)
    fail(ErrorCode::kInvalidArgument, "--calibrate needs --weights int8");
  if (request.samples.empty() && request.images != ImageOptions{})
    fail(ErrorCode::kInvalidArgument, "the image flags are for --calibrate's samples, and are not saved");
}

ConversionReport convert_model(const ConversionRequest& request) {
  check_request(request);
  check_output(request.output, request.model);
  std::ignore = AtomicFile(request.output);  // Finds a missing folder before the work is done.
  request.on_stage("importing " + request.model);
  ModelFile source = holds_model_file(request.model) ? read_converted(request) : read_onnx(request);
  Graph& graph = source.graph;
  if (!request.ties.empty()) source.ties = parse_ties(graph, fmt::to_string(fmt::join(request.ties, ",")));
  ConversionReport report{
      .path = request.output, .options = request.weights, .original_weight_bytes = weight_bytes(graph)};
  if (request.weights.type != WeightType::kF32) quantize(graph, source.ties, request, report);
  report.nodes = std::ssize(graph.nodes);
  report.weight_bytes = weight_bytes(graph);
  request.on_stage(fmt::format("writing {} MB to {}", report.weight_bytes / 1'000'000, request.output));
  write_model_file(graph, request.output, source.ties);
  report.file_bytes = static_cast<int64_t>(std::filesystem::file_size(request.output));
  return report;
}

}  // namespace npurt
