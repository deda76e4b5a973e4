#include "fusion/layout/channel_moves.h"

#include <algorithm>
#include <map>
#include <utility>

#include "formats/element.h"
#include "fusion/layout/choose_layouts.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/planning.h"
#include "fusion/segments/cache_updates.h"

namespace npurt {

const OpDef kPickChannelsOp{.name = "Concat"};

namespace {

// A list of each channel is not worth its memory beyond this.
constexpr int64_t kMostPickedChannels = int64_t{1} << 14;

bool plans_blocks(const Planning& planning) {
  return planning.options.fusion && !planning.target.has_own_memory() &&
         std::ranges::any_of(planning.nodes,
                             [](const PlannedNode& node) { return node.traits.blocked_output; });
}

bool joins_channels(const Graph& graph, const PlannedNode& node) {
  return node.role == PlannedNode::Role::kJoin && node.axis() == 1 &&
         graph.dims(node.outputs[0]).size() >= 3 && !is_cache_update(node);
}

// Where consecutive parts are all the slices of one tensor, in order, that tensor takes their place.
void rejoin_slices(const Graph& graph, const std::vector<const PlannedNode*>& producers,
                   std::vector<ValueId>& parts) {
  for (auto first = parts.begin(); first != parts.end(); ++first) {
    if (producers[*first] == nullptr || producers[*first]->op->kind != OpKind::kSlice) continue;
    const ValueId whole = producers[*first]->inputs[0];
    Slicing next = Slicing::whole(graph.dims(whole).size());
    auto end = first;
    for (; end != parts.end() && next.starts[1] != graph.dims(whole)[1]; ++end) {
      const PlannedNode* slice = producers[*end];
      if (slice == nullptr || !slice->parameters.equals(next) || slice->inputs[0] != whole) break;
      next.starts[1] = next.starts[1] + graph.dims(*end)[1];
    }
    Dims joined = graph.dims(*first);
    joined[1] = next.starts[1];
    if (end == first || joined != graph.dims(whole)) continue;
    *first = whole;
    parts.erase(first + 1, end);
  }
}

class ChannelMoveFinder {
 public:
  explicit ChannelMoveFinder(Planning& planning)
      : planning_(planning),
        graph_(planning.graph()),
        producer_(graph_.values.size()),
        is_image_(graph_.values.size()),
        is_computed_on_(graph_.values.size()) {}

  void run() {
    for (const PlannedNode& node : planning_.nodes) {
      producer_[node.outputs[0]] = &node;
      if (node.op->is_view() || node.role == PlannedNode::Role::kJoin) continue;
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) is_computed_on_[input] = true;
      }
    }
    for (const PlannedNode& node : planning_.nodes) {
      const ValueId output = node.outputs[0];
      Picks picks = count(output) > 0 ? picks_of(node) : Picks();
      const auto from_image = [&](const Pick& pick) { return is_image_[pick.source]; };
      is_image_[output] = picks.empty() ? gives_image(graph_, node, is_image_)
                                        : 2 * std::ranges::count_if(picks, from_image) >= std::ssize(picks);
      if (!picks.empty() && is_image_[output]) moves_.emplace(output, std::move(picks));
    }
    if (!moves_.empty()) replace_moves();
  }

 private:
  struct Pick {
    ValueId source;
    int64_t channel;
  };
  using Picks = std::vector<Pick>;

  // Its channels, or 0 if it could not be blocked.
  int64_t count(ValueId value) const {
    const Dims& dims = graph_.dims(value);
    const DType dtype = graph_.dtype(value);
    const bool fits = (dtype == DType::kF32 || dtype == DType::kU8 || dtype == DType::kI8) &&
                      dims.size() >= 3 && dims[1].is_constant() && dims[1].constant() <= kMostPickedChannels;
    return fits ? dims[1].constant() : 0;
  }

  bool differ_in_channels_alone(ValueId a, ValueId b) const {
    if (count(a) == 0 || count(b) == 0) return false;
    Dims dims = graph_.dims(a);
    dims[1] = count(b);
    return dims == graph_.dims(b);
  }

  // A move is seen through, unless its result must be stored anyway.
  Pick pick(ValueId value, int64_t channel) const {
    const auto found = moves_.find(value);
    return found == moves_.end() || is_computed_on_[value] ? Pick{value, channel} : found->second[channel];
  }

  bool is_seen_through(ValueId value) const { return pick(value, 0).source != value; }

  // Empty unless the node moves channels in a way that no view or join of blocks can.
  Picks picks_of(const PlannedNode& node) const {
    if (joins_channels(graph_, node)) return joined(node);
    if (node.op->kind == OpKind::kReshape && !differ_in_channels_alone(node.inputs[0], node.outputs[0]))
      return shuffled(node);
    const bool picks_channels = node.op->kind == OpKind::kSlice || node.op->kind == OpKind::kReshape ||
                                (node.op->kind == OpKind::kGather && node.axis() == 1);
    if (!picks_channels || !differ_in_channels_alone(node.inputs[0], node.outputs[0])) return {};
    return node.op->kind == OpKind::kGather ? gathered(node) : sliced(node);
  }

  Picks joined(const PlannedNode& node) const {
    if (std::all_of(node.inputs.begin(), node.inputs.end() - 1,
                    [&](ValueId part) { return count(part) % kBlock == 0; }))
      return {};
    Picks picks;
    for (const ValueId part : node.inputs) {
      if (!differ_in_channels_alone(part, node.outputs[0])) return {};
      for (int64_t channel = 0; channel < count(part); ++channel) picks.push_back(pick(part, channel));
    }
    return picks;
  }

  // A reshape that changes nothing is a slice of everything.
  Picks sliced(const PlannedNode& node) const {
    const Slicing whole = Slicing::whole(graph_.dims(node.inputs[0]).size());
    Slicing slicing = node.op->kind == OpKind::kSlice ? node.parameters.as<Slicing>() : whole;
    const Dim start = std::exchange(slicing.starts[1], 0);
    const int64_t step = std::exchange(slicing.steps[1], 1);
    if (!start.is_constant() || slicing != whole) return {};
    if (node.op->kind == OpKind::kSlice && start.constant() % kBlock == 0 && step == 1 &&
        !is_seen_through(node.inputs[0]))
      return {};
    Picks picks;
    for (int64_t i = 0; i < count(node.outputs[0]); ++i)
      picks.push_back(pick(node.inputs[0], start.constant() + i * step));
    return picks;
  }

  Picks gathered(const PlannedNode& node) const {
    const std::shared_ptr<const StoredTensor>& indices = graph_.values[node.inputs[1]].constant;
    if (!indices) return {};
    const int64_t channels = count(node.inputs[0]);
    Picks picks;
    for (const double index : to_doubles(to_plain(*indices))) {
      if (index < static_cast<double>(-channels) || index >= static_cast<double>(channels)) return {};
      picks.push_back(pick(node.inputs[0], (static_cast<int64_t>(index) + channels) % channels));
    }
    return picks;
  }

  // The last of: split the channels into two axes, swap those, and merge them again.
  Picks shuffled(const PlannedNode& merge) const {
    const PlannedNode* swap = producer_[merge.inputs[0]];
    const PlannedNode* split =
        swap != nullptr && swap->op->kind == OpKind::kTranspose ? producer_[swap->inputs[0]] : nullptr;
    if (split == nullptr || split->op->kind != OpKind::kReshape) return {};
    const ValueId image = split->inputs[0];
    const Dims& groups = graph_.dims(split->outputs[0]);
    Permutation undone = swap->parameters.as<Permutation>();
    if (groups.size() < 4 || graph_.dims(image) != graph_.dims(merge.outputs[0])) return {};
    std::swap(undone.order[1], undone.order[2]);
    if (!undone.is_identity() || groups[0] != graph_.dims(image)[0] || !groups[1].is_constant() ||
        groups[1] * groups[2] != count(image))
      return {};
    Picks picks;
    for (int64_t i = 0, outer = groups[1].constant(); i < count(image); ++i)
      picks.push_back(pick(image, i % outer * (count(image) / outer) + i / outer));
    return picks;
  }

  // From the outputs back, so that it knows which results a kernel on blocks will read, and which nothing
  // does.
  void replace_moves() {
    std::vector<bool> is_live(graph_.values.size());
    std::vector<bool> meets_blocks(graph_.values.size());
    for (const Port& port : graph_.outputs) is_live[port.value] = true;
    for (auto node = planning_.nodes.rbegin(); node != planning_.nodes.rend(); ++node) {
      if (std::ranges::none_of(node->outputs, [&](ValueId output) { return is_live[output]; })) {
        node->op = nullptr;
        continue;
      }
      const ValueId output = node->outputs[0];
      if (const auto found = moves_.find(output); found != moves_.end() && meets_blocks[output])
        replace(*node, found->second);
      const bool passes_on = meets_blocks[output] && (node->op == &kPickChannelsOp || keeps_layout(*node));
      for (const ValueId input : node->inputs) {
        if (input == kNoValue) continue;
        is_live[input] = true;
        if (passes_on || (node->traits.blocked_output && input == node->inputs[0]))
          meets_blocks[input] = true;
      }
    }
    std::erase_if(planning_.nodes, [](const Node& node) { return node.op == nullptr; });
  }

  void replace(PlannedNode& move, const Picks& picks) const {
    Node node{&kPickChannelsOp, move.name, {}, move.outputs};
    Shape inputs;
    Shape channels;
    for (const Pick& pick : picks) {
      inputs.push_back(std::ranges::find(node.inputs, pick.source) - node.inputs.begin());
      if (inputs.back() == std::ssize(node.inputs)) node.inputs.push_back(pick.source);
      channels.push_back(pick.channel);
    }
    node.attributes = {{"channels", std::move(channels)}, {"inputs", std::move(inputs)}};
    if (const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node))
      move = {std::move(node), PlannedNode::Role::kTuned, *traits};
  }

  Planning& planning_;
  const Graph& graph_;
  std::vector<const PlannedNode*> producer_;
  std::vector<bool> is_image_;
  std::vector<bool> is_computed_on_;
  std::map<ValueId, Picks> moves_;  // By their results.
};

}  // namespace

void merge_join_parts(Planning& planning) {
  if (!plans_blocks(planning)) return;
  struct Join {
    std::vector<ValueId> parts;
    ValueId result = kNoValue;
  };
  std::map<std::pair<ValueId, ValueId>, Join> latest;  // By their first two parts.
  std::vector<const PlannedNode*> producers(planning.graph().values.size());
  for (PlannedNode& node : planning.nodes) {
    producers[node.outputs[0]] = &node;
    if (!joins_channels(planning.graph(), node)) continue;
    rejoin_slices(planning.graph(), producers, node.inputs);
    if (node.inputs.size() < 2) continue;
    const Join earlier =
        std::exchange(latest[{node.inputs[0], node.inputs[1]}], {node.inputs, node.outputs[0]});
    if (earlier.result == kNoValue || earlier.parts.size() >= node.inputs.size() ||
        !std::equal(earlier.parts.begin(), earlier.parts.end(), node.inputs.begin()))
      continue;
    node.inputs.erase(node.inputs.begin() + 1, node.inputs.begin() + std::ssize(earlier.parts));
    node.inputs[0] = earlier.result;
  }
}

void find_channel_moves(Planning& planning) {
  if (plans_blocks(planning)) ChannelMoveFinder(planning).run();
}

}  // namespace npurt
