// The commands, which share the module's copy of the runtime, and npu-convert's work as a function.
#include "apps/commands.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "apps/convert/job.h"
#include "apps/convert/report.h"
#include "python/native/bindings.h"

namespace npurt::python {
namespace {

int call_command(const std::string& name, const nb::list& words) {
  static const std::map<std::string, int (*)(int, char**)> kCommands = {
      {"npu-convert", npu_convert},      {"npu-embed", npu_embed},     {"npu-format", npu_format},
      {"npu-generate", npu_generate},    {"npu-inspect", npu_inspect}, {"npu-run", npu_run},
      {"npu-transcribe", npu_transcribe}};
  std::vector<char*> argv;
  for (const nb::handle word : words) argv.push_back(const_cast<char*>(nb::cast<nb::bytes>(word).c_str()));
  argv.push_back(nullptr);
  return kCommands.at(name)(static_cast<int>(words.size()), argv.data());
}

nb::str convert(const nb::bytes& source, const nb::bytes& target, const std::string& weights,
                std::optional<int64_t> group_size, bool full_range, const nb::bytes& samples,
                const std::map<std::string, Shape>& shapes, const std::vector<std::string>& ties,
                bool rewrite, const std::string& signature, const std::vector<std::string>& keep_float,
                const std::vector<std::string>& image_inputs, const std::vector<double>& mean,
                const std::vector<double>& deviation, std::optional<double> pixel_max, bool bgr,
                const std::optional<Shape>& resize, const std::vector<std::string>& fed,
                const std::string& cache_type) {
  ConversionRequest request{
      .model = source.c_str(),
      .output = target.c_str(),
      .import = {.input_shapes = shapes, .signature = signature, .fed = fed, .cache_type = cache_type},
      .rewrite = rewrite,
      .image_inputs = {image_inputs.begin(), image_inputs.end()},
      .weights = {.group_size = group_size, .full_range = full_range, .keep_float = keep_float},
      .ties = ties};
  set_weight_type(request, weights);
  const ConversionJob job{
      .request = request,
      .samples = samples.c_str(),
      .images = {resize, {.bgr = bgr, .pixel_max = pixel_max, .mean = mean, .deviation = deviation}}};
  return text_of([&] {
    const WithoutGil released;
    return report_json(run_job(job));
  }());
}

}  // namespace

void bind_commands(nb::module_& module) {
  module.def("call_command", call_command);
  module.def("convert", convert);
}

}  // namespace npurt::python
