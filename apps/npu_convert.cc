// npu-convert: turns an ONNX model into a .fb file.
#include <fmt/format.h>

#include <filesystem>

#include "apps/common/command_line.h"
#include "apps/common/printable.h"
#include "base/error.h"
#include "convert/quantize_weights.h"
#include "runtime/load.h"
#include "runtime/model_file.h"

namespace npurt {
namespace {

struct Flags {
  std::string model;
  std::string output;
  std::string weights = "f32";
  int group_size = 0;
  bool full_range = false;
  ImportOptions import;
  bool no_rewrite = false;
  std::vector<std::string> ties;
};

bool convert(const Flags& flags) {
  if (std::error_code absent; std::filesystem::equivalent(flags.model, flags.output, absent)) {
    fail(ErrorCode::kInvalidArgument, "the output '{}' is the input; choose another name", flags.output);
  }
  Graph graph = convert_onnx(flags.model, {flags.import, !flags.no_rewrite});
  const std::vector<Tie> ties =
      parse_ties(graph, flags.ties.empty() ? "none" : fmt::to_string(fmt::join(flags.ties, ",")));
  quantize_weights(graph, {weight_type_named(flags.weights), flags.group_size, flags.full_range});
  write_model_file(graph, flags.output, ties);
  fmt::print(stderr, "wrote {}: {} nodes, {} bytes\n", printable(flags.output), graph.nodes.size(),
             std::filesystem::file_size(flags.output));
  return true;
}

}  // namespace
}  // namespace npurt

int main(int argc, char** argv) {
  npurt::Flags flags;
  npurt::CommandLine command("npu-convert",
                             "Converts an ONNX model to a .fb file, which loads without copying.",
                             "  npu-convert model.onnx -o model.fb\n"
                             "  npu-convert model.onnx -o model.fb --shape image=1,3,224,224\n");
  command.required("model", "MODEL.onnx", flags.model, "The model to convert");
  command.required("-o,--output", "MODEL.fb", flags.output, "The file to write");
  command.choice("--weights", {"f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4"}, flags.weights,
                 "How float32 weights are stored");
  command.number("--group-size", "N", 1, flags.group_size, "How many int8 or int4 weights share a scale");
  command.flag("--full-range", flags.full_range, "Use all 8 bits of int8 weights, not 7");
  command.shapes(flags.import.input_shapes, "Fix an input's open sizes; may be repeated");
  command.repeated("--state", "INPUT=OUTPUT", flags.ties,
                   "Have sessions carry an output over to an input; * matches any text");
  command.flag("--no-rewrite", flags.no_rewrite, "Keep the graph as imported, with nothing folded or merged");
  return command.run(argc, argv, [&] { return npurt::convert(flags); });
}
