// npu-convert: turns a model into a .fb file.
#include <fmt/core.h>

#include "apps/commands.h"
#include "apps/common/command_line.h"
#include "apps/convert/job.h"
#include "apps/convert/progress.h"
#include "apps/convert/report.h"
#include "apps/image/flags.h"

namespace npurt {
namespace {

struct ConvertFlags {
  ConversionJob job;
  std::string weights;
  int group_size = -1;  // Left out.
  std::vector<std::string> custom_ops;
  std::vector<std::string> image_inputs;
  bool no_rewrite = false;
  bool json = false;
};

ConversionReport convert_with_progress(ConversionJob job) {
  Progress progress;
  job.request.on_stage = [&](const std::string& stage) { progress.set_stage(stage); };
  return run_job(job);
}

bool convert(const ConvertFlags& flags) {
  ConversionJob job = flags.job;
  ConversionRequest& request = job.request;
  request.rewrite = !flags.no_rewrite;
  set_weight_type(request, flags.weights);
  if (flags.group_size >= 0) request.weights.group_size = flags.group_size;
  for (const std::string& name : flags.custom_ops) request.import.custom_ops.push_back({name});
  request.image_inputs = {flags.image_inputs.begin(), flags.image_inputs.end()};
  check_usage([&] { check_job(job); });
  const ConversionReport report = convert_with_progress(job);
  fmt::print(stderr, "{}", report_text(report));
  if (flags.json) fmt::print("{}", report_json(report));
  return true;
}

}  // namespace

int npu_convert(int argc, char** argv) {
  ConvertFlags flags;
  ConversionRequest& request = flags.job.request;
  CommandLine command("npu-convert", "Converts a model to a .fb file, or quantises a .fb file.",
                      "  npu-convert model.onnx -o model.fb\n"
                      "  npu-convert model.onnx -o model.fb --weights int8\n"
                      "  npu-convert model.onnx -o model.fb --weights int8 --calibrate photos --resize 256\n"
                      "  npu-convert model.onnx -o camera.fb --image-input image --mean 0.5 --std 0.5\n"
                      "  npu-convert SmolLM2-135M-Instruct -o chat.fb --weights int4\n"
                      "  npu-convert from_torch.fb -o small.fb --weights int8\n"
                      "  npu-convert model.onnx -o model.fb --shape image=1,3,224,224\n");
  command.required(
      "model", "MODEL", request.model,
      "An ONNX, TFLite or GGUF file, a Hugging Face folder, or a .fb file to quantise or to give ties");
  command.required("-o,--output", "MODEL.fb", request.output, "The file to write");
  command.choice("--weights", {"f32", "f16", "bf16", "int8", "int4", "mxfp8", "mxfp4"}, flags.weights,
                 "How the weights of products and embedding tables are stored, if not as in the source");
  command.choice("--cache-type", {"f32", "f16", "int8"}, request.import.cache_type,
                 "Of a Hugging Face or GGUF decoder: f16 with quantised weights, and else f32");
  command.number("--group-size", "N", 0, flags.group_size,
                 "How many int8 or int4 weights share a scale; 0 is a whole channel");
  command.flag("--full-range", request.weights.full_range,
               "Use all 8 bits of per-channel int8 weights, which is slower without VNNI");
  command.repeated("--keep-float", "PATTERN", request.weights.keep_float,
                   "Do not quantise the layers with this name in the report; * matches any text");
  command.text("--calibrate", "DIR", flags.job.samples,
               "Sample inputs, with which convolutions become int8 too");
  command.repeated(
      "--image-input", "NAME", flags.image_inputs,
      "Have this input take uint8 NHWC pixels, with --mean, --std, --pixel-max and --bgr built in");
  add_image_flags(command, flags.job.images);
  command.shapes(request.import.input_shapes, "Fix an input's open sizes; may be repeated");
  command.text("--signature", "KEY", request.import.signature,
               "Take this signature of a TFLite model, and its names");
  command.repeated("--state", "INPUT=OUTPUT", request.ties,
                   "Have sessions carry an output over to an input; * matches any text");
  command.repeated("--feed", "NAME", request.import.fed,
                   "Do not fold this input's default value in as a weight; may be repeated");
  command.repeated("--custom-op", "DOMAIN.OP", flags.custom_ops,
                   "Keep an op for the host program to supply; may be repeated");
  command.flag("--no-rewrite", flags.no_rewrite, "Keep the graph as imported, with nothing folded or merged");
  command.flag("--json", flags.json, "Print the report as JSON on stdout");
  return command.run(argc, argv, [&] { return convert(flags); });
}

}  // namespace npurt
