#include "fusion/grouping/decompose_quantization.h"

#include <algorithm>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "graph/ops/quantized/linear_quantization.h"

namespace npurt {
namespace {

class BroadcastForm {
 public:
  BroadcastForm(Planning& planning, const Node& node)
      : planning_(planning), graph_(planning.graph()), node_(node) {}

  bool append(const OpDef& op) {
    const auto is_double = [&](ValueId input) { return graph_.dtype(input) == DType::kF64; };
    if (std::ranges::any_of(node_.inputs, is_double) || !find_sizes()) return false;
    std::vector<ValueId> inputs{with_sizes(readable(node_.inputs[0]), sizes_)};
    for (size_t input = 1; input < node_.inputs.size(); ++input)
      inputs.push_back(entries(node_.inputs[input]));

    const ValueId output = node_.outputs[0];
    const DType dtype = graph_.dtype(output);
    const bool is_split = sizes_ != graph_.dims(output);
    const ValueId result = is_split ? new_value(output, dtype, sizes_) : output;
    const std::string refusal = refusal_to_cast(result);
    const ValueId computed = refusal.empty() ? result : new_value(output, DType::kF32, sizes_);
    planning_.nodes.push_back(
        {{&op, node_.name, std::move(inputs), {computed}, node_.attributes}, Role::kVector});
    if (computed != result)
      cast_by_reference(computed, result, node_.attributes.integer("saturate"), refusal);
    if (is_split) planning_.reshape(node_.name, result, {}, output);
    return true;
  }

 private:
  using Role = PlannedNode::Role;

  // An axis in blocks becomes two: the blocks, and the elements of one.
  bool find_sizes() {
    const auto [axis, block] = node_.parameters.as<Granularity>();
    sizes_ = graph_.dims(node_.inputs[0]);
    if (axis < 0) return true;
    if (block == 0) {
      entry_sizes_.assign(sizes_.size() - axis, 1);
      entry_sizes_[0] = sizes_[axis];
      return true;
    }
    const Dim length = sizes_[axis];
    const bool is_one_block = length.is_constant() && length.constant() <= block;
    const std::optional<Dim> blocks = is_one_block ? Dim(1) : exact_div(length, block);
    if (!blocks) return false;
    sizes_[axis] = *blocks;
    sizes_.insert(sizes_.begin() + axis + 1, is_one_block ? length : Dim(block));
    entry_sizes_ = sizes_;
    entry_sizes_[axis + 1] = 1;
    return true;
  }

  // A constant becomes float32 here, so that a scalar is an immediate of the bytecode.
  ValueId entries(ValueId value) {
    const Dims sizes = product(graph_.dims(value)) == 1 ? Dims() : entry_sizes_;
    const std::shared_ptr<const StoredTensor> stored = graph_.values[value].constant;
    const std::optional<Shape> shape = constant_shape(sizes);
    if (!stored || !shape) return with_sizes(readable(value), sizes);
    const Tensor floats = from_doubles(DType::kF32, *shape, to_doubles(to_plain(*stored)));
    return planning_.add_value({graph_.values[value].name,
                                std::make_shared<const StoredTensor>(as_stored(floats)), DType::kF32, sizes});
  }

  ValueId with_sizes(ValueId value, const Dims& sizes) {
    return graph_.dims(value) == sizes ? value : planning_.reshape(node_.name, value, sizes);
  }

  ValueId readable(ValueId value) {
    const std::string refusal = refusal_to_cast(value);
    if (refusal.empty()) return value;
    const ValueId floats = new_value(value, DType::kF32, graph_.dims(value));
    cast_by_reference(value, floats, 1, refusal);
    return floats;
  }

  std::string refusal_to_cast(ValueId value) const {
    return dvm::refusal(graph_, {find_op("Cast"), {}, {value}, {value}});
  }

  void cast_by_reference(ValueId from, ValueId to, int64_t saturate, const std::string& refusal) {
    const Attributes attributes{{"to", static_cast<int64_t>(graph_.dtype(to))}, {"saturate", saturate}};
    planning_.nodes.push_back(
        {{find_op("Cast"), node_.name, {from}, {to}, attributes}, Role::kReference, {}, refusal});
  }

  ValueId new_value(ValueId like, DType dtype, const Dims& sizes) {
    return planning_.add_value({.name = graph_.values[like].name, .dtype = dtype, .dims = sizes});
  }

  Planning& planning_;
  const Graph& graph_;
  const Node& node_;
  Dims sizes_;        // Of the elementwise node.
  Dims entry_sizes_;  // Of a scale or zero point with several elements.
};

}  // namespace

bool decompose_quantize(Planning& planning, const Node& node) {
  return BroadcastForm(planning, node).append(dvm::kQuantizeOp);
}

bool decompose_dequantize(Planning& planning, const Node& node) {
  return BroadcastForm(planning, node).append(dvm::kDequantizeOp);
}

}  // namespace npurt
