#include "convert/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "base/error.h"
#include "convert/routes.h"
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

std::shared_ptr<const Model> model_on_route(const Graph& graph, int route) {
  return std::make_shared<const Model>(on_route(graph, route), ModelOptions{});
}

// For a layer that a flag selects with Where. Empty without a bool.
std::vector<Tensor> with_bools_negated(std::vector<Tensor> inputs) {
  if (std::ranges::count(inputs, DType::kBool, &Tensor::dtype) == 0) return {};
  for (Tensor& input : inputs) {
    if (input.dtype != DType::kBool) continue;
    std::vector<double> truths = to_doubles(input);
    for (double& truth : truths) truth = 1 - truth;
    input = from_doubles(DType::kBool, input.shape, truths);
  }
  return inputs;
}

}  // namespace

Baseline::Baseline(const Graph& original, SampleInputs samples, unsigned seed) {
  add_route(original, samples.empty() ? kBoundedRoute : kUnchangedRoute, samples, seed);
  for (int route = 0, count = route_count(original); route < count; ++route)
    add_route(original, route, samples, seed);
}

void Baseline::add_route(const Graph& original, int route, SampleInputs samples, unsigned seed) {
  const size_t earlier_cases = cases_.size();
  try {
    Session session(model_on_route(original, route), 0);
    const auto last_run = [&](const std::vector<Tensor>& inputs) {
      Run run{inputs};
      for (size_t i = 0; i < original.outputs.size(); ++i) {
        const Tensor& output = session.output(i);
        run.outputs.push_back(Tensor::copy_of(output.dtype, output.shape, output.bytes()));
      }
      return run;
    };
    std::vector<Run> runs;
    for (const std::vector<Tensor>& inputs : samples) {
      session.run(inputs);
      runs.push_back(last_run(inputs));
    }
    if (samples.empty()) runs.push_back(last_run(run_on_probe(session, on_route(original, route), seed)));
    cases_.push_back({route, runs});
    const std::vector<Tensor> negated = with_bools_negated(runs[0].inputs);
    if (!samples.empty() || route != kBoundedRoute || negated.empty()) return;
    session.run(negated);
    cases_.push_back({route, {last_run(negated)}});
  } catch (const Error& error) {
    if (cases_.size() == earlier_cases) failed_routes_.push_back(route);
    if (problem_.empty()) problem_ = error.what();
  }
}

size_t Baseline::runs() const {
  size_t count = 0;
  for (const Case& each : cases_) count += each.runs.size();
  return count;
}

std::vector<OutputError> Baseline::errors_of(const Graph& quantized) const {
  std::map<size_t, OutputError> worst;
  for (const auto& [route, runs] : cases_) {
    Session session(model_on_route(quantized, route), 0);
    std::vector<Difference> differences(quantized.outputs.size());
    for (const Run& run : runs) {
      session.run(run.inputs);
      for (size_t i = 0; i < differences.size(); ++i) differences[i].add(run.outputs[i], session.output(i));
    }
    for (size_t i = 0; i < differences.size(); ++i) {
      const Difference& d = differences[i];
      if (d.original_squares == 0 && d.squares == 0) continue;
      OutputError& error = worst[i];
      error = {quantized.outputs[i].name, std::max(error.relative, d.relative()),
               std::max(error.largest, d.largest)};
    }
  }
  std::vector<OutputError> errors;
  for (const auto& [index, error] : worst) errors.push_back(error);
  return errors;
}

ErrorReport measure_output_error(const Graph& original, const Graph& quantized, SampleInputs samples) {
  ErrorReport report{.on_samples = !samples.empty()};
  const Baseline baseline(original, samples, kReportSeed);
  std::string problem = baseline.runs() == 0 ? baseline.problem() : "";
  try {
    report.outputs = baseline.errors_of(quantized);
  } catch (const Error& error) {
    if (report.on_samples) throw;
    problem = error.what();
  }
  if (!problem.empty()) {
    report.obstacle = "the model does not run on generated inputs: " + problem;
  } else if (report.outputs.empty()) {
    report.obstacle = "the model has no finite float output that keeps its shape and is not all zeros";
  }
  return report;
}

}  // namespace npurt
