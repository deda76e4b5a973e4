#include "convert/trials/feedback_cycles.h"

#include <algorithm>
#include <optional>
#include <set>

#include "convert/trials/data_flow.h"
#include "convert/trials/error_growth.h"
#include "graph/infer.h"

namespace npurt {
namespace {

bool takes_float_data(const Port& input) { return is_float(input.dtype) && default_value(input) == nullptr; }

constexpr auto kIfGuessHolds =
    "its error would build up if an output is an input's next value; --state none says that none is";
constexpr auto kFeedsLongMemory = "it feeds a long memory, where its error would build up";
constexpr auto kFeedsUntriedMemory =
    "it feeds a memory, and no trial could show that its error does not build up there";

std::vector<bool> reachable(const std::vector<Vertices>& neighbours, int start) {
  std::vector<bool> found(neighbours.size());
  for (Vertices open{start}; !open.empty();) {
    const int vertex = open.back();
    open.pop_back();
    if (found[vertex]) continue;
    found[vertex] = true;
    open.insert(open.end(), neighbours[vertex].begin(), neighbours[vertex].end());
  }
  return found;
}

bool attends_to_tokens(const DataFlow& flow) {
  return std::ranges::any_of(flow.vertices, [](const Vertex& v) { return v.is_new_data && v.weights; }) &&
         std::ranges::any_of(flow.vertices, &Vertex::is_attended);
}

struct CycleLayers {
  std::set<const Vertex*> on;
  // Those before a cycle that computes. One that only moves its elements, as a cache does, sums no errors.
  std::set<const Vertex*> before_states;
  std::set<const Vertex*> before_loops;
  // The ties that a trial steps. A language model's caches stay as they start, so that its mask still fits.
  std::vector<Tie> stepped;
};

CycleLayers cycle_layers(const DataFlow& flow, std::span<const Tie> ties) {
  std::vector<BackEdge> back_edges = flow.back_edges;
  for (const Tie& tie : ties) back_edges.push_back({flow.outputs[tie.output], flow.inputs[tie.input]});
  std::vector<Vertices> sources;
  for (const Vertex& vertex : flow.vertices) sources.push_back(vertex.sources);
  for (const BackEdge& edge : back_edges) sources[edge.to].push_back(edge.from);
  std::vector<Vertices> readers(sources.size());
  for (int vertex = 0; vertex < std::ssize(sources); ++vertex) {
    for (const int source : sources[vertex]) readers[source].push_back(vertex);
  }
  const bool is_language_model = attends_to_tokens(flow);
  CycleLayers layers;
  for (size_t edge = 0; edge < back_edges.size(); ++edge) {
    const std::vector<bool> is_after = reachable(readers, back_edges[edge].to);
    const std::vector<bool> is_before = reachable(sources, back_edges[edge].from);
    bool computes = false;
    bool has_layer = false;
    bool feeds_layer = false;
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!is_after[i]) continue;
      computes |= is_before[i] && flow.vertices[i].computes;
      has_layer |= is_before[i] && flow.vertices[i].weights;
      feeds_layer |= flow.vertices[i].weights != nullptr;
    }
    // A language model may write its cache by arithmetic, and a search sums its tokens' scores. Neither is a
    // memory, and a trial would take all that follows one changed token for their error.
    const bool is_cache = flow.vertices[back_edges[edge].to].is_attended && !has_layer;
    if (is_language_model && is_cache) continue;
    const bool is_tie = edge >= flow.back_edges.size();
    if (is_tie) layers.stepped.push_back(ties[edge - flow.back_edges.size()]);
    if (is_language_model && !is_tie && !feeds_layer) continue;
    std::set<const Vertex*>& before = is_tie ? layers.before_states : layers.before_loops;
    for (size_t i = 0; computes && i < sources.size(); ++i) {
      if (is_before[i] && flow.vertices[i].weights)
        (is_after[i] ? layers.on : before).insert(&flow.vertices[i]);
    }
  }
  return layers;
}

// `graph` is inferred. Sizes that are open on either side may be equal.
bool could_replace(const Graph& graph, const Port& output, const Port& input) {
  if (!takes_float_data(input) || output.dtype != input.dtype || !input.dims) return false;
  Shape sizes;
  if (const std::optional<Dims>& inferred = graph.values[output.value].dims) {
    for (const Dim& size : *inferred) sizes.push_back(size.is_constant() ? size.constant() : -1);
  } else if (output.dims) {
    for (const DeclaredDim& dim : *output.dims) sizes.push_back(dim.size);
  }
  return std::ranges::equal(sizes, *input.dims, [](int64_t size, const DeclaredDim& dim) {
    return size < 0 || dim.size < 0 || size == dim.size;
  });
}

// For each vertex, the most layers on a path from `start`, or -1 without one. Attention counts as kFar.
constexpr int kFar = 1 << 30;
std::vector<int> layers_from(const DataFlow& flow, int start) {
  std::vector<int> layers(flow.vertices.size(), -1);
  layers[start] = 0;
  for (size_t i = start + 1; i < layers.size(); ++i) {
    const Vertex& vertex = flow.vertices[i];
    for (const int source : vertex.sources) layers[i] = std::max(layers[i], layers[source]);
    if (layers[i] >= 0) layers[i] = vertex.is_attention ? kFar : layers[i] + (vertex.weights ? 1 : 0);
  }
  return layers;
}

// For each output, how many float inputs it takes in, and one more for any integers.
std::vector<int> count_data_sources(const Graph& graph, const DataFlow& flow) {
  std::vector<bool> takes_integers(flow.vertices.size());
  for (size_t i = 0; i < takes_integers.size(); ++i) {
    const Vertex& vertex = flow.vertices[i];
    takes_integers[i] = vertex.is_new_data || std::ranges::any_of(vertex.sources, [&](int source) {
                          return takes_integers[source];
                        });
  }
  std::vector<int> counts;
  for (const int output : flow.outputs) counts.push_back(takes_integers[output] ? 1 : 0);
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    if (!takes_float_data(graph.inputs[input])) continue;
    const std::vector<int> layers = layers_from(flow, flow.inputs[input]);
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += layers[flow.outputs[i]] >= 0 ? 1 : 0;
  }
  return counts;
}

// The outputs that could be an input's next value, the nearest first. A model that takes in no other data is
// taken for a plain function of the input, and so is a path through attention.
std::vector<Tie> likely_ties(Graph graph, const DataFlow& flow, std::span<const Tie> given) {
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  const std::vector<int> sources = count_data_sources(graph, flow);
  std::multimap<int, Tie> candidates;
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    if (std::ranges::count(given, input, &Tie::input) != 0) continue;
    const std::vector<int> layers = layers_from(flow, flow.inputs[input]);
    bool has_other_data = false;
    for (size_t i = 0; i < sources.size(); ++i)
      has_other_data |= sources[i] > (layers[flow.outputs[i]] >= 0 ? 1 : 0);
    for (size_t output = 0; has_other_data && output < graph.outputs.size(); ++output) {
      const int distance = layers[flow.outputs[output]];
      if (distance >= 0 && distance < kFar && std::ranges::count(given, output, &Tie::output) == 0 &&
          could_replace(graph, graph.outputs[output], graph.inputs[input]))
        candidates.emplace(distance, Tie{input, output});
    }
  }
  std::vector<Tie> ties;
  std::map<size_t, int> nearest_output;
  std::map<size_t, int> nearest_input;
  for (const auto& [distance, tie] : candidates) {
    const bool is_nearest = nearest_output.emplace(tie.input, distance).first->second == distance;
    // Later layers' states have this shape too, and their own inputs are nearer to them. But of an output's
    // only two sources, the nearer may be the data.
    const bool is_claimed =
        nearest_input.emplace(tie.output, distance).first->second < distance && sources[tie.output] > 2;
    if (is_nearest || !is_claimed) ties.push_back(tie);
  }
  return ties;
}

// A stream takes in new data, so unless that comes as integers, one float input is no state.
size_t most_ties(const Graph& graph, const DataFlow& flow) {
  const auto floats = std::ranges::count_if(graph.inputs, takes_float_data);
  return std::ranges::any_of(flow.vertices, &Vertex::is_new_data) ? floats : std::max<int64_t>(floats - 1, 0);
}

// False, and without effect, if one of `ties` has either port, or if there are `most`.
bool add_if_free(std::vector<Tie>& ties, Tie tie, size_t most) {
  if (ties.size() >= most ||
      std::ranges::count(ties, tie.input, &Tie::input) + std::ranges::count(ties, tie.output, &Tie::output) !=
          0)
    return false;
  ties.push_back(tie);
  return true;
}

class StateFinder {
 public:
  StateFinder(const Graph& graph, std::span<const Tie> given, SampleInputs samples, StateSearch search)
      : states{.ties = {given.begin(), given.end()}},
        graph_(graph),
        flow_(graph),
        samples_(samples),
        search_(search),
        spared_(cycle_layers(flow_, given).on) {
    const std::vector<std::vector<Tie>> possible =
        search.guesses ? guess_ties() : std::vector<std::vector<Tie>>();
    const CycleLayers layers = cycle_layers(flow_, given);
    try_feeders(layers.before_loops, {}, true);
    try_feeders(layers.before_states, layers.stepped, true);
    for (const std::vector<Tie>& ties : possible) {
      const CycleLayers guessed = cycle_layers(flow_, ties);
      try_feeders(guessed.before_states, guessed.stepped, false);
    }
  }

  States states;

 private:
  const Baseline& baseline() {
    if (!baseline_) baseline_.emplace(graph_, samples_.first(samples_.empty() ? 0 : 1), kTuningSeed);
    return *baseline_;
  }

  WeightSet narrow_weights(const std::set<const Vertex*>& layers) const {
    WeightSet weights;
    for (const Vertex* layer : layers) {
      if (!spared_.contains(layer) &&
          (layer->is_convolution ? search_.counts_convolutions : !layer->has_obstacle))
        weights.insert(layer->weights.get());
    }
    return weights;
  }

  // Gives each set of ties, with the given ones, that no trial showed to forget.
  std::vector<std::vector<Tie>> guess_ties() {
    const size_t most = most_ties(graph_, flow_);
    if (states.ties.size() >= most) return {};
    const std::vector<Tie> likely = likely_ties(graph_, flow_, states.ties);
    std::vector<std::vector<Tie>> possible;
    for (std::vector<Tie> untried = likely; !untried.empty();) {
      // A cycle may pass through several states, so as many as can hold at once are tried together.
      std::vector<Tie> ties = states.ties;
      std::vector<Tie> later;
      for (const Tie& tie : untried) {
        if (!add_if_free(ties, tie, most)) later.push_back(tie);
      }
      untried = std::move(later);
      for (const Tie& tie : likely) add_if_free(ties, tie, most);

      std::set<const Vertex*> layers = cycle_layers(flow_, ties).on;
      if (const WeightSet weights = narrow_weights(layers); !weights.empty()) {
        if (!error_may_build_up(graph_, baseline(), ties, weights)) continue;
        states.guessed_ties.insert(states.guessed_ties.end(), ties.begin() + std::ssize(states.ties),
                                   ties.end());
        spared_.merge(layers);
      }
      possible.push_back(std::move(ties));
    }
    return possible;
  }

  // Without ties, it tries the Loops.
  void try_feeders(const std::set<const Vertex*>& layers, std::span<const Tie> ties, bool is_certain) {
    const WeightSet weights = narrow_weights(layers);
    if (weights.empty()) return;
    const Growth growth = ties.empty() ? error_growth_in_loops(graph_, baseline(), samples_, weights)
                                       : error_growth_in_states(graph_, baseline(), samples_, ties, weights);
    if (growth == Growth::kBounded) return;
    const char* reason = !is_certain                   ? kIfGuessHolds
                         : growth == Growth::kBuildsUp ? kFeedsLongMemory
                                                       : kFeedsUntriedMemory;
    for (const Vertex* layer : layers) {
      if (weights.contains(layer->weights.get())) states.feeders.emplace(layer->weights, reason);
      spared_.insert(layer);
    }
  }

  const Graph& graph_;
  const DataFlow flow_;
  SampleInputs samples_;
  StateSearch search_;
  std::set<const Vertex*> spared_;
  std::optional<Baseline> baseline_;
};

}  // namespace

States find_states(const Graph& graph, std::span<const Tie> given, SampleInputs samples, StateSearch search) {
  return StateFinder(graph, given, samples, search).states;
}

SparedWeights find_fed_back_weights(const Graph& graph, const States& states) {
  const DataFlow flow(graph);
  SparedWeights found;
  std::vector<Tie> ties = states.ties;
  for (const Vertex* layer : cycle_layers(flow, ties).on)
    found.emplace(layer->weights, "its result is fed back to it, so its error would build up");
  ties.insert(ties.end(), states.guessed_ties.begin(), states.guessed_ties.end());
  for (const Vertex* layer : cycle_layers(flow, ties).on) found.emplace(layer->weights, kIfGuessHolds);
  found.insert(states.feeders.begin(), states.feeders.end());
  return found;
}

}  // namespace npurt
