#include "convert/input_powers.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "convert/probe_inputs.h"
#include "formats/element.h"
#include "graph/infer.h"

namespace npurt {
namespace {

// Not the seed of the inputs that measure the error.
constexpr unsigned kSeed = 2;
constexpr int64_t kLeastRows = 32;
// A channel that is quiet on these inputs need not be on real ones.
constexpr double kLeastPower = 0.1;
constexpr double kMostPower = 1e8;

std::vector<float> powers_of(const Tensor& rows) {
  if (rows.count() == 0 || rows.count() / rows.shape.back() < kLeastRows) return {};
  std::vector<double> sums(rows.shape.back());
  const std::vector<double> elements = to_doubles(rows);
  for (size_t i = 0; i < elements.size(); ++i) sums[i % sums.size()] += elements[i] * elements[i];
  if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); })) return {};
  std::vector<double> sorted = sums;
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2];
  std::vector<float> powers;
  for (size_t i = 0; median > 0 && i < sums.size(); ++i)
    powers.push_back(static_cast<float>(std::clamp(sums[i] / median, kLeastPower, kMostPower)));
  return powers;
}

}  // namespace

std::map<ValueId, std::vector<float>> observe_input_powers(const Graph& graph,
                                                           std::span<const ValueId> values) {
  Graph watched = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(watched, env);
  for (const ValueId value : values)
    watched.outputs.push_back({fmt::format("watched {}", value), value, watched.dtype(value)});
  Session session(std::make_shared<const Model>(std::move(watched), ModelOptions{}), 0);
  try {
    // Any token is a real one, but random floats resemble no real features, and would mislead.
    const auto holds_floats = [](const Tensor& input) { return is_float(input.dtype) && input.count() != 0; };
    if (std::ranges::any_of(run_on_probe(session, graph, kSeed), holds_floats)) return {};
  } catch (const Error&) {
    return {};  // The report says so, as the error cannot be measured either.
  }
  std::map<ValueId, std::vector<float>> found;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::vector<float> powers = powers_of(session.output(graph.outputs.size() + i)); !powers.empty())
      found.emplace(values[i], std::move(powers));
  }
  return found;
}

}  // namespace npurt
