#include "convert/activation_statistics.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "convert/probe_inputs.h"
#include "formats/element.h"
#include "graph/infer.h"

namespace npurt {
namespace {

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

std::vector<ActivationStatistics> observe_activations(const Graph& graph, std::span<const ValueId> values,
                                                      bool adds_short_texts) {
  Graph watched = graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(watched, env);
  for (const ValueId value : values)
    watched.outputs.push_back({fmt::format("watched {}", value), value, watched.dtype(value)});
  Session session(std::make_shared<const Model>(std::move(watched), ModelOptions{}), 0);
  bool is_from_tokens = false;
  try {
    is_from_tokens = holds_only_tokens(run_on_probe(session, graph, kTuningSeed));
  } catch (const Error&) {
    return {};  // The report says so, as the error cannot be measured either.
  }
  std::vector<ActivationStatistics> found;
  for (size_t i = 0; i < values.size(); ++i) {
    const Tensor& rows = session.output(graph.outputs.size() + i);
    found.push_back({rows.count() / rows.shape.back(), powers_of(rows), is_from_tokens});
  }
  if (!adds_short_texts || !is_from_tokens || !run_on_short_texts(session, graph, kTuningSeed)) return found;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::vector<float> others = powers_of(session.output(graph.outputs.size() + i));
    std::vector<float>& powers = found[i].powers;
    powers.resize(std::max(powers.size(), others.size()));
    for (size_t k = 0; k < others.size(); ++k) powers[k] = std::max(powers[k], others[k]);
  }
  return found;
}

}  // namespace npurt
