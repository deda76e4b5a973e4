// Reductions, running totals, and the ops that find elements by their values.
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

// Over the node's axes, which are an attribute in older opsets.
ValueId reduce(Lowering& node, std::string_view op, ValueId x, bool keepdims) {
  const ValueId axes = node.has_attribute("axes") ? node.list(node.integers("axes")) : node.optional_input(1);
  Attributes attributes = node.attributes_for(op);
  attributes.set("keepdims", int64_t{keepdims});
  return node.add(op, {x, axes}, std::move(attributes));
}

ValueId reduce(Lowering& node, std::string_view op, ValueId x) {
  return reduce(node, op, x, node.flag("keepdims", true));
}

ValueId as_real(Lowering& node, ValueId x) { return is_float(node.dtype(x)) ? x : node.cast(x, DType::kF64); }

ValueId l1(Lowering& node, ValueId x) { return reduce(node, "ReduceSum", node.add("Abs", {x})); }
ValueId sum_square(Lowering& node, ValueId x) { return reduce(node, "ReduceSum", node.add("Mul", {x, x})); }
ValueId l2(Lowering& node, ValueId x) { return node.add("Sqrt", {sum_square(node, as_real(node, x))}); }
ValueId log_sum(Lowering& node, ValueId x) {
  return node.add("Log", {reduce(node, "ReduceSum", as_real(node, x))});
}

// Shifted by the largest element so that nothing overflows, unless that is not finite.
ValueId log_sum_exp(Lowering& node, ValueId input) {
  const ValueId x = as_real(node, input);
  const ValueId largest = reduce(node, "ReduceMax", x, true);
  const ValueId shift = node.add("Where", {node.add("IsFinite", {largest}), largest, node.scalar_like(x, 0)});
  const ValueId rest = log_sum(node, node.add("Exp", {node.add("Sub", {x, shift})}));
  return node.add("Add", {rest, node.flag("keepdims", true) ? shift : reduce(node, "ReduceMax", shift)});
}

template <ValueId (*kFormula)(Lowering&, ValueId)>
void lower_composed(Lowering& node) {
  const ValueId x = node.input(0);
  node.result(node.cast(kFormula(node, node.widen(x)), node.dtype(x)));
}

void lower_reduce(Lowering& node) { node.result(reduce(node, node.op(), node.input(0))); }

// k is an attribute before opset 10.
void lower_top_k(Lowering& node) {
  const ValueId k = node.has_attribute("k") ? node.list({node.integer("k")}) : node.input(1);
  node.set_outputs(node.add_multi("TopK", {node.input(0), k}, node.attributes_for("TopK"), 2));
}

ValueId non_zero(Lowering& node, ValueId x) {
  const std::vector<ValueId> padded = node.add_multi("NonZero", {x}, {}, 2);
  return node.first(padded[0], 1, padded[1]);
}

void lower_non_zero(Lowering& node) { node.result(non_zero(node, node.input(0))); }

// Without an axis, Compress and Unique work on the flattened input.
ValueId flat_unless_axis(Lowering& node) {
  return node.has_attribute("axis") ? node.input(0) : node.reshape_to(node.input(0), {-1});
}

void lower_compress(Lowering& node) {
  const ValueId kept = node.squeeze(non_zero(node, node.input(1)), {0});
  node.result(node.add("Gather", {flat_unless_axis(node), kept}, node.attributes_for("Gather")));
}

void lower_unique(Lowering& node) {
  const ValueId x = flat_unless_axis(node);
  const std::vector<ValueId> padded = node.add_multi("Unique", {x}, node.attributes_for("Unique"), 4);
  const ValueId firsts = node.first(padded[0], 0, padded[3]);
  node.set_output(0, node.add("Gather", {x, firsts}, node.attributes_for("Gather")));
  node.set_output(1, firsts);
  node.set_output(2, padded[1]);
  node.set_output(3, node.first(padded[2], 0, padded[3]));
}

}  // namespace

std::vector<LoweringDef> reduction_lowerings() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", "axis keepdims select_last_index"},
      {"ArgMin", "axis keepdims select_last_index"},
      {"Compress", "axis", lower_compress},
      {"CumProd", "exclusive reverse"},
      {"CumSum", "exclusive reverse"},
      {"NonZero", "", lower_non_zero},
      {"ReduceL1", kReduce, lower_composed<l1>},
      {"ReduceL2", kReduce, lower_composed<l2>},
      {"ReduceLogSum", kReduce, lower_composed<log_sum>},
      {"ReduceLogSumExp", kReduce, lower_composed<log_sum_exp>},
      {"ReduceMax", kReduce, lower_reduce},
      {"ReduceMean", kReduce, lower_reduce},
      {"ReduceMin", kReduce, lower_reduce},
      {"ReduceProd", kReduce, lower_reduce},
      {"ReduceSum", kReduce, lower_reduce},
      {"ReduceSumSquare", kReduce, lower_composed<sum_square>},
      {"TopK", "axis k largest sorted", lower_top_k},
      {"Unique", "axis sorted", lower_unique},
  };
}

}  // namespace npurt::onnx
