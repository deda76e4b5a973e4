// Layouts for a device whose kernels take channels-last images and dense weights.
//
// Every change of layout is spelt as views, and as a Copy where memory must change, so the DVM does it on the
// device and fuses it with its neighbours. Channels stay last through the elementwise ops, slices and joins
// that follow a convolution.
#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "fusion/dvm/registry.h"
#include "fusion/internal_ops.h"
#include "fusion/placement/channel_order.h"
#include "fusion/planning.h"
#include "fusion/segments/cache_updates.h"
#include "graph/half_precision.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

// Axis 1 moves to the end, or back.
std::vector<int> channel_order(size_t rank, bool to_last) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_last ? order.begin() + 2 : order.end() - 1, order.end());
  return order;
}

Dims with_channels_last(Dims dims) {
  std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
  return dims;
}

// Whether a convolution's windows tile its image, as a pointwise one's or a patch embedding's do.
bool tiles_image(const Graph& graph, const Node& node) {
  if (node.op->kind != OpKind::kConv || node.attributes.integer("group") != 1) return false;
  const auto& window = node.parameters.as<WindowDims>();
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    if (window.kernel[axis] != window.strides[axis] || window.dilations[axis] != 1 ||
        window.pads_begin[axis] != 0 || window.pads_end[axis] != 0 ||
        graph.dims(node.inputs[0])[axis + 2] != graph.dims(node.outputs[0])[axis + 2] * window.kernel[axis])
      return false;
  }
  return true;
}

// Whether a quantized op's weights are just floats of 16 bits, or a table of float32, with nothing to scale.
bool has_float_weights(const Graph& graph, const Node& node) {
  if (node.parameters.find<quantized::ScaleGroups>() == nullptr) return false;
  if (!node.op->selects_weights &&
      (node.attributes.text("activations") != "none" || graph.dtype(node.inputs[0]) != DType::kF32 ||
       graph.dims(node.inputs[0]).size() < 2))
    return false;
  const DType dtype = graph.dtype(node.inputs[1]);
  return (is_half(dtype) || (dtype == DType::kF32 && node.op->selects_weights)) &&
         std::all_of(node.inputs.begin() + 2, node.inputs.end(),
                     [](ValueId input) { return input == kNoValue; }) &&
         product(graph.dims(node.inputs[0])) != 0 && product(graph.dims(node.inputs[1])) != 0;
}

// Whether a product's kernel reads each column of its weights as a run.
bool takes_depth_last(const Node& node) {
  return quantized::has_int32_sums(node) || node.op->selects_weights;
}

class DeviceArranger {
 public:
  explicit DeviceArranger(Planning& planning)
      : planning_(planning), graph_(planning.plan.graph), stages_(value_stages(planning)) {}

  void place(PlannedNode node) {
    origin_ = node.name;
    if (node.op != &kLinearOp && has_float_weights(graph_, node) && place_unquantized(node)) return;
    if (node.role == Role::kReference || (node.role == Role::kTuned && !node.traits.on_device))
      return place_on_host(std::move(node));
    if (takes_either_channel_order(node.traits)) return place_in_order_of_input(std::move(node));
    if (node.traits.channels_last) return place_image_kernel(std::move(node));
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      ValueId& input = node.inputs[i];
      if (input == kNoValue || (is_weight(input) && names_layout(node, i))) continue;
      const bool is_dense_factor = i < node.traits.factors && is_weight(input);
      const bool is_linear =
          node.op == &kLinearOp && graph_.dims(input).size() == 2 && !names_layout(node, i);
      const bool is_matrix = node.op->kind == OpKind::kMatMul && graph_.dims(input).size() == 2;
      if (i == 1 && (is_linear || (is_dense_factor && (is_matrix || takes_depth_last(node))))) {
        input = transposed(dense_columns(input, is_linear));
      } else {
        input = is_dense_factor ? dense_weight(input) : unblocked(input);
      }
    }
    if (node.role == Role::kVector && dvm::opcode_of(node) == dvm::Opcode::kAdd) prepare_bias(node);
    if (node.traits.factors > 0) products_.insert(node.outputs[0]);
    if (follows_image(node)) return place_follower(std::move(node));
    planning_.nodes.push_back(std::move(node));
  }

 private:
  bool is_weight(ValueId value) const {
    return value < std::ssize(stages_) && stages_[value] == Stage::kOnce;
  }

  bool names_layout(const PlannedNode& node, int input) const {
    const ValueId value = node.inputs[input];
    return node.traits.weight_layout != nullptr &&
           node.traits.weight_layout(node, input, graph_.dtype(value),
                                     static_cast<int>(graph_.dims(value).size()));
  }

  void place_on_host(PlannedNode node) {
    if (node.op != &kContentsOp && node.reason != kEmptyOperand && product(graph_.dims(node.outputs[0])) != 0)
      node.reason = planning_.target.refusal(graph_, node);
    planning_.nodes.push_back(std::move(node));
  }

  // Whether the device has a kernel for `node`, which is then placed.
  bool try_kernel(const Node& node) {
    const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node);
    if (!traits || !traits->on_device) return false;
    planning_.nodes.push_back({node, Role::kTuned, *traits});
    return true;
  }

  // As the plain op with a Cast, where the device has that op.
  bool place_unquantized(const Node& node) {
    const size_t placed = planning_.nodes.size();
    const std::unordered_map<ValueId, ValueId> views = unblocked_;
    const auto columns = columns_;
    const ValueId output = node.outputs[0];
    const ValueId weights = unblocked(node.inputs[1]);
    const auto like = [&](ValueId value, DType dtype) {
      return planning_.add_value(
          {.name = graph_.values[value].name, .dtype = dtype, .dims = graph_.dims(value)});
    };
    const auto cast = [&](ValueId from, ValueId to) {
      return planning_.append(origin_, {find_op("Cast"), Role::kVector, {from}, {}, {}, to});
    };
    if (!node.op->selects_weights) {
      const ValueId factor = cast(weights, like(weights, DType::kF32));
      products_.insert(output);
      if (try_kernel({find_op("MatMul"), origin_, {node.inputs[0], factor}, {output}})) return true;
    } else {
      const ValueId table = dense_columns(node.inputs[1], is_half(graph_.dtype(weights)));
      const ValueId rows = like(output, graph_.dtype(table));
      const Attributes attributes{{"non_negative", node.attributes.integer("non_negative")}};
      if (try_kernel({find_op("Gather"),
                      origin_,
                      {table, node.inputs[0]},
                      {rows},
                      attributes,
                      Parameters(Axis{0})})) {
        cast(rows, output);
        return true;
      }
    }
    planning_.nodes.resize(placed);
    unblocked_ = views;
    columns_ = columns;
    return false;
  }

  // A constant as views of its storage, so that the file's bytes go to the device as they are.
  ValueId unblocked(ValueId value) {
    const std::shared_ptr<const StoredTensor> stored = graph_.values[value].constant;
    if (!stored || is_plain(stored->desc) || !dvm::is_addressable(stored->desc.dtype) ||
        product(graph_.dims(value)) == 0)
      return value;
    const StorageDesc& desc = stored->desc;
    const Shape lengths = part_lengths(desc.layout, desc.base_sizes);
    std::vector<int> order;
    Dims padded(desc.base_sizes.size(), 1);
    for (int axis = 0; axis < std::ssize(padded); ++axis) {
      for (int part = 0; part < std::ssize(lengths); ++part) {
        if (desc.layout[part].axis != axis) continue;
        order.push_back(part);
        padded[axis] = padded[axis] * lengths[part];
      }
    }
    // A part that stands for no axis is left to the host's conversion.
    if (order.size() != lengths.size()) return value;

    const auto [found, is_new] = unblocked_.try_emplace(value);
    if (!is_new) return found->second;
    const ValueId storage = planning_.add_value({graph_.values[value].name,
                                                 std::make_shared<const StoredTensor>(StoredTensor{
                                                     describe(desc.dtype, lengths), stored->data, stored}),
                                                 desc.dtype, to_dims(lengths)});
    ValueId view = planning_.reshape(origin_, planning_.transpose(origin_, storage, order), padded);
    for (int axis = 0; axis < std::ssize(padded); ++axis) {
      if (padded[axis] != desc.base_sizes[axis])
        view = planning_.slice(origin_, view, axis, 0, desc.base_sizes[axis]);
    }
    return found->second = view;
  }

  // The copy runs once, and narrow_buffers() may give it another dtype.
  ValueId own_copy(ValueId value) {
    const ValueId copy = planning_.append(origin_, {&kCopyOp, Role::kVector, {value}, graph_.dims(value)});
    planning_.nodes.back().reason = "the device takes weights dense, in its own order and precision";
    planning_.nodes.back().changes_layout = true;
    return copy;
  }

  ValueId dense_weight(ValueId value) {
    if (!dense_.contains(value)) dense_[value] = own_copy(unblocked(value));
    return dense_[value];
  }

  ValueId transposed(ValueId matrices) {
    std::vector<int> order(graph_.dims(matrices).size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order.end()[-2]);
    return planning_.transpose(origin_, matrices, order);
  }

  // Matrices [K, N] as dense rows [N, K], which serve a product of few rows, one of many, and a table.
  ValueId dense_columns(ValueId matrix, bool in_storage_dtype) {
    const DType storage = planning_.target.storage_dtype();
    const DType dtype = in_storage_dtype && is_half(storage) ? storage : graph_.dtype(matrix);
    const StoredTensor* stored = graph_.values[matrix].constant.get();
    const auto [found, is_new] = columns_.try_emplace({stored, stored != nullptr ? kNoValue : matrix, dtype});
    if (!is_new) return found->second;
    ValueId rows = transposed(unblocked(matrix));
    if (dtype != graph_.dtype(rows)) {
      rows = planning_.append(origin_, {find_op("Cast"), Role::kVector, {rows}, graph_.dims(rows)});
      graph_.values[rows].dtype = dtype;
    }
    return found->second = own_copy(rows);
  }

  // A library adds a bias only in the dtype of the product.
  void prepare_bias(PlannedNode& add) {
    if (planning_.target.storage_dtype() == DType::kF32) return;
    for (const int side : {0, 1}) {
      ValueId& bias = add.inputs[side];
      if (products_.contains(add.inputs[1 - side]) && is_weight(bias) && product(graph_.dims(bias)) != 1)
        bias = dense_weight(bias);
    }
  }

  // `value`, broadcast to `rank` axes, with its channels last.
  ValueId channels_last(ValueId value, size_t rank) {
    Dims dims = graph_.dims(value);
    if (const auto found = last_.find(value); found != last_.end() && dims.size() == rank)
      return found->second;
    if (dims.size() < rank) {
      dims.insert(dims.begin(), rank - dims.size(), 1);
      value = planning_.reshape(origin_, value, dims);
    }
    const ValueId moved = planning_.transpose(origin_, value, channel_order(rank, true));
    planning_.nodes.back().reason = "the device takes images with their channels last";
    planning_.nodes.back().changes_layout = true;
    return moved;
  }

  // A value for what `value` holds, with its channels last.
  ValueId add_image(ValueId value) {
    const Value& plain = graph_.values[value];
    const Dims dims = graph_.dims(value);
    const ValueId image =
        planning_.add_value({.name = plain.name, .dtype = plain.dtype, .dims = with_channels_last(dims)});
    BlockedShape blocking{dims, {}, dims.size() == 3 ? "NWC" : (dims.size() == 4 ? "NHWC" : "NDHWC")};
    for (const int axis : channel_order(dims.size(), true)) blocking.layout.push_back({axis});
    planning_.plan.blocked.emplace(image, std::move(blocking));
    return image;
  }

  // Defines `value` as a view of `image`, for the readers that do not follow.
  void define(ValueId value, ValueId image) {
    const std::vector<int> order = channel_order(graph_.dims(value).size(), false);
    planning_.append(origin_, {find_op("Transpose"),
                               Role::kView,
                               {image},
                               {},
                               Parameters(Permutation{{order.begin(), order.end()}}),
                               value});
    planning_.nodes.back().reason = "the device gives images with their channels last";
    planning_.nodes.back().changes_layout = true;
    last_[value] = image;
  }

  // A bias becomes an Add, which joins the epilogue like any other.
  void place_image_kernel(PlannedNode node) {
    const ValueId output = node.outputs[0];
    const ValueId bias = quantized::has_int32_sums(node) ? kNoValue : node.input(2);
    const size_t rank = graph_.dims(output).size();
    const bool is_product = tiles_image(graph_, node);
    if (node.inputs.size() > 2 && !quantized::has_int32_sums(node)) node.inputs.resize(2);
    node.inputs[0] = channels_last(unblocked(node.inputs[0]), rank);
    if (node.inputs.size() > 1) {
      const ValueId weights = channels_last(unblocked(node.inputs[1]), rank);
      node.inputs[1] = is_weight(node.inputs[1]) ? own_copy(weights) : weights;
    }
    ValueId image = node.outputs[0] = add_image(output);
    if (!is_product || !place_as_product(node)) planning_.nodes.push_back(std::move(node));
    if (bias != kNoValue) {
      const ValueId addend = is_weight(bias) ? dense_weight(bias) : bias;
      image = planning_.append(origin_,
                               {find_op("Add"), Role::kVector, {image, addend}, {}, {}, add_image(output)});
    }
    define(output, image);
  }

  void place_in_order_of_input(PlannedNode node) {
    const ValueId output = node.outputs[0];
    const auto image = last_.find(node.inputs[0]);
    if (image == last_.end()) return planning_.nodes.push_back(std::move(node));
    mark_channels_last(node);
    node.inputs[0] = image->second;
    const ValueId result = node.outputs[0] = add_image(output);
    planning_.nodes.push_back(std::move(node));
    define(output, result);
  }

  // Each window becomes a row.
  bool place_as_product(const PlannedNode& conv) {
    const Dims result = graph_.dims(conv.outputs[0]);
    const Dims weights = graph_.dims(conv.inputs[1]);
    const int axes = static_cast<int>(result.size()) - 2;
    const Dim depth = product(std::span(weights).subspan(1));
    Dims split{result[0]};
    std::vector<int> order(2 * axes + 2, 2 * axes + 1);
    order[0] = 0;
    for (int axis = 1; axis <= axes; ++axis) {
      split.insert(split.end(), {result[axis], weights[axis]});
      order[axis] = 2 * axis - 1;
      order[axes + axis] = 2 * axis;
    }
    split.push_back(weights.back());
    Dims rows = result;
    rows.back() = depth;

    const ValueId windows =
        planning_.transpose(origin_, planning_.reshape(origin_, conv.inputs[0], split), order);
    const ValueId left = planning_.reshape(origin_, windows, rows);
    const ValueId right =
        planning_.transpose(origin_, planning_.reshape(origin_, conv.inputs[1], {weights[0], depth}), {1, 0});
    return try_kernel({find_op("MatMul"), origin_, {left, right}, conv.outputs, conv.attributes});
  }

  bool follows_image(const PlannedNode& node) const {
    const bool can_follow = (node.role == Role::kJoin && !is_cache_update(node)) ||
                            (node.role == Role::kView && node.op->kind == OpKind::kSlice) ||
                            (node.role == Role::kVector && node.op->kind == OpKind::kElementwise);
    return can_follow && std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId input) {
             return last_.contains(input) && graph_.dims(input).size() == graph_.dims(node.outputs[0]).size();
           });
  }

  void place_follower(PlannedNode node) {
    const ValueId output = node.outputs[0];
    const size_t rank = graph_.dims(output).size();
    for (ValueId& input : node.inputs) {
      if (node.role != Role::kVector || product(graph_.dims(input)) != 1) input = channels_last(input, rank);
    }
    if (node.role == Role::kJoin) node.parameters = Parameters(Axis{channel_order(rank, false)[node.axis()]});
    if (node.role == Role::kView) {
      Slicing slicing = node.parameters.as<Slicing>();
      std::rotate(slicing.steps.begin() + 1, slicing.steps.begin() + 2, slicing.steps.end());
      node.parameters = Parameters(Slicing{with_channels_last(slicing.starts), slicing.steps});
    }
    const ValueId image = node.outputs[0] = add_image(output);
    planning_.nodes.push_back(std::move(node));
    define(output, image);
  }

  Planning& planning_;
  Graph& graph_;
  const std::vector<Stage> stages_;  // Of the values that were there before.
  std::string origin_;
  std::unordered_map<ValueId, ValueId> last_;
  std::unordered_map<ValueId, ValueId> unblocked_;
  std::unordered_map<ValueId, ValueId> dense_;
  std::map<std::tuple<const StoredTensor*, ValueId, DType>, ValueId> columns_;
  std::unordered_set<ValueId> products_;
};

}  // namespace

void arrange_for_device(Planning& planning) {
  DeviceArranger arranger(planning);
  for (PlannedNode& node : std::exchange(planning.nodes, {})) arranger.place(std::move(node));
}

}  // namespace npurt
