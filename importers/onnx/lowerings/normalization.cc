// The normalisations.
#include "graph/compose/along_axes.h"
#include "graph/compose/norms.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

using compose::Moments;
using compose::Norm;

constexpr double kOnnxEpsilon = 1e-5F;
constexpr double kMicrosoftEpsilon = 1e-12F;

// The batch's own moments for each channel. Sets the updated running ones as outputs.
Moments training_moments(Lowering& node, ValueId x, const Moments& running) {
  const Moments kept = moments(node, x, node.concat({node.list({0}), axes_from(node, x, 2)}));
  const Moments batch{node.reshape_to(kept.mean, {-1}), node.reshape_to(kept.variance, {-1})};
  const double momentum = node.real("momentum", 0.9F);
  const auto update = [&](int output, ValueId before, ValueId now) {
    const ValueId mixed = node.add(
        "Add", {node.with_scalar("Mul", before, momentum), node.with_scalar("Mul", now, 1 - momentum)});
    node.set_output(output, node.cast(mixed, node.dtype(node.input(output + 2))));
  };
  update(1, running.mean, batch.mean);
  update(2, running.variance, batch.variance);
  return batch;
}

void lower_batch_normalization(Lowering& node) {
  const bool training = node.flag("training_mode");
  for (int output = 1; output < node.output_count() && !training; ++output) {
    if (node.wants(output))
      node.refuse("its statistics are outputs, as in training; export it for inference");
  }
  const ValueId x = node.widen(node.input(0));
  // Without `spatial` there are parameters for every element of an item, though MXNet exports vectors there.
  const bool per_element = !node.flag("spatial", true) && node.known_rank(node.input(1)) != 1;
  const bool has_channels = node.known_rank(x) != 1;
  const ValueId sizes =
      !has_channels ? node.list({1}) : (per_element ? node.shape(x, 1) : node.size_list(x, 1));
  const auto parameter = [&](int input) {
    return node.cast(shaped_input(node, input, fmt::format("input {}", input), {sizes}), node.dtype(x));
  };
  Moments used{parameter(3), parameter(4)};
  if (training) used = training_moments(node, x, used);
  const ValueId scale = parameter(1);
  const ValueId y = batch_norm(node, x, used, node.real("epsilon", kOnnxEpsilon), scale, parameter(2),
                               has_channels && !per_element);
  node.result(node.cast(y, node.dtype(node.input(0))));
}

void lower_instance_normalization(Lowering& node) {
  ValueId x = node.input(0);
  x = expect_shape(node, x, "the scale", node.input(1), {node.size_list(x, 1)});
  x = expect_shape(node, x, "the bias", node.input(2), {node.size_list(x, 1)});
  node.result(instance_norm(node, x, node.real("epsilon", kOnnxEpsilon), node.input(1), node.input(2)));
}

// Until opset 21 the scale and the bias have one entry for each group, not for each channel.
void lower_group_normalization(Lowering& node) {
  const ValueId x = node.input(0);
  const int64_t groups = node.integer("num_groups");
  const double epsilon = node.real("epsilon", kOnnxEpsilon);
  const ValueId scale = node.input(1);
  const ValueId bias = node.input(2);
  if (node.opset() >= 21) return node.result(group_norm(node, x, groups, epsilon, scale, bias));
  const ValueId y = instance_norm(node, split_groups(node, x, groups), epsilon, scale, bias);
  node.result(node.reshape(y, node.shape(x)));
}

// The reciprocal of the deviation is the output `last`, and the mean the one before it, unless that is 0.
void set_statistics(Lowering& node, const Norm& norm, ValueId x, int last) {
  if (!node.wants(1) && !node.wants(last)) return;
  const DType stash = node.type("stash_type", DType::kF32);
  const auto [mean, inverse_deviation] = norm_statistics(node, norm, x);
  if (last > 1) node.set_output(1, node.cast(mean, stash));
  node.set_output(last, node.cast(inverse_deviation, stash));
}

void lower_layer_norm(Lowering& node) {
  const Norm norm{node.op() == "LayerNormalization", node.integer("axis", -1),
                  node.real("epsilon", kOnnxEpsilon)};
  ValueId x = node.input(0);
  x = expect_broadcast(node, x, "the scale", node.input(1), {node.shape(x)});
  x = expect_broadcast(node, x, "the bias", node.optional_input(2), {node.shape(x)});
  node.result(normalize(node, norm, x, node.input(1), node.optional_input(2)));
  set_statistics(node, norm, node.input(0), norm.centred ? 2 : 1);
}

// `x`, provided that those of the inputs from `first` to `last` that are given are vectors along its last
// axis.
ValueId expect_vectors(Lowering& node, ValueId x, int first, int last) {
  const ValueId width = node.size_list(x, -1);
  for (int input = first; input <= last; ++input)
    x = expect_shape(node, x, fmt::format("input {}", input), node.optional_input(input), {width});
  return x;
}

void lower_skip_layer_norm(Lowering& node) {
  const Norm norm{node.op() == "SkipLayerNormalization", -1, node.real("epsilon", kMicrosoftEpsilon)};
  ValueId skip = expect_vectors(node, node.input(1), 2, 4);
  // Only its batch may be broadcast.
  skip = expect_broadcast(node, skip, "skip", skip, {node.shape(node.input(0))});
  skip = expect_sizes(node, skip, "the last two sizes of skip", node.shape(skip, -2),
                      {node.shape(node.input(0), -2)});
  // The bias comes first, next to the matrix product that it belongs to.
  const ValueId biased = node.shifted(node.input(0), node.optional_input(norm.centred ? 4 : 3));
  const ValueId sum = node.add("Add", {biased, skip});
  node.result(normalize(node, norm, sum, node.input(2), norm.centred ? node.optional_input(3) : kNoValue));
  set_statistics(node, norm, sum, 2);
  node.set_output(3, sum);
}

void lower_embed_layer_norm(Lowering& node) {
  const ValueId tokens = expect_rank(node, node.input(0), "input_ids", 2);
  const ValueId width = node.size_list(node.input(2), 1);
  const auto embed = [&](int table, ValueId ids) {
    return look_up(node, shaped_input(node, table, "an embedding table", {any_size(node), width}), ids);
  };
  const auto given_ids = [&](int input, std::string_view role, ValueId batch) {
    return shaped_input(node, input, role, {batch, node.size_list(tokens, 1)});
  };
  const ValueId batch = node.size_list(tokens, 0);
  const ValueId positions =
      node.has(8) ? given_ids(8, "position_ids", any_size(node)) : node.iota(node.size(tokens, 1));
  ValueId sum = node.add("Add", {embed(2, tokens), embed(3, positions)});
  if (node.has(1)) sum = node.add("Add", {sum, embed(4, given_ids(1, "segment_ids", batch))});
  sum = expect_broadcast(node, sum, "position_ids", positions, {node.shape(tokens)});
  sum = node.reshape(sum, node.concat({node.shape(tokens), width}));  // Later ops then know these sizes.
  sum = expect_shape(node, expect_vectors(node, sum, 5, 6), "the mask", node.optional_input(7),
                     {node.shape(tokens)});
  const Norm norm{true, -1, node.real("epsilon", kMicrosoftEpsilon)};
  node.result(normalize(node, norm, sum, node.input(5), node.optional_input(6)));
  node.set_output(2, sum);
  if (!node.wants(1)) return;
  const ValueId mask = node.has(7) ? node.input(7) : node.with_scalar("Mul", tokens, 0);
  node.set_output(
      1, node.reduce("ReduceSum", node.cast(node.with_scalar("Equal", mask, 1), DType::kI32), {1}, false));
}

void lower_lp_normalization(Lowering& node) {
  const ValueId y =
      lp_normalize(node, node.widen(node.input(0)), node.integer("p", 2), node.integer("axis", -1));
  node.result(node.cast(y, node.dtype(node.input(0))));
}

void lower_mean_variance_normalization(Lowering& node) {
  const ValueId x = node.widen(node.input(0));
  const Moments stats =
      moments(node, x, node.list(node.has_attribute("axes") ? node.integers("axes") : Shape{0, 2, 3}));
  const ValueId deviation =
      node.with_scalar("Add", node.add("Sqrt", {stats.variance}), node.real("epsilon", 1e-9F));
  node.result(
      node.cast(node.add("Div", {node.add("Sub", {x, stats.mean}), deviation}), node.dtype(node.input(0))));
}

void lower_lrn(Lowering& node) {
  const ValueId y =
      local_response_norm(node, node.widen(node.input(0)), node.integer("size"), node.real("alpha", 1e-4F),
                          node.real("beta", 0.75), node.real("bias", 1));
  node.result(node.cast(y, node.dtype(node.input(0))));
}

}  // namespace

std::vector<LoweringDef> normalization_lowerings() {
  return {
      {"BatchNormalization", "epsilon momentum spatial training_mode", lower_batch_normalization,
       "Training needs opset 14."},
      {"GroupNormalization", "epsilon num_groups stash_type", lower_group_normalization},
      {"InstanceNormalization", "epsilon", lower_instance_normalization},
      {"LayerNormalization", "axis epsilon stash_type", lower_layer_norm},
      {"LpNormalization", "axis p", lower_lp_normalization},
      {"LRN", "alpha beta bias size", lower_lrn},
      {"MeanVarianceNormalization", "axes epsilon", lower_mean_variance_normalization},
      {"RMSNormalization", "axis epsilon stash_type", lower_layer_norm},
      // ONNX Runtime's own op, which its optimiser puts in the default domain.
      {"SimplifiedLayerNormalization", "axis epsilon stash_type", lower_layer_norm},
      {"SimplifiedLayerNormalization", "axis epsilon stash_type", lower_layer_norm, "", kMicrosoftDomain},
      {"EmbedLayerNormalization", "epsilon mask_index_type", lower_embed_layer_norm, "", kMicrosoftDomain},
      {"SkipLayerNormalization", "epsilon", lower_skip_layer_norm, "", kMicrosoftDomain},
      {"SkipSimplifiedLayerNormalization", "epsilon", lower_skip_layer_norm, "", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
