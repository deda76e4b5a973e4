#include "fusion/segments/slot_attention.h"

#include "base/error.h"
#include "fusion/segments/padding_effects.h"
#include "graph/ops/nn/attention.h"

namespace npurt {
namespace {

[[noreturn]] void refuse_slots(std::string_view cause) {
  fail(ErrorCode::kUnsupported,
       "the model cannot run in slots, as their padding or their neighbours could change its results: {}; "
       "give each sequence a session of its own",
       cause);
}

}  // namespace

void hide_slot_padding(const LinearGraph& linear, Segment& segment, const InputPattern& first_keys,
                       const ShapeEnv& env) {
  // A cut would hide from the later segment that a size is a padded one.
  if (segment.ports.end < linear.end()) refuse_slots(segment.ports.reason);
  Graph& graph = segment.graph;
  std::vector<ValueId> caches;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (linear.variables[segment.ports.inputs[index]].cache_axis < 0) continue;
    const Port& cache = graph.inputs[index];
    if (!graph.dims(cache.value)[0].as_symbol())
      refuse_slots(fmt::format("it fixes the length of '{}'", cache.name));
    caches.push_back(cache.value);
  }
  const PaddedSizes sizes(graph, env, caches);
  if (const std::optional<int64_t> length = sizes.length_that_fails_a_guard())
    refuse_slots(fmt::format("it treats a past of {} entries otherwise than a longer one", *length));

  const PaddingEffects effects(graph, env, sizes, caches);
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    const Port& port = graph.outputs[index];
    const PaddingEffect& effect = effects.of(port.value);
    const bool is_cache = segment.ports.outputs[index].port < std::ssize(linear.cache_axes);
    if (is_cache ? effect.kind == PaddingEffect::Kind::kEntries
                 : effect.is_same() && !sizes.any_padded(graph.dims(port.value)))
      continue;
    refuse_slots(effect.cause.empty()
                     ? fmt::format("the output '{}' depends on how many tokens came before", port.name)
                     : effect.cause);
  }

  const auto input = static_cast<ValueId>(graph.values.size());
  graph.values.push_back(
      {linear.variables[linear.first_keys].value->name, nullptr, first_keys.dtype, first_keys.dims});
  graph.inputs.push_back({graph.values[input].name, input, first_keys.dtype});
  segment.ports.inputs.push_back(linear.first_keys);
  for (Node& node : graph.nodes) {
    if (!effects.reads_caches(node)) continue;
    if (graph.dims(node.outputs[0])[0].evaluate(env.hints()) != first_keys.dims[0].constant())
      refuse_slots(fmt::format("the batch of {} is not theirs", node_label(node)));
    node.inputs.resize(kFirstKeysInput, kNoValue);
    node.inputs.push_back(input);
  }
}

}  // namespace npurt
