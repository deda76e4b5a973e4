#include "convert/weights/activation_statistics.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "convert/trials/routes.h"
#include "formats/element.h"
#include "graph/infer.h"

namespace npurt {
namespace {

constexpr int64_t kLeastRows = 32;
// A channel that is quiet on these inputs need not be on real ones.
constexpr double kLeastPower = 0.1;
constexpr double kMostPower = 1e8;

struct ChannelSquares {
  int64_t rows = 0;
  std::vector<double> sums;
  std::vector<double> largest;

  void add(const Tensor& activations) {
    if (activations.count() == 0) return;
    sums.resize(activations.shape.back());
    largest.resize(sums.size());
    rows += activations.count() / activations.shape.back();
    const std::vector<double> elements = to_doubles(activations);
    for (size_t i = 0; i < elements.size(); ++i) {
      const size_t channel = i % sums.size();
      const double square = elements[i] * elements[i];
      sums[channel] += square;
      largest[channel] = std::max(largest[channel], square);
    }
  }
};

// Raises the powers and peaks to those of `squares`.
void include(ActivationStatistics& found, const ChannelSquares& squares) {
  if (squares.rows < kLeastRows) return;
  const std::vector<double>& sums = squares.sums;
  if (!std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); })) return;
  std::vector<double> sorted = sums;
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2];
  if (median == 0) return;
  found.powers.resize(sums.size());
  found.peaks.resize(sums.size());
  const auto raise = [&](float& number, double sum) {
    number = std::max(number, static_cast<float>(std::clamp(sum / median, kLeastPower, kMostPower)));
  };
  for (size_t i = 0; i < sums.size(); ++i) {
    raise(found.powers[i], sums[i]);
    raise(found.peaks[i], squares.largest[i] * static_cast<double>(squares.rows));
  }
}

}  // namespace

std::vector<ActivationStatistics> observe_activations(const Graph& graph, std::span<const ValueId> values,
                                                      SampleInputs samples,
                                                      std::span<const Tokens> short_texts) {
  Graph watched = on_route(graph, samples.empty() ? kBoundedRoute : kUnchangedRoute);
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(watched, env);
  for (const ValueId value : values)
    watched.outputs.push_back({fmt::format("watched {}", value), value, watched.dtype(value)});
  Session session(std::make_shared<const Model>(std::move(watched), ModelOptions{}), 0);
  std::vector<ChannelSquares> squares(values.size());
  const auto add_last_run = [&] {
    for (size_t i = 0; i < values.size(); ++i) squares[i].add(session.output(graph.outputs.size() + i));
  };
  bool is_from_tokens = false;
  try {
    is_from_tokens = holds_only_tokens(
        samples.empty() ? run_on_probe(session, graph, kTuningSeed, Probe::kTokensAlone) : samples[0]);
    if (samples.empty()) add_last_run();
    for (const std::vector<Tensor>& inputs : samples) {
      session.run(inputs);
      add_last_run();
    }
  } catch (const Error&) {
    return {};  // The report says so, as the error cannot be measured either.
  }
  std::vector<ActivationStatistics> found;
  const int64_t runs = std::max<int64_t>(1, std::ssize(samples));
  for (const ChannelSquares& each : squares)
    include(
        found.emplace_back(ActivationStatistics{.rows = each.rows / runs, .is_from_tokens = is_from_tokens}),
        each);
  if (!is_from_tokens || !samples.empty()) return found;
  for (const Tokens tokens : short_texts) {
    if (!run_on_short_texts(session, graph, kTuningSeed, tokens)) continue;
    squares.assign(values.size(), {});
    add_last_run();
    for (size_t i = 0; i < values.size(); ++i) include(found[i], squares[i]);
  }
  return found;
}

}  // namespace npurt
