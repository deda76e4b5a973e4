#include <fmt/format.h>

#include <algorithm>

#include "apps/common/printable.h"
#include "apps/inspect/inspection.h"

namespace npurt {
namespace {

std::string ports_text(std::string_view title, std::span<const Port> ports) {
  std::string text = fmt::format("{}:\n", title);
  for (const Port& port : ports) text += "  " + printable(port.name + ": " + port_type_text(port)) + '\n';
  return text;
}

// A list of labels would fill the screen.
std::string shortened(std::string_view text) {
  constexpr size_t kShownBytes = 100;
  if (text.size() <= kShownBytes) return printable(text);
  size_t end = kShownBytes;
  while (end > kShownBytes - 3 && (text[end] & 0xc0) == 0x80) --end;  // Not within a character.
  return fmt::format("{}... ({} bytes)", printable(text.substr(0, end)), text.size());
}

std::string metadata_text(const Metadata& metadata) {
  std::string lines = metadata.empty() ? "" : "metadata:\n";
  for (const auto& [key, text] : metadata)
    lines += fmt::format("  {}: {}\n", shortened(key), shortened(text));
  return lines;
}

// Relative to the bytes that the elements themselves take.
double overhead_percent(int64_t bytes, int64_t padding_bytes) {
  return 100.0 * static_cast<double>(padding_bytes) /
         static_cast<double>(std::max<int64_t>(bytes - padding_bytes, 1));
}

std::string quantization_text(const std::optional<Quantization>& quantization) {
  if (!quantization) return {};
  return fmt::format(
      " (a {} for each {})",
      !quantization->zero_point ? "scale" : (quantization->scale ? "scale and a zero point" : "zero point"),
      shape_text(quantization->group_sizes));
}

std::string weights_text(const std::vector<WeightInfo>& weights) {
  constexpr std::string_view kRow = "  {:<13} {:<18} {:<22} {:<11} {:>10} {:>8}  {}\n";
  std::string rows =
      fmt::format(kRow, "dtype", "base sizes", "storage sizes", "format", "bytes", "padding", "name");
  int64_t bytes = 0;
  int64_t padding_bytes = 0;
  for (const WeightInfo& weight : weights) {
    rows += fmt::format(kRow, dtype_name(weight.desc.dtype), shape_text(weight.desc.base_sizes),
                        shape_text(weight.desc.storage_sizes), format_name(weight.desc.format), weight.bytes,
                        fmt::format("{:.1f}%", overhead_percent(weight.bytes, weight.padding_bytes)),
                        printable(weight.name) + quantization_text(weight.quantization));
    bytes += weight.bytes;
    padding_bytes += weight.padding_bytes;
  }
  return fmt::format("weights: {}, {} bytes, {:.1f}% padding overhead\n{}", weights.size(), bytes,
                     overhead_percent(bytes, padding_bytes), weights.empty() ? "" : rows);
}

// Each line of `body` under the label, which only the first shows.
std::string detail(std::string_view label, std::string_view body) {
  std::string text;
  for (; !body.empty(); label = "") {
    const std::string_view line = body.substr(0, body.find('\n'));
    text += fmt::format("        {:<9}{}\n", label, printable(line));
    body.remove_prefix(std::min(line.size() + 1, body.size()));
  }
  return text;
}

std::string plan_text(const PlanReport& plan) {
  std::string steps;
  int kernels = 0;
  int conversions = 0;
  int references = 0;
  int fallbacks = 0;
  const bool has_device =
      std::any_of(plan.kernels.begin(), plan.kernels.end(), [](const KernelReport& kernel) {
        return kernel.is_fallback || (kernel.device != "cpu" && kernel.device != "reference");
      });
  for (const KernelReport& kernel : plan.kernels) {
    const std::string launch = kernel.at_bind ? "bind" : std::to_string(kernel.launch);
    steps += fmt::format("  {:>4}  {}: {}\n", launch, kernel.kernel, fmt::join(kernel.ops, " "));
    if (has_device)
      steps += detail("on", kernel.is_fallback ? kernel.device + ", as a fallback" : kernel.device);
    steps += detail("nodes", fmt::to_string(fmt::join(kernel.nodes, ", ")));
    steps += detail("gives", fmt::to_string(fmt::join(kernel.outputs, "\n")));
    steps += detail("why", kernel.reason) + detail("bytecode", kernel.bytecode);
    if (kernel.at_bind) continue;
    ++kernels;
    conversions += kernel.is_conversion ? 1 : 0;
    fallbacks += kernel.is_fallback ? 1 : 0;
    references += kernel.is_reference ? 1 : 0;
  }
  for (const std::string& guard : plan.guards) steps += "  assumes " + printable(guard) + '\n';
  if (!plan.deferred.empty())
    steps += "  the rest is planned at run time: " + printable(plan.deferred) + '\n';
  return fmt::format("plan: {} kernels a run, {} of them conversions, {} on the reference{}\n{}", kernels,
                     conversions, references,
                     has_device ? fmt::format(", {} falling back to the CPU", fallbacks) : "", steps);
}

}  // namespace

std::string inspection_text(const Inspection& inspection) {
  const ModelFile& file = inspection.file;
  std::string text = inspection.imported_from.empty()
                         ? fmt::format("format version {}", file.format_version)
                         : fmt::format("{}, converted in memory", inspection.imported_from);
  if (!file.producer.empty()) text += ", written by " + printable(file.producer);
  text += fmt::format(", {} nodes\n", file.graph.nodes.size());
  text += ports_text("inputs", inspection.required_inputs());
  if (!file.optional.defaults.empty()) text += ports_text("optional inputs", inspection.optional_inputs());
  if (!file.optional.folded.empty())
    text +=
        fmt::format("inputs with default values, folded in as weights: {}\n", file.optional.folded.size());
  text += ports_text("outputs", file.graph.outputs);
  if (!file.ties.empty()) text += "state:\n";
  for (const Tie& tie : file.ties)
    text += "  " + printable(file.graph.inputs[tie.input].name + '=' + file.graph.outputs[tie.output].name) +
            '\n';
  text += metadata_text(file.metadata) + weights_text(inspection.weights);
  if (inspection.plan) text += plan_text(*inspection.plan);
  if (inspection.verified) {
    text += file.weights_without_checksum == 0
                ? "verified: every weight matches its checksum\n"
                : fmt::format("verified, but for {} weights that have no checksum\n",
                              file.weights_without_checksum);
  }
  return text;
}

}  // namespace npurt
