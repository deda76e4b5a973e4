#include "convert/error_growth.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/cpu/pack_weights.h"
#include "base/error.h"
#include "convert/routes.h"
#include "formats/element.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

constexpr double kWeightNoise = 0.01;  // About int8's. bfloat16 can still hold it.
// An error that is never forgotten grows at least as the root of the steps, so it passes kMostGrowth early.
constexpr int kMostSteps = 64;
constexpr double kMostGrowth = 2;
// The states have come to rest once they move by this share of their first move.
constexpr double kRestingMove = 1e-4;
// A cell that saturates forgets its errors on strong inputs, and keeps them on quiet ones.
constexpr double kInputGains[] = {1, 1.0 / 32};

// From the best news to the worst.
enum class Growth { kBounded, kUnknown, kBuildsUp };

std::vector<Tensor> with_floats_scaled(std::vector<Tensor> inputs, double gain) {
  for (Tensor& input : inputs) {
    if (!is_float(input.dtype)) continue;
    std::vector<double> numbers = to_doubles(input);
    for (double& number : numbers) number *= gain;
    input = from_doubles(input.dtype, input.shape, numbers);
  }
  return inputs;
}

Graph with_noise(Graph graph, const WeightSet& weights, std::mt19937& random) {
  for (Value& value : graph.values) {
    if (!weights.contains(value.constant.get())) continue;
    const Tensor plain = to_plain(*value.constant);
    std::vector<double> numbers = to_doubles(plain);
    for (double& number : numbers) number *= random() % 2 == 0 ? 1 + kWeightNoise : 1 - kWeightNoise;
    value.constant =
        std::make_shared<const StoredTensor>(as_stored(from_doubles(plain.dtype, plain.shape, numbers)));
  }
  for (Node& node : graph.nodes) {
    for (const auto& [name, subgraph] : subgraphs_of(node))
      node.attributes.set(name, std::make_shared<const Graph>(with_noise(*subgraph, weights, random)));
  }
  return graph;
}

// Elements that `b` lacks count as 0.
double distance_between(const std::vector<double>& a, const std::vector<double>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - (i < b.size() ? b[i] : 0), 2);
  return std::sqrt(squares);
}

// A model whose tied inputs follow its outputs, while the others stay as they are.
struct FedBackModel {
  Session session;
  std::vector<Tensor> inputs;

  FedBackModel(Graph graph, std::vector<Tensor> first_inputs)
      : session(std::make_shared<const Model>(std::move(graph), ModelOptions{}), 0),
        inputs(std::move(first_inputs)) {}

  void step(std::span<const Tie> ties) {
    session.run(inputs);
    for (const Tie& tie : ties) {
      const Tensor& next = session.output(tie.output);
      inputs[tie.input] = Tensor::copy_of(next.dtype, next.shape, next.bytes());
    }
  }
};

Growth growth_of(FedBackModel exact, FedBackModel noisy, std::span<const Tie> ties) {
  struct History {
    std::vector<double> last;
    size_t first_count = 0;
    double largest_norm = 0;  // Errors are relative to this, as a state that fades takes its error with it.
    double first_error = 0;   // That is not 0.
  };
  std::vector<History> states(ties.size());
  double first_move = 0;
  for (int step = 0; step < kMostSteps; ++step) {
    exact.step(ties);
    noisy.step(ties);
    double move = 0;
    for (size_t i = 0; i < ties.size(); ++i) {
      History& state = states[i];
      std::vector<double> now = to_doubles(exact.inputs[ties[i].input]);
      if (state.first_count == 0) state.first_count = now.size();
      // No state outgrows the steps, but an upscaled image does.
      if (now.size() > state.first_count * (step + 2)) return Growth::kBounded;
      state.largest_norm = std::max(state.largest_norm, distance_between(now, {}));
      const double difference = distance_between(now, to_doubles(noisy.inputs[ties[i].input]));
      const double error = difference == 0 ? 0 : difference / state.largest_norm;
      if (!std::isfinite(error)) return Growth::kUnknown;
      if (state.first_error == 0) state.first_error = error;
      if (error > kMostGrowth * state.first_error) return Growth::kBuildsUp;
      move += distance_between(now, state.last);
      state.last = std::move(now);
    }
    if (step == 1) first_move = move;
    if (step >= 1 && move <= kRestingMove * first_move) break;
  }
  // These inputs may reset the states, or mask the layers.
  const bool shows_error =
      std::ranges::any_of(states, [](const History& state) { return state.first_error > 0; });
  return first_move > 0 && shows_error ? Growth::kBounded : Growth::kUnknown;
}

}  // namespace

bool error_may_build_up(const Graph& graph, const Baseline& baseline, std::span<const Tie> ties,
                        const WeightSet& weights) {
  std::mt19937 random(kTuningSeed);
  Graph noisy = with_noise(graph, weights, random);
  pack_weights(noisy);
  WeightSet doubtful = weights;
  for (const Baseline::Case& each : baseline.cases()) {
    if (!each.holds_any(weights)) continue;
    Growth growth = Growth::kBounded;
    try {
      for (const double gain : kInputGains) {
        const std::vector<Tensor> inputs = with_floats_scaled(each.runs[0].inputs, gain);
        growth = std::max(growth, growth_of({on_route(graph, each.route), inputs},
                                            {on_route(noisy, each.route), inputs}, ties));
        if (growth == Growth::kBuildsUp) return true;
      }
    } catch (const Error&) {
      continue;  // Other inputs may have to change with the states.
    }
    // A route that is not forced need not run all that it holds.
    if (growth == Growth::kBounded && (each.route >= 0 || route_count(graph) == 0))
      std::erase_if(doubtful, [&](const StoredTensor* layer) { return each.weights.contains(layer); });
  }
  return !doubtful.empty();
}

}  // namespace npurt
