#include "apps/tasks/model_flags.h"

#include "apps/convert/progress.h"
#include "convert/conversion.h"
#include "runtime/c_api/handles.h"

namespace npurt {

void ModelFlags::add_to(CommandLine& command) {
  command.required("model", "MODEL", path, "A Hugging Face folder, or a .fb, GGUF or ONNX file");
  command.text(
      "--weights", "TYPE", weights,
      "Convert the weights in memory: f32, f16, bf16, int8, int4, mxfp8 or mxfp4 (default: as stored)");
  command.number("--threads", "N", 0, threads, "How many threads to use (default: all)");
  command.flag("--no-verify", skips_verifying, "Do not check the weights' checksums while loading");
  device.add_to(command);
}

npu::Options ModelFlags::options() const {
  const ModelOptions how = device.options();
  npu::Options all;
  *all.get() = {.device = how.device,
                .fusion = how.fusion,
                .strict = how.strict,
                .verify = !skips_verifying,
                .threads = threads,
                .precision = how.precision,
                .log = how.log};
  check_usage([&] {
    ConversionRequest request;
    set_weight_type(request, weights);
  });
  try {
    if (!cache_type.empty()) all.set("cache_type", cache_type);
  } catch (const npu::Error& error) {
    refuse_usage(error.what());
  }
  return all;
}

npu::detail::Owned<npurt_model> ModelFlags::load(const std::string& file,
                                                 const npurt_options* options) const {
  if (weights.empty()) return load_task_model(file, weights, options);
  Progress progress;
  return load_task_model(file, weights, options,
                         [&](const std::string& stage) { progress.set_stage(stage); });
}

}  // namespace npurt
