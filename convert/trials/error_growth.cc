#include "convert/trials/error_growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "backends/cpu/pack_weights.h"
#include "base/error.h"
#include "convert/trials/routes.h"
#include "convert/trials/varying_values.h"
#include "formats/element.h"
#include "graph/infer.h"
#include "graph/op_def.h"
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

// A long run has this many steps, or in a large model fewer, for about kLongRunWork multiplications.
constexpr int64_t kLongRun = 1024;
constexpr double kLongRunWork = 3e10;
constexpr double kElementWork = 256;  // What it costs to generate an input's element, in multiplications.
// Errors are pooled over this many comparisons, since an output of one number may pass through 0.
constexpr int64_t kPooledSteps = 16;
constexpr int64_t kStepsPerComparison = 4;
// A model that forgets sums the errors of a few steps too. With kWeightNoise, this stays under
// kInt8ErrorBound.
constexpr double kMostLongGrowth = 3;

// Of two trials of the same cycle. One that showed nothing does not outweigh the other.
Growth either_of(Growth a, Growth b) {
  return a == Growth::kBuildsUp || b == Growth::kBuildsUp ? Growth::kBuildsUp : std::min(a, b);
}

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

Graph noisy_copy(const Graph& graph, const WeightSet& weights) {
  std::mt19937 random(kTuningSeed);
  Graph noisy = with_noise(graph, weights, random);
  pack_weights(noisy);
  return noisy;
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

// For each output, the norm of the difference over the norm, of all the runs that were added.
class PooledErrors {
 public:
  void add(const Session& exact, const Session& noisy, size_t outputs) {
    sums_.resize(outputs);
    for (size_t i = 0; i < outputs; ++i) sums_[i].add(exact.output(i), noisy.output(i));
  }

  Growth growth_since(const PooledErrors& first) const {
    Growth growth = Growth::kBounded;
    for (size_t i = 0; i < sums_.size(); ++i) {
      const double first_error = first.sums_[i].relative();
      if (sums_[i].relative() > kMostLongGrowth * std::max(first_error, kWeightNoise))
        return Growth::kBuildsUp;
      // These inputs have driven the output to infinity or NaN, or to zeros.
      if (first_error > 0 && sums_[i].original_squares == 0) growth = Growth::kUnknown;
    }
    return growth;
  }

 private:
  std::vector<Difference> sums_;
};

std::vector<Shape> shapes_of(std::span<const Tensor> tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape);
  return shapes;
}

int64_t affordable_steps(const Baseline::Case& start, std::span<const Tensor> data) {
  const auto weights = static_cast<double>(start.weight_count);
  double work = weights;
  for (const Tensor& input : data) {
    if (input.count() == 0) continue;
    const int64_t width = is_float(input.dtype) && !input.shape.empty() ? input.shape.back() : 1;
    work = std::max(
        work, static_cast<double>(input.count()) * (weights / static_cast<double>(width) + kElementWork));
  }
  return static_cast<int64_t>(std::clamp<double>(kLongRunWork / work, kPooledSteps, kLongRun));
}

// Whether the states' next values depend on their present ones. A flag among the inputs may reset them.
bool remembers(FedBackModel& model, std::span<const Tensor> earlier, std::span<const Tie> ties) {
  const std::vector<Tensor> present = model.inputs;
  model.step(ties);
  const std::vector<Tensor> next = std::exchange(model.inputs, present);
  for (const Tie& tie : ties) {
    if (is_float(present[tie.input].dtype) && present[tie.input].shape == earlier[tie.input].shape)
      model.inputs[tie.input] = earlier[tie.input];
  }
  model.step(ties);
  return std::ranges::any_of(ties, [&](const Tie& tie) {
    return !std::ranges::equal(next[tie.input].bytes(), model.inputs[tie.input].bytes());
  });
}

Growth growth_in_states(const Graph& exact_graph, const Graph& noisy_graph, const Baseline::Case& start,
                        SampleInputs samples, std::span<const Tie> ties, double gain) {
  std::vector<Tensor> inputs = start.runs[0].inputs;
  std::vector<Shape> shapes = shapes_of(inputs);
  // From empty states, the first step's error is that of the layers alone.
  for (const Tie& tie : ties) {
    Tensor& state = inputs[tie.input];
    if (is_float(state.dtype))
      state = from_doubles(state.dtype, state.shape, std::vector<double>(state.count()));
    shapes[tie.input] = {0};
  }
  std::vector<size_t> changing;  // Bools stay, as the baseline has a case for each value.
  std::vector<Tensor> data;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::ranges::count(ties, i, &Tie::input) != 0 || inputs[i].dtype == DType::kBool) continue;
    changing.push_back(i);
    data.push_back(inputs[i]);
  }
  FedBackModel exact(exact_graph, inputs);
  FedBackModel noisy(noisy_graph, inputs);
  std::mt19937 random(kTuningSeed);
  PooledErrors first;
  PooledErrors latest;
  std::vector<Tensor> after_first;
  const int64_t steps = affordable_steps(start, data);
  for (int64_t step = 0; step < steps; ++step) {
    const std::vector<Tensor> drawn =
        samples.empty() ? random_inputs(exact_graph, shapes, random()) : samples[random() % samples.size()];
    for (const size_t i : changing) {
      if (drawn[i].shape != shapes[i]) continue;
      exact.inputs[i] = noisy.inputs[i] = gain == 1 ? drawn[i] : with_floats_scaled({drawn[i]}, gain)[0];
    }
    exact.step(ties);
    noisy.step(ties);
    if (step == 0) {
      first.add(exact.session, noisy.session, exact_graph.outputs.size());
      after_first = exact.inputs;
      continue;
    }
    // No state outgrows the steps, but an upscaled image does.
    for (const Tie& tie : ties) {
      if (exact.inputs[tie.input].count() > after_first[tie.input].count() * (step + 2))
        return Growth::kBounded;
    }
    if (step % kStepsPerComparison == 0) latest.add(exact.session, noisy.session, exact_graph.outputs.size());
    if ((step + 1) % (kPooledSteps * kStepsPerComparison) != 0 && step + 1 != steps) continue;
    if (const Growth growth = std::exchange(latest, {}).growth_since(first); growth != Growth::kBounded)
      return growth;
  }
  return remembers(exact, after_first, ties) ? Growth::kBounded : Growth::kUnknown;
}

// The part of a model that ends in a Loop, in its exact and its noisy form.
class LoopTrial {
 public:
  // With a `trips` of 0, the Loop keeps its own count.
  LoopTrial(const Graph& exact, const Graph& noisy, size_t loop, int64_t trips)
      : exact_(up_to_loop(exact, loop, trips), 0),
        noisy_(up_to_loop(noisy, loop, trips), 0),
        outputs_(exact.nodes[loop].outputs.size()) {}

  PooledErrors run(const std::vector<Tensor>& inputs) {
    exact_.run(inputs);
    noisy_.run(inputs);
    PooledErrors errors;
    errors.add(exact_, noisy_, outputs_);
    return errors;
  }

  // The elements of the first outputs, which are the carried values, on these inputs.
  int64_t count_elements(const std::vector<Tensor>& inputs, int64_t outputs) {
    exact_.run(inputs);
    int64_t elements = 0;
    for (int64_t i = 0; i < outputs; ++i) elements += exact_.output(i).count();
    return elements;
  }

 private:
  static std::shared_ptr<const Model> up_to_loop(Graph graph, size_t loop, int64_t trips) {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(graph, env);
    graph.outputs.clear();
    for (const ValueId output : graph.nodes[loop].outputs)
      graph.outputs.push_back({fmt::to_string(output), output, graph.dtype(output)});
    if (trips > 0) {
      graph.nodes[loop].inputs[0] = static_cast<ValueId>(graph.values.size());
      const Tensor count = Tensor::of(DType::kI64, {}, std::vector{trips});
      graph.values.push_back({.constant = std::make_shared<const StoredTensor>(as_stored(count))});
    }
    remove_dead_code(graph);
    return std::make_shared<const Model>(std::move(graph), ModelOptions{});
  }

  Session exact_;
  Session noisy_;
  size_t outputs_;
};

// Nothing says which open axis a Loop runs along, so each in turn gets `steps` elements.
std::vector<std::vector<Tensor>> longer_inputs(const Graph& graph, const std::vector<Tensor>& inputs,
                                               int64_t steps) {
  constexpr size_t kSequenceAxes = 3;
  constexpr int64_t kMostElements = 1 << 22;
  std::vector<std::vector<Tensor>> longer;
  for (size_t axis = 0; axis < kSequenceAxes; ++axis) {
    std::vector<Shape> shapes = shapes_of(inputs);
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto& dims = graph.inputs[i].dims;
      if (dims && axis < dims->size() && (*dims)[axis].size < 0)
        shapes[i][axis] = std::max(shapes[i][axis], steps);
    }
    const auto fits = [&](const Shape& shape) { return element_count(shape) <= kMostElements; };
    if (shapes != shapes_of(inputs) && std::ranges::all_of(shapes, fits))
      longer.push_back(random_inputs(graph, shapes, kTuningSeed));
  }
  return longer;
}

Growth growth_in_loop(const Graph& exact, const Graph& noisy, size_t loop, const Baseline::Case& start,
                      SampleInputs samples) {
  const Node& node = exact.nodes[loop];
  const std::vector<Tensor>& inputs = start.runs[0].inputs;
  const int64_t steps = affordable_steps(start, inputs);
  std::vector<std::vector<Tensor>> all_inputs(samples.begin(), samples.end());
  if (samples.empty()) {
    all_inputs = longer_inputs(exact, inputs, steps);
    all_inputs.insert(all_inputs.begin(), inputs);
  }
  LoopTrial one_trip(exact, noisy, loop, 1);
  const auto growth_in = [&](int64_t trips) {
    LoopTrial trial(exact, noisy, loop, trips);
    Growth growth = Growth::kUnknown;
    for (const std::vector<Tensor>& given : all_inputs) {
      try {
        for (const double gain : kInputGains) {
          const std::vector<Tensor> scaled = with_floats_scaled(given, gain);
          growth = either_of(growth, trial.run(scaled).growth_since(one_trip.run(scaled)));
          if (growth == Growth::kBuildsUp) return growth;
        }
      } catch (const Error&) {
        continue;  // The model does not take these sizes, or this many trips.
      }
    }
    return growth;
  };
  const Growth in_own_trips = growth_in(0);
  if (in_own_trips == Growth::kBuildsUp || !samples.empty() ||
      !find_varying_values(exact, std::vector(inputs.size(), true))[node.inputs[0]])
    return in_own_trips;

  // An input gives the count. Carried values that grow by more on each trip would not fit in memory.
  const auto carried_after = [&](int64_t trips) {
    return LoopTrial(exact, noisy, loop, trips).count_elements(inputs, node.attributes.integer("carried"));
  };
  if (carried_after(1) + carried_after(3) > 2 * carried_after(2)) return Growth::kUnknown;
  for (int64_t trips = steps; trips > 2; trips /= 2) {
    if (const Growth growth = growth_in(trips); growth != Growth::kUnknown) return growth;
  }
  return Growth::kUnknown;
}

// Gives `measure` the exact and the noisy model on each route. One that fails to run shows nothing.
template <typename Measure>
Growth growth_on_routes(const Graph& graph, const Baseline& baseline, const WeightSet& weights,
                        Measure measure) {
  const Graph noisy = noisy_copy(graph, weights);
  WeightSet doubtful = weights;
  for (const Baseline::Case& each : baseline.cases()) {
    if (!each.holds_any(weights)) continue;
    Growth growth = Growth::kUnknown;
    try {
      growth = measure(on_route(graph, each.route), on_route(noisy, each.route), each);
    } catch (const Error&) {
      continue;  // Other inputs may have to change with the states.
    }
    if (growth == Growth::kBuildsUp) return growth;
    // A route that is not forced need not run all that it holds.
    if (growth == Growth::kBounded && (each.route >= 0 || route_count(graph) == 0))
      std::erase_if(doubtful, [&](const StoredTensor* layer) { return each.weights.contains(layer); });
  }
  return doubtful.empty() ? Growth::kBounded : Growth::kUnknown;
}

}  // namespace

bool error_may_build_up(const Graph& graph, const Baseline& baseline, std::span<const Tie> ties,
                        const WeightSet& weights) {
  const auto measure = [&](const Graph& exact, const Graph& noisy, const Baseline::Case& each) {
    Growth growth = Growth::kBounded;
    for (const double gain : kInputGains) {
      const std::vector<Tensor> inputs = with_floats_scaled(each.runs[0].inputs, gain);
      if (growth != Growth::kBuildsUp)
        growth = std::max(growth, growth_of({exact, inputs}, {noisy, inputs}, ties));
    }
    return growth;
  };
  return growth_on_routes(graph, baseline, weights, measure) != Growth::kBounded;
}

Growth error_growth_in_states(const Graph& graph, const Baseline& baseline, SampleInputs samples,
                              std::span<const Tie> ties, const WeightSet& weights) {
  const auto measure = [&](const Graph& exact, const Graph& noisy, const Baseline::Case& each) {
    Growth growth = Growth::kUnknown;
    for (const double gain : kInputGains) {
      if (growth != Growth::kBuildsUp)
        growth = either_of(growth, growth_in_states(exact, noisy, each, samples, ties, gain));
    }
    return growth;
  };
  return growth_on_routes(graph, baseline, weights, measure);
}

Growth error_growth_in_loops(const Graph& graph, const Baseline& baseline, SampleInputs samples,
                             const WeightSet& weights) {
  const auto measure = [&](const Graph& exact, const Graph& noisy, const Baseline::Case& each) {
    std::vector<Growth> loops;
    for (size_t i = 0; i < exact.nodes.size(); ++i) {
      if (exact.nodes[i].op->kind == OpKind::kLoop)
        loops.push_back(growth_in_loop(exact, noisy, i, each, samples));
    }
    return loops.empty() ? Growth::kUnknown : std::ranges::max(loops);
  };
  return growth_on_routes(graph, baseline, weights, measure);
}

}  // namespace npurt
