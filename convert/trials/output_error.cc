#include "convert/trials/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "base/error.h"
#include "convert/trials/data_flow.h"
#include "convert/trials/decisions.h"
#include "convert/trials/routes.h"
#include "formats/element.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// Two routes whose outputs are this near took the same branches, with other fusions at most.
constexpr double kSameRouteError = 1e-5;

void collect_constants(const Graph& graph, WeightSet& constants) {
  for (const Value& value : graph.values) {
    if (value.constant) constants.insert(value.constant.get());
  }
  for (const Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) collect_constants(*subgraph, constants);
  }
}

bool have_same_outputs(const Baseline::Run& a, const Baseline::Run& b) {
  return std::ranges::equal(a.outputs, b.outputs, [](const Tensor& x, const Tensor& y) {
    Difference difference;
    difference.add(x, y);
    return x.shape == y.shape && difference.relative() <= kSameRouteError &&
           (is_float(x.dtype) || std::ranges::equal(x.bytes(), y.bytes()));
  });
}

// By an output's index, and whether it is the error before that output's decision.
using WorstErrors = std::map<std::pair<size_t, bool>, OutputError>;

void add_errors(const Baseline::Case& wanted, const Graph& quantized, const std::vector<bool>& is_cache,
                WorstErrors& worst) {
  Graph graph = on_route(quantized, wanted.route);
  const size_t count = quantized.outputs.size();
  std::vector<size_t> decided = expose_decision_inputs(graph);
  if (graph.outputs.size() != wanted.runs[0].outputs.size()) decided.clear();
  Session session(std::make_shared<const Model>(std::move(graph), ModelOptions{}), 0);
  std::vector<Difference> differences(count + decided.size());
  for (const Baseline::Run& run : wanted.runs) {
    session.run(run.inputs);
    // Only while a decision's inputs are unchanged is its result sure to line up with the original's.
    std::vector<bool> may_differ(count);
    for (size_t i = count; i < differences.size(); ++i) {
      differences[i].add(run.outputs[i], session.output(i));
      if (differences[i].squares > 0) may_differ[decided[i - count]] = true;
    }
    for (size_t i = 0; i < count; ++i) {
      if (!may_differ[i]) differences[i].add(run.outputs[i], session.output(i));
    }
  }
  for (size_t i = 0; i < differences.size(); ++i) {
    const Difference& d = differences[i];
    if (d.original_squares == 0 && d.squares == 0) continue;
    const size_t output = i < count ? i : decided[i - count];
    OutputError& error = worst[{output, i >= count}];
    error = {quantized.outputs[output].name + (i < count ? "" : " before its decision"),
             std::max(error.relative, d.relative()), std::max(error.largest, d.largest), is_cache[output]};
  }
}

// Whether every float is 0 or 1, as a classifier's are on inputs in the wrong units. No rounding shows in
// them.
bool are_saturated(const Baseline& baseline) {
  constexpr double kMargin = 1e-6;
  for (const Baseline::Case& each : baseline.cases()) {
    for (const Baseline::Run& run : each.runs) {
      for (const Tensor& output : run.outputs) {
        const auto is_end = [](double x) {
          return std::abs(x) < kMargin || std::abs(std::abs(x) - 1) < kMargin;
        };
        if (is_float(output.dtype) && !std::ranges::all_of(to_doubles(output), is_end)) return false;
      }
    }
  }
  return true;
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

double Difference::relative() const { return squares == 0 ? 0 : std::sqrt(squares / original_squares); }

void Difference::add(const Tensor& original, const Tensor& quantized) {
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

bool Baseline::Case::holds_any(const WeightSet& others) const {
  return std::ranges::any_of(others, [&](const StoredTensor* other) { return weights.contains(other); });
}

Baseline::Baseline(const Graph& original, SampleInputs samples, unsigned seed)
    : is_cache_(find_cache_outputs(original)) {
  add_route(original, samples.empty() ? kBoundedRoute : kUnchangedRoute, samples, seed);
  std::vector<Case> unforced = std::exchange(cases_, {});
  for (int route = 0, count = route_count(original); route < count; ++route)
    add_route(original, route, samples, seed);
  // These hold every branch, so they would take part in every trial.
  std::erase_if(unforced, [&](const Case& each) {
    return std::ranges::any_of(cases_, [&](const Case& forced) {
      return std::ranges::equal(each.runs, forced.runs, have_same_outputs);
    });
  });
  cases_.insert(cases_.begin(), unforced.begin(), unforced.end());
}

void Baseline::add_route(const Graph& original, int route, SampleInputs samples, unsigned seed) {
  try {
    std::set<const Graph*> entered;
    Graph graph = on_route(original, route, &entered);
    expose_decision_inputs(graph);
    WeightSet weights;
    collect_constants(graph, weights);
    int64_t weight_count = 0;
    for (const StoredTensor* constant : weights) weight_count += element_count(constant->desc.base_sizes);
    Session session(std::make_shared<const Model>(graph, ModelOptions{}), 0);
    const auto last_run = [&](const std::vector<Tensor>& inputs) {
      Run run{inputs};
      for (size_t i = 0; i < graph.outputs.size(); ++i) {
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
    if (samples.empty()) runs.push_back(last_run(run_on_probe(session, graph, seed, Probe::kAllInputs)));
    cases_.push_back({route, runs, weights, weight_count});
    if (route >= 0) forced_.merge(entered);
    const std::vector<Tensor> negated = with_bools_negated(runs[0].inputs);
    if (route != kBoundedRoute || negated.empty()) return;
    session.run(negated);
    cases_.push_back({route, {last_run(negated)}, weights, weight_count});
  } catch (const Error& error) {
    if (problem_.empty()) problem_ = error.what();
  }
}

std::vector<OutputError> Baseline::errors_of(const Graph& quantized) const {
  WorstErrors worst;
  for (const Case& each : cases_) add_errors(each, quantized, is_cache_, worst);
  std::vector<OutputError> errors;
  for (const auto& [index, error] : worst) errors.push_back(error);
  return errors;
}

std::vector<double> Baseline::case_errors(const Graph& quantized, const WeightSet& changed,
                                          double cache_share) const {
  std::vector<double> errors;
  for (const Case& each : cases_) {
    WorstErrors worst;
    if (each.holds_any(changed)) add_errors(each, quantized, is_cache_, worst);
    double& relative = errors.emplace_back();
    for (const auto& [index, error] : worst)
      relative = std::max(relative, error.relative * (error.is_cache ? cache_share : 1));
  }
  return errors;
}

ErrorReport measure_output_error(const Graph& original, const Graph& quantized, SampleInputs samples) {
  ErrorReport report{.on_samples = !samples.empty()};
  const Baseline baseline(original, samples, kReportSeed);
  std::string problem = baseline.cases().empty() ? baseline.problem() : "";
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
  } else if (!report.on_samples &&
             std::ranges::all_of(report.outputs,
                                 [](const OutputError& error) { return error.relative < kSameRouteError; }) &&
             are_saturated(baseline)) {
    report.outputs.clear();
    report.obstacle = "the model saturates on generated inputs; --calibrate gives real ones";
  }
  return report;
}

}  // namespace npurt
