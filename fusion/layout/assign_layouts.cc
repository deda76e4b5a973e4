// Rewrites nodes onto storage sizes, so that later passes see only plain tensors of a higher rank.
#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "base/checked.h"
#include "fusion/internal_ops.h"
#include "fusion/layout/channel_moves.h"
#include "fusion/layout/choose_layouts.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/planning.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

BlockedShape channel_blocks(const Dims& base) {
  BlockedShape shape{base, {}, base.size() == 4 ? "NC1HWC0" : (base.size() == 3 ? "NC1WC0" : "NC1DHWC0")};
  for (int axis = 0; axis < std::ssize(base); ++axis) shape.layout.push_back({axis});
  shape.layout.push_back({1, kBlock});
  return shape;
}

Dims part_sizes(const BlockedShape& shape) {
  Dims outer = shape.base;
  for (const LayoutPart& part : shape.layout) {
    if (part.block != 0) outer[part.axis] = ceil_div(outer[part.axis], part.block);
  }
  Dims sizes;
  for (const LayoutPart& part : shape.layout)
    sizes.push_back(part.block != 0 ? part.block : outer[part.axis]);
  return sizes;
}

class LayoutAssigner {
 public:
  explicit LayoutAssigner(Planning& planning)
      : planning_(planning), graph_(planning.plan.graph), stages_(value_stages(planning)) {}

  void run() {
    const std::vector<bool> blocked = choose_layouts(planning_);
    std::vector<PlannedNode> nodes = std::exchange(planning_.nodes, {});
    for (const PlannedNode& node : nodes) {
      if (node.role == Role::kVector && node.op->kind != OpKind::kElementwise)
        reduced_.insert(node.inputs[0]);
    }
    for (size_t index = 0; index < nodes.size(); ++index) place(std::move(nodes[index]), blocked[index]);
    for (Port& port : graph_.outputs)
      port.value = plain(port.value, "", fmt::format("the output '{}'", port.name));
  }

 private:
  void place(PlannedNode node, bool blocked) {
    const Node original = node;
    const std::string consumer = node_label(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (input == kNoValue) continue;
      if (node.role == Role::kTuned) {
        input = tuned_input(node, i, blocked, consumer);
      } else {
        input = blocked ? blocked_input(original, input, consumer) : plain(input, node.name, consumer);
      }
    }
    if (blocked && reduces_channels(node)) {
      ReducedAxes with_lanes = node.parameters.as<ReducedAxes>();
      with_lanes.axes.push_back(std::ssize(graph_.dims(original.inputs[0])));
      node.parameters = Parameters(std::move(with_lanes));
      node.inputs.push_back(padding_mask(graph_.dims(original.inputs[0])));
      if (node.op->kind == OpKind::kReduction) return place_channel_reduction(std::move(node));
    }
    if (blocked) {
      const ValueId output = node.outputs[0];
      node.outputs[0] = blocked_[output] = add_blocked(output, channel_blocks(graph_.dims(output)));
      if (node.role == Role::kView) {
        Slicing blocks = node.parameters.as<Slicing>();
        blocks.starts[1] = blocks.starts[1].constant() / kBlock;
        blocks.starts.emplace_back(0);
        blocks.steps.push_back(1);
        node.parameters = Parameters(std::move(blocks));
      }
      only_blocked_.emplace(output, consumer);
    }
    planning_.nodes.push_back(std::move(node));
  }

  // True in the lanes of a blocked tensor that hold channels.
  ValueId padding_mask(const Dims& base) {
    const int64_t channels = base[1].constant();
    Shape sizes(base.size(), 1);
    sizes[1] = ceil_div(channels, kBlock);
    sizes.push_back(kBlock);
    const Tensor mask = Tensor::allocate(DType::kBool, sizes);
    std::ranges::fill(mask.bytes(), std::byte{0});
    std::fill_n(mask.data, channels, std::byte{1});
    return planning_.add_value({"padding mask", std::make_shared<const StoredTensor>(as_stored(mask)),
                                DType::kBool, Dims(sizes.begin(), sizes.end())});
  }

  // Without its channels the result is plain.
  void place_channel_reduction(PlannedNode node) {
    Dims dims = graph_.dims(node.inputs[0]);
    for (const int64_t axis : node.parameters.as<ReducedAxes>().axes) dims[axis] = 1;
    const ValueId kept =
        planning_.append(node.name, {node.op, node.role, node.inputs, dims, node.parameters});
    planning_.reshape(node.name, kept, {}, node.outputs[0]);
  }

  std::optional<WeightLayout> named_layout(const PlannedNode& node, size_t index) const {
    const ValueId input = node.inputs[index];
    const KernelTraits& traits = node.traits;
    if (traits.weight_layout == nullptr || (traits.packs_changing_weights && stages_[input] != Stage::kOnce))
      return std::nullopt;
    return traits.weight_layout(node, index, graph_.dtype(input),
                                static_cast<int>(graph_.dims(input).size()));
  }

  ValueId tuned_input(const PlannedNode& node, size_t index, bool blocked, const std::string& consumer) {
    const ValueId input = node.inputs[index];
    const KernelTraits::Input wanted = node.traits.input;
    if ((index == 0 || node.op == &kPickChannelsOp) &&
        (wanted == KernelTraits::Input::kBlocked || (wanted == KernelTraits::Input::kAsOutput && blocked) ||
         (wanted == KernelTraits::Input::kEither && blocked_.contains(input)))) {
      return as_blocked(input, node.name, consumer);
    }
    const std::optional<WeightLayout> layout = named_layout(node, index);
    if (!layout) return plain(input, node.name, consumer);

    const auto [weight, is_new] = weights_.try_emplace({input, layout->name});
    if (!is_new) return weight->second;
    const BlockedShape shape{graph_.dims(input), layout->layout, layout->name};
    const std::shared_ptr<const StoredTensor> stored = graph_.values[input].constant;
    if (stored && stored->desc.layout == layout->layout) {
      weight->second = add_blocked(input, shape);
      graph_.values[weight->second].constant = stored;
    } else {
      const ValueId source = plain(input, node.name, consumer);
      weight->second =
          convert(source, add_blocked(input, shape), node.name,
                  fmt::format("{} takes {}, and the file does not hold it so", consumer, layout->name));
    }
    return weight->second;
  }

  ValueId blocked_input(const Node& node, ValueId input, const std::string& consumer) {
    Dims dims = graph_.dims(input);
    if (!has_channels(graph_, node, input)) {
      const ValueId source = plain(input, node.name, consumer);
      if (product(dims) == 1) return source;
      dims.emplace_back(1);
      return planning_.reshape(node.name, source, dims);
    }
    if (node.op->kind == OpKind::kElementwise && dims.size() < graph_.dims(node.outputs[0]).size()) {
      dims.insert(dims.begin(), 1);
      input = planning_.reshape(node.name, plain(input, node.name, consumer), dims);
    }
    return as_blocked(input, node.name, consumer);
  }

  ValueId add_blocked(ValueId value, const BlockedShape& shape) {
    const ValueId stored = planning_.add_value(
        {.name = graph_.values[value].name, .dtype = graph_.dtype(value), .dims = part_sizes(shape)});
    planning_.plan.blocked.emplace(stored, shape);
    return stored;
  }

  ValueId convert(ValueId from, ValueId to, const std::string& origin, std::string reason) {
    planning_.append(origin, {&kConvertOp, Role::kConvert, {from}, {}, {}, to});
    return explain(to, std::move(reason));
  }

  ValueId explain(ValueId converted, std::string reason) {
    planning_.nodes.back().reason = std::move(reason);
    planning_.nodes.back().changes_layout = true;
    return converted;
  }

  // Without padding, a change of layout is a view, which a neighbour's loads or stores absorb.
  ValueId as_blocked(ValueId value, const std::string& origin, const std::string& consumer) {
    if (const auto found = blocked_.find(value); found != blocked_.end()) return found->second;
    const ValueId source = plain(value, origin, consumer);
    const BlockedShape shape = channel_blocks(graph_.dims(value));
    const ValueId result = blocked_[value] = add_blocked(value, shape);
    std::string reason = fmt::format("{} takes {}, and its input is plain", consumer, shape.name);
    if (shape.base[1].constant() % kBlock != 0) return convert(source, result, origin, std::move(reason));

    Dims split = shape.base;
    split[1] = split[1].constant() / kBlock;
    split.insert(split.begin() + 2, kBlock);
    std::vector<int> order(split.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 2, order.begin() + 3, order.end());
    const ValueId moved = planning_.transpose(origin, planning_.reshape(origin, source, split), order);
    return explain(planning_.reshape(origin, moved, {}, result), std::move(reason));
  }

  ValueId plain(ValueId value, const std::string& origin, const std::string& consumer) {
    if (std::shared_ptr<const StoredTensor>& stored = graph_.values[value].constant;
        stored && !is_plain(stored->desc)) {
      stored = std::make_shared<const StoredTensor>(as_stored(to_plain(*stored)));
    }
    const auto producer = only_blocked_.extract(value);
    if (!producer) return value;
    const ValueId source = blocked_.at(value);
    std::string reason = fmt::format("{} gives {}, and {} takes a plain tensor", producer.mapped(),
                                     planning_.plan.blocked.at(source).name, consumer);
    // Strides can skip the padding only where one stride walks the channels. A reduction would then work on
    // rows of a few channels, which is slower than converting first.
    Dims padded = graph_.dims(value);
    const int64_t channels = padded[1].constant();
    const bool is_one_pixel =
        std::all_of(padded.begin() + 2, padded.end(), [](const Dim& size) { return size == 1; });
    if (channels % kBlock != 0 && !is_one_pixel && (channels > kBlock || reduced_.contains(value)))
      return convert(source, value, origin, std::move(reason));

    std::vector<int> order(graph_.dims(source).size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 2, order.end() - 1, order.end());
    ValueId moved = planning_.transpose(origin, source, order);
    if (channels % kBlock != 0) {
      padded[1] = round_up(channels, kBlock);
      moved = planning_.slice(origin, planning_.reshape(origin, moved, padded), 1, 0, channels);
    }
    return explain(planning_.reshape(origin, moved, {}, value), std::move(reason));
  }

  Planning& planning_;
  Graph& graph_;
  const std::vector<Stage> stages_;
  std::unordered_map<ValueId, ValueId> blocked_;
  std::unordered_map<ValueId, std::string> only_blocked_;  // With their producers' labels.
  std::unordered_set<ValueId> reduced_;                    // What reductions, norms and softmaxes read.
  std::map<std::pair<ValueId, std::string_view>, ValueId> weights_;
};

}  // namespace

void assign_layouts(Planning& planning) { LayoutAssigner(planning).run(); }

}  // namespace npurt
