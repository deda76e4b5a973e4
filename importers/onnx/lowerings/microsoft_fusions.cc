// What ONNX Runtime's optimisers put in the place of convolutions, products and the layers round them.
#include <cmath>

#include "base/function_ref.h"
#include "graph/compose/activations.h"
#include "graph/compose/norms.h"
#include "graph/compose/rearrange.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// `number` gives the activation's first or second parameter.
ValueId fused_activation(Lowering& node, ValueId x, FunctionRef<double(size_t)> number) {
  const std::string name = node.text("activation", "");
  const auto like_x = [&](double value) { return node.scalar_like(x, value); };
  if (name.empty()) return x;
  if (name == "Relu") return node.with_scalar("Max", x, 0);
  if (name == "Sigmoid" || name == "Tanh") return node.add(name, {x});
  if (name == "HardSwish") return compose::hard_swish(node, x);
  if (name == "Softplus") return compose::softplus(node, x);
  if (name == "Softsign") return compose::softsign(node, x);
  if (name == "LeakyRelu") return compose::leaky_relu(node, x, like_x(number(0)));
  if (name == "Elu") return compose::elu(node, x, like_x(number(0)), kNoValue, kNoValue);
  if (name == "Selu") return compose::elu(node, x, like_x(number(0)), like_x(number(1)), kNoValue);
  if (name == "ThresholdedRelu") return compose::thresholded_relu(node, x, number(0));
  if (name == "HardSigmoid") return compose::hard_sigmoid(node, x, number(0), number(1));
  if (name == "Clip") return node.with_scalar("Min", node.with_scalar("Max", x, number(0)), number(1));
  node.refuse("the activation '{}' is not supported; use the model as it was before its optimisation", name);
}

ValueId convolved(Lowering& node, ValueId x, ValueId w) {
  return node.add("Conv", {x, w, node.optional_input(2)}, node.attributes_for("Conv"));
}

void lower_fused_conv(Lowering& node) {
  const ValueId sums = convolved(node, node.input(0), node.input(1));
  const ValueId addend = node.has(3) ? shaped_input(node, 3, "Z", {node.shape(sums)}) : kNoValue;
  const std::vector<double> numbers = node.reals("activation_params");
  node.result(fused_activation(node, node.shifted(sums, addend), [&](size_t index) {
    node.require(index < numbers.size(), "the activation needs more activation_params");
    return numbers[index];
  }));
}

void lower_fused_gemm(Lowering& node) {
  constexpr int kGemmOpset = 13;
  const char* second = node.text("activation", "") == "Selu" ? "activation_gamma" : "activation_beta";
  node.result(
      fused_activation(node, node.lower_as("Gemm", node.inputs(), {}, kGemmOpset)[0],
                       [&](size_t index) { return node.real(index == 0 ? "activation_alpha" : second); }));
}

ValueId channels_first(Lowering& node, ValueId x) {
  return node.transpose(x, compose::channels_first_order(node.rank(x)));
}
ValueId channels_last(Lowering& node, ValueId x) {
  return node.transpose(x, compose::channels_last_order(node.rank(x)));
}

void lower_nhwc_conv(Lowering& node) {
  node.result(channels_last(
      node, convolved(node, channels_first(node, node.input(0)), channels_first(node, node.input(1)))));
}

// SkipGroupNorm first adds an image, or a row for each item, and a bias.
void lower_microsoft_group_norm(Lowering& node) {
  const bool is_last = node.flag("channels_last", true);
  const auto image = [&](ValueId x) { return is_last ? channels_first(node, x) : x; };
  const auto set = [&](int output, ValueId y) {
    node.set_output(output, is_last ? channels_last(node, y) : y);
  };
  const auto for_each_channel = [&](int input, std::string_view role, ValueId x) {
    return node.has(input) ? node.cast(shaped_input(node, input, role, {node.size_list(x, 1)}), node.dtype(x))
                           : kNoValue;
  };
  ValueId x = image(expect_rank(node, node.input(0), "the image", 4));
  if (node.op() == "SkipGroupNorm") {
    const ValueId skip =
        node.rank(node.input(3)) == 2 ? node.unsqueeze(node.input(3), {2, 3}) : image(node.input(3));
    const ValueId sum = node.add("Add", {expect_broadcast(node, x, "skip", skip, {node.shape(x)}), skip});
    x = scale_channels(node, sum, kNoValue, for_each_channel(4, "bias", x));
    set(1, x);
  }
  const ValueId y = group_norm(node, x, node.integer("groups"), node.real("epsilon", 1e-5F),
                               for_each_channel(1, "gamma", x), for_each_channel(2, "beta", x));
  set(0, node.integer("activation") != 0 ? node.add("Silu", {y}) : y);
}

ValueId with_bias(Lowering& node) {
  return node.add("Add",
                  {node.input(0), shaped_input(node, 1, "the bias", {node.size_list(node.input(0), -1)})});
}

void lower_bias_add(Lowering& node) {
  node.result(node.add("Add", {with_bias(node), shaped_input(node, 2, "skip", {node.shape(node.input(0))})}));
}

void lower_gated_add(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId y = shaped_input(node, 1, "Y", {node.shape(x)});
  const ValueId gate = shaped_input(node, 2, "the gate", {node.shape(x, 0, -1), node.list({1})});
  node.result(node.add("Add", {x, node.add("Mul", {y, gate})}));
}

void lower_bias_split_gelu(Lowering& node) {
  const ValueId x = with_bias(node);
  const ValueId half = node.with_scalar("Div", node.size_list(x, -1), 2);
  const ValueId gate = node.slice_between(x, -1, half, node.list({kToEnd}));
  const ValueId values = node.first(x, -1, half);
  node.result(node.add("Mul", {expect_shape(node, values, "each half", gate, {node.shape(values)}),
                               node.add("Gelu", {gate})}));
}

// T5's. Near distances have a bucket each, and far ones share buckets on a logarithmic scale. The table is
// declared as [buckets, heads], but holds a row for each head.
void lower_relative_position_bias(Lowering& node) {
  const ValueId table = expect_rank(node, node.input(0), "the table", 2);
  const bool is_bidirectional = node.flag("is_bidirectional");
  const int64_t buckets = node.fixed_size(table, 0) / (is_bidirectional ? 2 : 1);
  const int64_t exact = buckets / 2;
  node.require(exact > 0 && node.integer("max_distance") > exact, "max_distance does not suit the buckets");
  const auto places = [&](int input) {
    return node.iota(node.cast(scalar_input(node, input, "a length"), DType::kI64));
  };
  const ValueId ahead = node.add("Sub", {places(2), node.unsqueeze(places(1), {1})});
  const ValueId distance =
      is_bidirectional ? node.add("Abs", {ahead}) : node.with_scalar("Max", node.add("Neg", {ahead}), 0);
  const auto near = static_cast<float>(exact);
  const ValueId ratio =
      node.with_scalar("Div", node.with_scalar("Max", node.cast(distance, DType::kF32), near), near);
  // Through float64, so that a distance on a bucket's edge falls alike on every processor.
  const ValueId logarithm = node.cast(node.add("Log", {node.cast(ratio, DType::kF64)}), DType::kF32);
  const ValueId share =
      node.with_scalar("Div", logarithm, std::log(static_cast<float>(node.integer("max_distance")) / near));
  const ValueId far =
      node.cast(node.with_scalar("Mul", share, static_cast<double>(buckets - exact)), DType::kI64);
  ValueId bucket = node.add(
      "Min", {node.add("Add", {node.with_scalar("Min", distance, near), far}), node.index(buckets - 1)});
  if (is_bidirectional)
    bucket = node.add("Where", {node.with_scalar("Greater", ahead, 0),
                                node.add("Add", {bucket, node.index(buckets)}), bucket});
  const ValueId rows = node.reshape_to(table, {1, -1, node.fixed_size(table, 0)});
  node.result(node.add("Gather", {rows, bucket}, {{"axis", int64_t{2}}}));
}

}  // namespace

std::vector<LoweringDef> microsoft_fusion_lowerings() {
  constexpr std::string_view kNorm = "activation channels_last epsilon groups";
  return {
      {"BiasAdd", "", lower_bias_add, "", kMicrosoftDomain},
      {"BiasSplitGelu", "", lower_bias_split_gelu, "", kMicrosoftDomain},
      {"FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides",
       lower_fused_conv, "", kMicrosoftDomain},
      {"FusedGemm", "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
       lower_fused_gemm, "", kMicrosoftDomain},
      {"GatedAdd", "", lower_gated_add, "No gate_weight.", kMicrosoftDomain},
      {"GroupNorm", kNorm, lower_microsoft_group_norm, "", kMicrosoftDomain},
      {"NhwcConv", "auto_pad dilations group kernel_shape pads strides", lower_nhwc_conv, "",
       kMicrosoftDomain},
      {"RelativePositionBias", "is_bidirectional max_distance", lower_relative_position_bias, "",
       kMicrosoftDomain},
      {"SkipGroupNorm", kNorm, lower_microsoft_group_norm, "", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
