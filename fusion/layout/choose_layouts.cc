#include "fusion/layout/choose_layouts.h"

#include <algorithm>
#include <array>

#include "fusion/layout/channel_moves.h"
#include "fusion/layout/min_cut.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/segments/cache_updates.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

bool fills_blocks(const Dim& channels) { return channels.is_constant() && channels.constant() % kBlock == 0; }

bool is_reduction_or_softmax(const PlannedNode& node) {
  return node.role == Role::kVector &&
         (node.op->kind == OpKind::kReduction || node.op->kind == OpKind::kSoftmax);
}

// The plain form of whole blocks, or of one pixel, is a view. An image that fills a vector with pixels is
// reduced sooner after a conversion.
bool gains_from_mask(const Graph& graph, const PlannedNode& node) {
  const Dims& source = graph.dims(node.inputs[0]);
  if (!source[1].is_constant() || source[1] == 1 || fills_blocks(source[1])) return false;
  const Dim pixels = product(Dims(source.begin() + 2, source.end()));
  return pixels.is_constant() && pixels.constant() > 1 && pixels.constant() < kBlock;
}

bool keeps_blocks_whole(const Graph& graph, const PlannedNode& node) {
  if (reduces_channels(node)) return gains_from_mask(graph, node);
  const Dims& dims = graph.dims(node.outputs[0]);
  if (dims.size() < 3 || !dims[1].is_constant() || is_cache_update(node)) return false;
  if (node.role == Role::kJoin) {
    // Only the last part may end inside a block.
    return std::all_of(node.inputs.begin(), node.inputs.end(),
                       [&](ValueId part) { return graph.dims(part)[1].is_constant(); }) &&
           (node.axis() != 1 || std::all_of(node.inputs.begin(), node.inputs.end() - 1,
                                            [&](ValueId part) { return fills_blocks(graph.dims(part)[1]); }));
  }
  if (node.role == Role::kView) {
    const auto* slicing = node.parameters.find<Slicing>();
    return slicing != nullptr && graph.dims(node.inputs[0])[1].is_constant() &&
           fills_blocks(slicing->starts[1]) && slicing->steps[1] == 1;
  }
  if (node.role == Role::kTuned) return node.traits.input == KernelTraits::Input::kAsOutput;
  if (node.role != Role::kVector) return false;
  if (node.op->kind == OpKind::kElementwise) {
    return std::all_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) {
      const Dims& operand = graph.dims(input);
      return operand.size() + 1 < dims.size() || operand[operand.size() + 1 - dims.size()].is_constant();
    });
  }
  // A reduction over the image, or a norm or softmax within it.
  return is_reduction_or_softmax(node) && graph.dims(node.inputs[0])[1].is_constant() &&
         std::ranges::all_of(node.parameters.as<ReducedAxes>().axes, [](int64_t axis) { return axis >= 2; });
}

// Views of an image whose channels are last in memory, and fill blocks. Such a pixel is runs of 16 channels,
// as a blocked one is, where the plain form would be a true transposition.
std::vector<bool> channels_last_views(const Planning& planning) {
  const Graph& graph = planning.graph();
  std::vector<bool> found(graph.values.size());
  for (const PlannedNode& node : planning.nodes) {
    const Dims& dims = graph.dims(node.outputs[0]);
    if (node.role != Role::kView || dims.size() < 3 || !fills_blocks(dims[1])) continue;
    const auto* permutation = node.parameters.find<Permutation>();
    const ValueId input = node.inputs[0];
    found[node.outputs[0]] = permutation != nullptr
                                 ? permutation->order[0] == 0 && permutation->order[1] == std::ssize(dims) - 1
                                 : node.op->kind == OpKind::kReshape && found[input] &&
                                       graph.dims(input)[0] == dims[0] && graph.dims(input)[1] == dims[1];
  }
  return found;
}

// The label that a node wants for one input; -1 where it does not care.
int wanted_label(const Graph& graph, const PlannedNode& node, size_t input, int own_label) {
  // It costs as little to put the channels of whole blocks last.
  if (const auto* permutation = node.parameters.find<Permutation>();
      permutation != nullptr && permutation->order.size() >= 3 && permutation->order[0] == 0 &&
      permutation->order.back() == 1 && fills_blocks(graph.dims(node.inputs[0])[1]))
    return -1;
  if (node.role != Role::kTuned) {
    return own_label != MinCut::kFalse && has_channels(graph, node, node.inputs[input]) ? own_label
                                                                                        : MinCut::kFalse;
  }
  if (node.op == &kPickChannelsOp) return MinCut::kTrue;
  if (input > 0 || node.traits.input == KernelTraits::Input::kPlain) return MinCut::kFalse;
  if (node.traits.input == KernelTraits::Input::kAsOutput) return own_label;
  return node.traits.input == KernelTraits::Input::kBlocked ? MinCut::kTrue : -1;
}

}  // namespace

bool keeps_layout(const PlannedNode& node) {
  return node.op->kind == OpKind::kElementwise || node.op->kind == OpKind::kConcat ||
         node.op->kind == OpKind::kSlice || node.traits.input == KernelTraits::Input::kAsOutput;
}

bool gives_image(const Graph& graph, const PlannedNode& node, const std::vector<bool>& is_image) {
  if (node.traits.blocked_output) return true;
  return keeps_layout(node) && std::ranges::any_of(node.inputs, [&](ValueId input) {
           return input != kNoValue && is_image[input] &&
                  graph.dims(input).size() == graph.dims(node.outputs[0]).size();
         });
}

bool reduces_channels(const PlannedNode& node) {
  return is_reduction_or_softmax(node) && std::ranges::count(node.parameters.as<ReducedAxes>().axes, 1) > 0;
}

bool has_channels(const Graph& graph, const Node& node, ValueId input) {
  if (node.op->kind != OpKind::kElementwise) return true;
  const Dims& operand = graph.dims(input);
  const Dims& dims = graph.dims(node.outputs[0]);
  if (operand.size() + 1 < dims.size()) return false;
  return operand[operand.size() + 1 - dims.size()] != 1 || (dims[1] == 1 && operand.size() == dims.size());
}

std::vector<bool> choose_layouts(const Planning& planning) {
  const Graph& graph = planning.graph();
  std::vector<bool> blocked(planning.nodes.size());
  if (std::none_of(planning.nodes.begin(), planning.nodes.end(),
                   [](const PlannedNode& node) { return node.traits.blocked_output; })) {
    return blocked;
  }

  const std::vector<bool> is_channels_last = channels_last_views(planning);
  MinCut cut;
  std::vector<int> labels;
  // For each value, the labels of its producer and its consumers.
  std::vector<std::vector<int>> users(graph.values.size());
  for (const Port& port : graph.inputs) users[port.value].push_back(MinCut::kFalse);
  for (const Port& port : graph.outputs) users[port.value].push_back(MinCut::kFalse);
  for (const PlannedNode& node : planning.nodes) {
    int label = node.traits.blocked_output ? MinCut::kTrue : MinCut::kFalse;
    if (keeps_blocks_whole(graph, node)) {
      label = cut.add_node();
      const ValueId blocks = reduces_channels(node) ? node.inputs[0] : node.outputs[0];
      const int64_t channels = graph.dims(blocks)[1].constant();
      const int64_t padding = planning.hinted_count(blocks) / channels * (-channels & (kBlock - 1));
      // A fused op on data in cache costs a fraction of a pass through memory.
      if (padding > 0) cut.prefer_same(std::array{label, MinCut::kFalse}, padding / 8);
    }
    labels.push_back(label);
    const bool loses_channels = reduces_channels(node) && node.op->kind == OpKind::kReduction;
    for (const ValueId output : node.outputs)
      users[output].push_back(is_channels_last[output] ? MinCut::kTrue
                                                       : (loses_channels ? MinCut::kFalse : label));
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == kNoValue || graph.values[node.inputs[input]].constant) continue;
      if (const int wanted = wanted_label(graph, node, input, label); wanted >= 0)
        users[node.inputs[input]].push_back(wanted);
    }
  }
  for (ValueId value = 0; value < std::ssize(users); ++value) {
    if (users[value].size() > 1) cut.prefer_same(users[value], planning.hinted_count(value));
  }

  const std::vector<bool> solution = cut.solve();
  for (size_t index = 0; index < labels.size(); ++index) blocked[index] = solution[labels[index]];
  return blocked;
}

}  // namespace npurt
