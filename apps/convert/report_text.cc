#include <algorithm>
#include <map>

#include "apps/common/printable.h"
#include "apps/convert/report.h"
#include "base/error.h"

namespace npurt {
namespace {

constexpr size_t kNamesShown = 3;

std::string layer_lines(const std::vector<LayerReport>& layers) {
  std::map<std::pair<std::string, std::string>, std::vector<const LayerReport*>> groups;
  for (const LayerReport& layer : layers) groups[{layer.stored, layer.reason}].push_back(&layer);
  std::string text;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    const auto& [stored, reason] = group->first;
    const size_t count = group->second.size();
    text +=
        fmt::format("  {} layer{} {}{}{}\n", count, count == 1 ? "" : "s",
                    stored.empty() ? "stayed in float" : "in " + stored, reason.empty() ? "" : ": ", reason);
    if (!stored.empty()) continue;
    for (const LayerReport* layer : std::span(group->second).first(std::min(count, kNamesShown)))
      text += fmt::format("    {} '{}'\n", layer->op, printable(layer->name));
    if (count > kNamesShown)
      text += fmt::format("    and {} more, which --json lists\n", count - kNamesShown);
  }
  return text;
}

// A language model is judged by its logits, which show whatever its caches' errors do.
std::vector<OutputError> judged_outputs(const ErrorReport& error) {
  std::vector<OutputError> outputs = error.outputs;
  std::erase_if(outputs, [](const OutputError& output) { return output.is_cache; });
  return outputs.empty() ? error.outputs : outputs;
}

std::string error_lines(const ErrorReport& error) {
  const std::vector<OutputError> outputs = judged_outputs(error);
  if (outputs.empty()) return {};
  const auto line = [](const OutputError& output) {
    return fmt::format("  '{}': {:.3g}% of its norm, and {:.3g} at most\n", printable(output.name),
                       100 * output.relative, output.largest);
  };
  std::string text =
      fmt::format("output error on {} inputs:\n", error.on_samples ? "the sample" : "generated");
  const size_t shown = std::min(outputs.size(), kNamesShown);
  for (const OutputError& output : std::span(outputs).first(shown)) text += line(output);
  const OutputError& worst = *std::ranges::max_element(outputs, {}, &OutputError::relative);
  if (&worst >= outputs.data() + shown) text += line(worst);
  if (outputs.size() == error.outputs.size()) return text;
  // Features that attention pools look like a cache too, so their error must show.
  double of_caches = 0;
  for (const OutputError& output : error.outputs)
    of_caches = std::max(of_caches, output.is_cache ? output.relative : 0);
  text += fmt::format("  outputs that are attention's keys or values: up to {:.3g}%\n", 100 * of_caches);
  return text;
}

std::string_view remedy(const WeightOptions& options, const std::vector<LayerReport>& layers) {
  const auto is_static = [](const LayerReport& layer) {
    return layer.stored.find("static") != std::string::npos;
  };
  if (std::ranges::any_of(layers, is_static))
    return options.full_range ? "more samples, or no --calibrate"
                              : "--full-range, more samples, or no --calibrate";
  if (options.type == WeightType::kInt8 && options.group_size) return "no --group-size";
  if (options.group_size == 0) return "--group-size 32";
  if (options.type == WeightType::kInt8 || options.type == WeightType::kBF16) return "--weights f16";
  return options.type == WeightType::kF16 ? "--weights f32" : "--weights int8";
}

}  // namespace

std::string report_warning(const ConversionReport& report) {
  if (report.options.type == WeightType::kF32) return {};
  if (report.layers.empty())
    return "no layer was quantised: no product or embedding table has weights, or they are narrow already";
  if (!report.error) return "no layer was quantised";
  if (report.error->outputs.empty()) return "the output error was not measured, as " + report.error->obstacle;
  const auto worries = [&](const OutputError& output) {
    const bool is_strict = report.options.type == WeightType::kInt8 && !output.is_cache;
    return output.relative > (is_strict ? kInt8ErrorBound : kWorryingError);
  };
  const std::vector<OutputError> outputs = judged_outputs(*report.error);
  const auto output = std::ranges::find_if(outputs, worries);
  if (output == outputs.end()) return {};
  return fmt::format("the output '{}' changes by {:.3g}%; check the model on real inputs, or use {}",
                     output->name, 100 * output->relative, remedy(report.options, report.layers));
}

std::string report_text(const ConversionReport& report) {
  std::string text =
      fmt::format("wrote {}: {} nodes, {} bytes\n", printable(report.path), report.nodes, report.file_bytes);
  if (report.error)
    text += fmt::format("weights: {} bytes, from {}\n", report.weight_bytes, report.original_weight_bytes);
  text += layer_lines(report.layers);
  if (report.error) text += error_lines(*report.error);
  if (const std::string warning = report_warning(report); !warning.empty())
    text += fmt::format("warning: {}\n", printable(warning));
  return text;
}

}  // namespace npurt
