#include "convert/conversion.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <tuple>
#include <unordered_set>

#include "base/current.h"
#include "base/error.h"
#include "base/os/atomic_file.h"
#include "convert/calibration/calibrate.h"
#include "convert/pixel_inputs.h"
#include "convert/weights/kept_layers.h"
#include "formats/offload.h"
#include "graph/infer.h"
#include "graph/subgraphs.h"
#include "importers/hub/task_files.h"
#include "runtime/load.h"

namespace npurt {
namespace {

using ReadSamples = std::vector<std::vector<Tensor>>;

constexpr int64_t kMegabyte = 1000000;

// Of the weights that are not yet among the `counted`, in subgraphs too.
int64_t further_weight_bytes(const Graph& graph, std::unordered_set<const StoredTensor*>& counted) {
  int64_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.constant && counted.insert(value.constant.get()).second)
      bytes += storage_bytes(value.constant->desc);
  }
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) bytes += further_weight_bytes(*subgraph, counted);
  }
  return bytes;
}

int64_t all_weight_bytes(const Graph& graph) {
  std::unordered_set<const StoredTensor*> counted;
  return further_weight_bytes(graph, counted);
}

// With its values inferred. A .fb file is verified, as the new one's checksums will vouch for its weights.
// `before_rewrites` sees the graph as its file has it.
ModelFile open_for_conversion(const ConversionRequest& request,
                              FunctionRef<void(const Graph&)> before_rewrites) {
  const bool has_import_options = !request.import.input_shapes.empty() || !request.import.signature.empty() ||
                                  !request.import.custom_ops.empty() || !request.rewrite;
  if (has_import_options && holds_model_file(request.model)) {
    fail(ErrorCode::kInvalidArgument,
         "'{}' is a converted model already; --shape, --signature, --custom-op and --no-rewrite are for a "
         "source model",
         request.model);
  }
  const auto after_import = [&](const Graph& imported) {
    before_rewrites(imported);
    request.on_stage(fmt::format("rewriting {} nodes and arranging their weights", imported.nodes.size()));
  };
  ImportOptions options = request.import;
  options.will_be_quantized = request.weights.type != WeightType::kF32 &&
                              request.weights.type != WeightType::kF16 &&
                              request.weights.type != WeightType::kBF16;
  options.on_progress = [&](int64_t done, int64_t all) {
    request.on_stage(fmt::format("importing: {} of {} MB", done / kMegabyte, all / kMegabyte));
  };
  OpenedModel opened = open_model(ModelSource::of_file(request.model), {.import = options,
                                                                        .rewrite = request.rewrite,
                                                                        .after_import = after_import,
                                                                        .borrows_weights = true,
                                                                        .verify = true});
  if (opened.imported_from == "ONNX")
    hub::keep_files_beside(request.model, opened.file.graph, options, opened.file.metadata);
  if (!opened.imported_from.empty()) return std::move(opened.file);
  try {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(opened.file.graph, env);
  } catch (const Error& error) {
    fail_to_load(request.model, error);
  }
  before_rewrites(opened.file.graph);
  return std::move(opened.file);
}

void check_is_plain_input(const ModelFile& model, size_t input) {
  const std::string& name = model.graph.inputs[input].name;
  if (std::ranges::count(model.ties, input, &Tie::input) != 0)
    fail(kInvalid, "input '{}' is a state, so it cannot take pixels", name);
  if (input + model.optional.defaults.size() >= model.graph.inputs.size())
    fail(kInvalid, "input '{}' has a default value, so it cannot take pixels", name);
}

// The layers are quantized before the pixel inputs are added, so frames among the samples are normalized
// here. A sample may also suit the original inputs. The result refers to `pixels`.
SampleSource with_pixel_inputs(const SampleSource& source, std::span<const PixelInput> pixels) {
  if (pixels.empty()) return source;
  const auto read = [=](const std::string& name, const std::vector<Port>& original) {
    std::vector<Port> ports = original;
    for (const PixelInput& input : pixels) ports[input.index] = input.prefix.inputs[0];
    const auto read_for = [&](const std::vector<Port>& tried) {
      std::vector<Tensor> tensors = source.read(name, tried);
      for (const PixelInput& input : pixels) {
        const Port& port = tried[input.index];
        if (const Shape& shape = tensors[input.index].shape; !admits(port, shape)) {
          fail(kInvalid, "the sample '{}' is {}, but input '{}' is {}", name, shape_text(shape), port.name,
               port_type_text(port));
        }
      }
      return tensors;
    };
    std::vector<Tensor> sample;
    try {
      sample = read_for(ports);
    } catch (const Error& as_frames) {
      try {
        return read_for(original);
      } catch (const Error&) {
        throw as_frames;
      }
    }
    for (const PixelInput& input : pixels) sample[input.index] = run_prefix(input, sample[input.index]);
    return sample;
  };
  return {source.list, read};
}

// Samples hold the required inputs alone. The result refers to `defaults`.
SampleSource with_default_inputs(const SampleSource& source, std::span<const Tensor> defaults) {
  const auto required = [defaults](const std::vector<Port>& ports) {
    return std::vector(ports.begin(), ports.end() - std::ssize(defaults));
  };
  return {.list = [=](const std::vector<Port>& ports) { return source.list(required(ports)); },
          .read =
              [=](const std::string& name, const std::vector<Port>& ports) {
                std::vector<Tensor> sample = source.read(name, required(ports));
                sample.insert(sample.end(), defaults.begin(), defaults.end());
                return sample;
              }};
}

// For the trials and the report.
ReadSamples first_samples(const SampleSource& source, const std::vector<Port>& ports) {
  constexpr size_t kSamplesCompared = 8;
  const std::vector<std::string> names = source.list(ports);
  ReadSamples first;
  while (first.size() < std::min(names.size(), kSamplesCompared))
    first.push_back(source.read(names[first.size()], ports));
  return first;
}

void calibrate(Graph& graph, const States& states, const ConversionRequest& request,
               ConversionReport& report) {
  const std::vector<Port> ports = graph.inputs;
  const std::vector<std::string> names = request.calibration->list(ports);
  int pass = 0;
  const auto read = [&](size_t index) {
    pass += index == 0 ? 1 : 0;
    request.on_stage(fmt::format("calibrating, pass {}: sample {} of {}", pass, index + 1, names.size()));
    return request.calibration->read(names[index], ports);
  };
  report.layers = calibrate_convolutions(graph, {names, read}, states, request.weights, request.image_inputs);
}

void quantize(Graph& graph, const std::vector<Tie>& ties, const ConversionRequest& request,
              bool measures_error, ConversionReport& report) {
  check_kept_layers(graph, request.weights.keep_float);
  const Graph original = graph;
  const ReadSamples compared =
      request.calibration ? first_samples(*request.calibration, graph.inputs) : ReadSamples();
  request.on_stage("looking for states");
  const States states = find_states(graph, ties, compared,
                                    {.guesses = request.ties.empty() || !ties.empty(),
                                     .counts_convolutions = request.calibration.has_value()});
  if (request.calibration) calibrate(graph, states, request, report);
  request.on_stage("surveying the weights");
  WeightOptions options = request.weights;
  options.on_trial = [&](size_t done, size_t layers) {
    request.on_stage(fmt::format("measuring sensitivity: layer {} of {}", done + 1, layers));
  };
  options.on_progress = [&](size_t done, size_t layers) {
    request.on_stage(fmt::format("quantising: layer {} of {}", done + 1, layers));
  };
  if (!request.calibration) {
    report.layers = quantize_weights(graph, options, states, compared);
  } else {
    add_unreported(report.layers, quantize_weights(graph, options, states, compared));
  }
  if (!measures_error) return;
  request.on_stage("measuring the outputs' error");
  const auto is_quantized = [](const LayerReport& layer) { return !layer.stored.empty(); };
  if (std::ranges::any_of(report.layers, is_quantized))
    report.error = measure_output_error(original, graph, compared);
}

ModelFile converted(const ConversionRequest& request, bool measures_error, ConversionReport& report) {
  request.on_stage("importing " + request.model);
  std::vector<PixelInput> pixels;
  ModelFile source = open_for_conversion(request, [&](const Graph& graph) {
    for (const std::string& name : request.image_inputs)
      pixels.push_back(plan_pixel_input(graph, name, request.levels));
  });
  Graph& graph = source.graph;
  if (!request.ties.empty()) source.ties = parse_ties(graph, fmt::to_string(fmt::join(request.ties, ",")));
  for (const PixelInput& input : pixels) check_is_plain_input(source, input.index);
  report.original_weight_bytes = all_weight_bytes(graph);
  if (request.weights.type != WeightType::kF32) {
    const DefaultInputs defaults(graph, source.optional.defaults);
    const Current current(&defaults);
    ConversionRequest completed = request;
    if (request.calibration)
      completed.calibration =
          with_default_inputs(with_pixel_inputs(*request.calibration, pixels), source.optional.defaults);
    quantize(graph, source.ties, completed, measures_error, report);
  }
  for (const PixelInput& input : pixels) add_pixel_input(graph, input);
  return source;
}

// The file lies beside `output` and has no name, so it goes with the tensor or the process.
StoredTensor in_scratch_file(const StoredTensor& weight, const std::string& output) {
  constexpr int64_t kLeastBytes = 256 << 10;
  const int64_t bytes = storage_bytes(weight.desc);
  if (bytes < kLeastBytes) return weight;
  AtomicFile file(output);
  file.write(std::span(weight.data, bytes));
  const SharedBytes mapped = SharedBytes::of_file(file.draft_path());
  return {weight.desc, mapped.bytes.data(), mapped.part(mapped.bytes).owner};
}

}  // namespace

void set_weight_type(ConversionRequest& request, std::string_view name) {
  request.weights.type = name.empty() ? WeightType::kF32 : weight_type_named(name);
  request.import.widens_weights = name == "f32";
}

void check_request(const ConversionRequest& request) {
  check_weight_options(request.weights);
  check_levels(request.levels);
  for (const CustomOp& op : request.import.custom_ops) {
    if (op.name.find('.') == op.name.npos)
      fail(ErrorCode::kInvalidArgument, "--custom-op needs the domain too, as in com.example.{}", op.name);
  }
  if (request.calibration && request.weights.type != WeightType::kInt8)
    fail(ErrorCode::kInvalidArgument, "--calibrate needs --weights int8");
}

ModelFile convert_in_memory(const ConversionRequest& request) {
  check_request(request);
  ConversionReport unread;
  return converted(request, /*measures_error=*/false, unread);
}

ConversionReport convert_model(const ConversionRequest& request) {
  check_request(request);
  std::ignore = AtomicFile(request.output);  // Finds a missing folder before the work is done.
  const Offload offload{[&](const StoredTensor& weight) { return in_scratch_file(weight, request.output); }};
  const Current current(importer_for(ModelSource::of_file(request.model)).is_checkpoint ? &offload : nullptr);
  ConversionReport report{.path = request.output, .options = request.weights};
  const ModelFile source = converted(request, /*measures_error=*/true, report);
  const Graph& graph = source.graph;
  report.nodes = std::ssize(graph.nodes);
  report.weight_bytes = all_weight_bytes(graph);
  request.on_stage(fmt::format("writing {} MB to {}", report.weight_bytes / kMegabyte, request.output));
  write_model_file(graph, request.output, source.ties, source.metadata, source.optional.defaults);
  report.file_bytes = static_cast<int64_t>(std::filesystem::file_size(request.output));
  return report;
}

}  // namespace npurt
