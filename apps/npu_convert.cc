// npu-convert: turns an ONNX model into a .fb file.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "apps/common/command_line.h"
#include "apps/common/sample_folder.h"
#include "apps/convert/report.h"
#include "apps/inspect/inspection.h"
#include "base/error.h"
#include "convert/calibrate.h"
#include "runtime/load.h"
#include "runtime/model_file.h"

namespace npurt {
namespace {

struct Flags {
  std::string model;
  std::string output;
  std::string weights = "f32";
  int group_size = -1;  // Left out.
  bool full_range = false;
  std::string samples;
  ImportOptions import;
  bool no_rewrite = false;
  std::vector<std::string> ties;
  bool json = false;
};

WeightOptions weight_options(const Flags& flags) {
  WeightOptions options{.type = weight_type_named(flags.weights), .full_range = flags.full_range};
  if (flags.group_size >= 0) options.group_size = flags.group_size;
  try {
    check_weight_options(options);
  } catch (const Error& error) {
    refuse_usage(error.what());
  }
  if (!flags.samples.empty() && options.type != WeightType::kInt8)
    refuse_usage("--calibrate needs --weights int8");
  return options;
}

int64_t weight_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const WeightInfo& weight : list_weights(graph)) bytes += weight.bytes;
  return bytes;
}

void quantize(Graph& graph, const std::string& sample_folder, ConversionReport& report) {
  constexpr size_t kSamplesCompared = 8;
  const Graph original = graph;
  std::vector<std::vector<Tensor>> compared;
  if (sample_folder.empty()) {
    report.layers = quantize_weights(graph, report.options);
  } else {
    const std::vector<std::string> paths = find_samples(sample_folder, original.inputs);
    const auto read = [&](size_t index) { return read_sample(paths[index], original.inputs); };
    report.layers = calibrate_convolutions(graph, {paths, read}, report.options.full_range);
    add_unreported(report.layers, quantize_weights(graph, report.options));
    while (compared.size() < std::min(paths.size(), kSamplesCompared))
      compared.push_back(read(compared.size()));
  }
  const auto is_quantized = [](const LayerReport& layer) { return !layer.stored.empty(); };
  if (std::ranges::any_of(report.layers, is_quantized))
    report.error = measure_output_error(original, graph, compared);
}

bool convert(const Flags& flags) {
  const WeightOptions options = weight_options(flags);
  if (std::error_code absent; std::filesystem::equivalent(flags.model, flags.output, absent)) {
    fail(ErrorCode::kInvalidArgument, "the output '{}' is the input; choose another name", flags.output);
  }
  Graph graph = convert_onnx(flags.model, {flags.import, !flags.no_rewrite});
  const std::vector<Tie> ties =
      parse_ties(graph, flags.ties.empty() ? "none" : fmt::to_string(fmt::join(flags.ties, ",")));
  ConversionReport report{
      .path = flags.output, .options = options, .original_weight_bytes = weight_bytes(graph)};
  if (options.type != WeightType::kF32) quantize(graph, flags.samples, report);
  write_model_file(graph, flags.output, ties);
  report.nodes = std::ssize(graph.nodes);
  report.file_bytes = static_cast<int64_t>(std::filesystem::file_size(flags.output));
  report.weight_bytes = weight_bytes(graph);
  fmt::print(stderr, "{}", report_text(report));
  if (flags.json) fmt::print("{}", report_json(report));
  return true;
}

}  // namespace
}  // namespace npurt

int main(int argc, char** argv) {
  npurt::Flags flags;
  npurt::CommandLine command("npu-convert",
                             "Converts an ONNX model to a .fb file, which loads without copying.",
                             "  npu-convert model.onnx -o model.fb\n"
                             "  npu-convert model.onnx -o model.fb --weights int8\n"
                             "  npu-convert model.onnx -o model.fb --shape image=1,3,224,224\n");
  command.required("model", "MODEL.onnx", flags.model, "The model to convert");
  command.required("-o,--output", "MODEL.fb", flags.output, "The file to write");
  command.choice("--weights", {"f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4"}, flags.weights,
                 "How the weights of products and embedding tables are stored");
  command.number("--group-size", "N", 0, flags.group_size,
                 "How many int8 or int4 weights share a scale; 0 is a whole channel");
  command.flag("--full-range", flags.full_range, "Use all 8 bits of per-channel int8 weights, not 7");
  command.text("--calibrate", "DIR", flags.samples, "Sample inputs, with which convolutions become int8 too");
  command.shapes(flags.import.input_shapes, "Fix an input's open sizes; may be repeated");
  command.repeated("--state", "INPUT=OUTPUT", flags.ties,
                   "Have sessions carry an output over to an input; * matches any text");
  command.flag("--no-rewrite", flags.no_rewrite, "Keep the graph as imported, with nothing folded or merged");
  command.flag("--json", flags.json, "Print the report as JSON on stdout");
  return command.run(argc, argv, [&] { return npurt::convert(flags); });
}
