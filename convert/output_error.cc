#include "convert/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "convert/probe_inputs.h"
#include "formats/element.h"

namespace npurt {
namespace {

struct Difference {
  double squares = 0;
  double original_squares = 0;
  double largest = 0;

  double relative() const { return squares == 0 ? 0 : std::sqrt(squares / original_squares); }

  void add(const Tensor& original, const Tensor& quantized) {
    if (!is_float(original.dtype) || original.shape != quantized.shape) return;
    for (int64_t i = 0, end = original.count(); i < end; ++i) {
      const double wanted = load_double(original.dtype, original.data, i);
      if (!std::isfinite(wanted)) continue;
      const double got = load_double(quantized.dtype, quantized.data, i);
      const double size = std::isnan(got) ? std::numeric_limits<double>::infinity() : std::abs(got - wanted);
      squares += size * size;
      original_squares += wanted * wanted;
      largest = std::max(largest, size);
    }
  }
};

}  // namespace

ErrorReport measure_output_error(const Graph& original, const Graph& quantized,
                                 std::span<const std::vector<Tensor>> samples) {
  ErrorReport report{.on_samples = !samples.empty()};
  Session before(std::make_shared<const Model>(original, ModelOptions{}), 0);
  Session after(std::make_shared<const Model>(quantized, ModelOptions{}), 0);
  std::vector<Difference> differences(original.outputs.size());
  const auto compare = [&](const std::vector<Tensor>& inputs) {
    after.run(inputs);
    for (size_t i = 0; i < differences.size(); ++i) differences[i].add(before.output(i), after.output(i));
  };
  for (const std::vector<Tensor>& inputs : samples) {
    before.run(inputs);
    compare(inputs);
  }
  try {
    if (samples.empty()) compare(run_on_probe(before, original, kReportSeed));
  } catch (const Error& error) {
    report.obstacle = fmt::format("the model does not run on generated inputs: {}", error.what());
    return report;
  }
  for (size_t i = 0; i < differences.size(); ++i) {
    const Difference& d = differences[i];
    if (d.original_squares > 0 || d.squares > 0)
      report.outputs.push_back({original.outputs[i].name, d.relative(), d.largest});
  }
  if (report.outputs.empty())
    report.obstacle = "the model has no finite float output that keeps its shape and is not all zeros";
  return report;
}

double worst_relative_error(const Session& original, const Session& quantized, size_t outputs) {
  double worst = 0;
  for (size_t i = 0; i < outputs; ++i) {
    Difference difference;
    difference.add(original.output(i), quantized.output(i));
    worst = std::max(worst, difference.relative());
  }
  return worst;
}

}  // namespace npurt
