#include "fusion/segments/cache_lengths.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "fusion/internal_ops.h"
#include "fusion/plan.h"
#include "fusion/segments/cache_updates.h"
#include "fusion/segments/padding_effects.h"
#include "graph/builder.h"
#include "graph/ops/nn/attention.h"

namespace npurt {
namespace {

[[noreturn]] void refuse_slots(std::string_view cause) {
  fail(ErrorCode::kUnsupported,
       "the model cannot run in slots, as their padding or their neighbours could change its results: {}; "
       "give each sequence a session of its own",
       cause);
}

struct Caches {
  std::vector<ValueId> inputs;
  Dim batch;
  Dim added;  // The entries that a run appends.
};

Caches find_caches(const LinearGraph& linear, const Segment& segment) {
  // A cut would hide from the later segment that a size is a padded one.
  if (segment.ports.end < linear.end()) refuse_slots(segment.ports.reason);
  const Graph& graph = segment.graph;
  Caches caches;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    const int axis = linear.variables[segment.ports.inputs[index]].cache_axis;
    if (axis < 0) continue;
    const Port& cache = graph.inputs[index];
    const Dims& dims = graph.dims(cache.value);
    if (!dims[0].as_symbol()) refuse_slots(fmt::format("it fixes the length of '{}'", cache.name));
    const auto update = std::ranges::find_if(
        graph.nodes, [&](const Node& node) { return node.input(0) == cache.value && is_cache_update(node); });
    if (update == graph.nodes.end() || axis == 0)
      refuse_slots(fmt::format("'{}' does not grow in place behind a batch axis", cache.name));
    const Dim& added = graph.dims(update->inputs[1])[0];
    if (!caches.inputs.empty() && (dims[1] != caches.batch || added != caches.added))
      refuse_slots(fmt::format("'{}' does not grow as the other caches do", cache.name));
    caches.batch = dims[1];
    caches.added = added;
    caches.inputs.push_back(cache.value);
  }
  if (caches.inputs.empty()) refuse_slots("it reads no cache");
  return caches;
}

void check_outputs(const LinearGraph& linear, const Segment& segment, const PaddedSizes& sizes,
                   const PaddingEffects& effects) {
  const Graph& graph = segment.graph;
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    const Port& port = graph.outputs[index];
    const PaddingEffect& effect = effects.of(port.value);
    const int number = segment.ports.outputs[index].port;
    const bool is_cache = number < std::ssize(linear.cache_axes) && linear.cache_axes[number] >= 0;
    if (is_cache ? effect.kind == PaddingEffect::Kind::kEntries
                 : effect.is_same() && !sizes.any_padded(graph.dims(port.value)))
      continue;
    refuse_slots(effect.cause.empty()
                     ? fmt::format("the output '{}' depends on how many tokens came before", port.name)
                     : effect.cause);
  }
}

// `position` less `rate` times the padding: of its row if it has one for each item, or else of the first.
ValueId without_padding(GraphBuilder& builder, ValueId position, int64_t rate, ValueId padding) {
  const Dims dims = builder.graph().dims(position);
  const DType dtype = builder.graph().dtype(position);
  Shape sizes(dims.size(), 1);
  if (!dims.empty() && dims[0] == builder.graph().dims(padding)[0]) {
    sizes[0] = -1;
  } else {
    padding = builder.add("Slice", {padding, builder.integers({0}), builder.integers({1})});
  }
  const ValueId rows = builder.add("Reshape", {padding, builder.integers(sizes)});
  const ValueId shift = builder.add("Mul", {rows, builder.scalar(DType::kI64, static_cast<double>(-rate))});
  return builder.add("Add", {position, builder.add("Cast", {shift}, {{"to", static_cast<int64_t>(dtype)}})});
}

// Gives the padding to the nodes that need it.
void pass_padding(Graph& graph, const PaddingEffects& effects, ValueId padding, bool has_slots,
                  ShapeEnv& env) {
  GraphBuilder builder(graph, env);
  std::map<ValueId, ValueId> corrected;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (size_t index = 0; index < nodes.size(); ++index) {
    Node& node = nodes[index];
    if (is_cache_update(node)) {
      node = {&kAppendOp, node.name, {node.inputs[0], node.inputs[1], padding}, node.outputs};
    } else if (effects.reads_caches(node)) {
      node.inputs.resize(kPaddingInput, kNoValue);
      node.inputs.push_back(padding);
    } else if (has_slots && effects.reads_table(node)) {
      node.attributes.set("non_negative", int64_t{1});
    }
    builder.set_origin(node.name);
    for (const ValueId position : effects.corrected_inputs(index)) {
      const auto [found, is_new] = corrected.try_emplace(position);
      if (is_new) found->second = without_padding(builder, position, effects.of(position).rate, padding);
      std::ranges::replace(node.inputs, position, found->second);
    }
    graph.nodes.push_back(std::move(node));
  }
}

// It changes nothing unless it succeeds.
CacheLengths take_lengths(const LinearGraph& linear, Segment& segment, const Caches& caches, bool has_slots,
                          ShapeEnv& env) {
  Graph& graph = segment.graph;
  const PaddedSizes sizes(graph, env, caches.inputs, caches.added);
  if (const std::optional<int64_t> length = has_slots ? sizes.length_that_fails_a_guard() : std::nullopt)
    refuse_slots(fmt::format("it treats a past of {} entries otherwise than a longer one", *length));
  const PaddingEffects effects(segment, env, sizes, caches.inputs, has_slots);
  check_outputs(linear, segment, sizes, effects);
  for (const Node& node : graph.nodes) {
    if (effects.reads_caches(node) && graph.dims(node.outputs[0])[0] != caches.batch)
      refuse_slots(fmt::format("the batch of {} is not theirs", node_label(node)));
  }

  sizes.assume_relations(env);
  CacheLengths lengths{sizes.symbols(), sizes.masks()};
  const auto padding = static_cast<ValueId>(graph.values.size());
  graph.values.push_back(
      {linear.variables[linear.padding].value->name, nullptr, DType::kI64, Dims{caches.batch}});
  graph.inputs.push_back({graph.values[padding].name, padding, DType::kI64});
  segment.ports.inputs.push_back(linear.padding);
  pass_padding(graph, effects, padding, has_slots, env);
  return lengths;
}

}  // namespace

CacheLengths take_slot_lengths(const LinearGraph& linear, Segment& segment, ShapeEnv& env) {
  const Caches caches = find_caches(linear, segment);
  // Only a symbol tells the batch axis of a value from its others.
  if (caches.batch.is_constant() && caches.batch != 1) refuse_slots("it fixes the size of its batch");
  return take_lengths(linear, segment, caches, true, env);
}

std::optional<CacheLengths> take_common_length(const LinearGraph& linear, Segment& segment, ShapeEnv& env) {
  if (std::ranges::none_of(segment.graph.nodes, is_cache_update)) return std::nullopt;
  // Whatever would refuse slots leaves the sizes exact.
  try {
    const Caches caches = find_caches(linear, segment);
    if (caches.added == 1) return take_lengths(linear, segment, caches, false, env);
    // The guard keeps single tokens from this plan, which would be bound anew for each.
    env.less(1, caches.added);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kUnsupported) throw;
  }
  return std::nullopt;
}

bool skips_padding(const Plan& plan) {
  std::vector<bool> is_cache(plan.graph.values.size());
  for (const Node& node : plan.graph.nodes) {
    if (node.op == &kAppendOp) is_cache[node.inputs[0]] = is_cache[node.outputs[0]] = true;
  }
  return std::ranges::all_of(plan.steps, [&](const Step& step) {
    if (std::ranges::none_of(step.reads, [&](ValueId buffer) -> bool { return is_cache[buffer]; }))
      return true;
    if (step.kind != Step::Kind::kTuned) return false;
    const Node& node = plan.graph.nodes[step.node];
    return node.op == &kAppendOp ||
           (node.op->kind == OpKind::kAttention && node.input(kPaddingInput) != kNoValue);
  });
}

}  // namespace npurt
