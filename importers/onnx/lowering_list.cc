// The ONNX ops that can be imported. Each file in lowerings/ offers its own through one function.
#include <algorithm>

#include "importers/onnx/lowering.h"

namespace npurt::onnx {

// Tensor ops.
std::vector<LoweringDef> activation_lowerings();
std::vector<LoweringDef> arithmetic_lowerings();
std::vector<LoweringDef> control_flow_lowerings();
std::vector<LoweringDef> indexing_lowerings();
std::vector<LoweringDef> reduction_lowerings();
std::vector<LoweringDef> sampling_lowerings();
std::vector<LoweringDef> sequence_lowerings();
std::vector<LoweringDef> shape_lowerings();
std::vector<LoweringDef> tf_idf_lowerings();

// Classical machine learning.
std::vector<LoweringDef> encoder_lowerings();
std::vector<LoweringDef> linear_model_lowerings();
std::vector<LoweringDef> preprocessing_lowerings();
std::vector<LoweringDef> svm_lowerings();
std::vector<LoweringDef> tree_model_lowerings();

// Neural-network ops.
std::vector<LoweringDef> softmax_lowerings();
std::vector<LoweringDef> sliding_window_lowerings();
std::vector<LoweringDef> signal_lowerings();
std::vector<LoweringDef> scaled_weight_lowerings();
std::vector<LoweringDef> resampling_lowerings();
std::vector<LoweringDef> recurrent_lowerings();
std::vector<LoweringDef> quantization_lowerings();
std::vector<LoweringDef> normalization_lowerings();
std::vector<LoweringDef> microsoft_quantization_lowerings();
std::vector<LoweringDef> microsoft_gelu_lowerings();
std::vector<LoweringDef> microsoft_attention_lowerings();
std::vector<LoweringDef> matrix_lowerings();
std::vector<LoweringDef> expert_lowerings();
std::vector<LoweringDef> forerunner_lowerings();
std::vector<LoweringDef> block_format_lowerings();
std::vector<LoweringDef> einsum_lowerings();
std::vector<LoweringDef> early_image_lowerings();
std::vector<LoweringDef> attention_lowerings();
std::vector<LoweringDef> group_query_attention_lowerings();
std::vector<LoweringDef> rotary_lowerings();
std::vector<LoweringDef> bit_packing_lowerings();
std::vector<LoweringDef> token_recurrence_lowerings();
std::vector<LoweringDef> microsoft_fusion_lowerings();

namespace {

using Family = std::vector<LoweringDef> (*)();

std::vector<Family> families() {
  return {
      // Tensor ops.
      activation_lowerings,
      arithmetic_lowerings,
      control_flow_lowerings,
      indexing_lowerings,
      reduction_lowerings,
      sampling_lowerings,
      sequence_lowerings,
      shape_lowerings,
      tf_idf_lowerings,

      // Classical machine learning.
      encoder_lowerings,
      linear_model_lowerings,
      preprocessing_lowerings,
      svm_lowerings,
      tree_model_lowerings,

      // Neural-network ops.
      softmax_lowerings,
      sliding_window_lowerings,
      signal_lowerings,
      scaled_weight_lowerings,
      resampling_lowerings,
      recurrent_lowerings,
      quantization_lowerings,
      normalization_lowerings,
      microsoft_quantization_lowerings,
      microsoft_gelu_lowerings,
      microsoft_attention_lowerings,
      matrix_lowerings,
      expert_lowerings,
      forerunner_lowerings,
      block_format_lowerings,
      einsum_lowerings,
      early_image_lowerings,
      attention_lowerings,
      group_query_attention_lowerings,
      rotary_lowerings,
      bit_packing_lowerings,
      token_recurrence_lowerings,
      microsoft_fusion_lowerings,
  };
}

std::pair<std::string_view, std::string_view> key(const LoweringDef& def) { return {def.domain, def.op}; }

std::vector<LoweringDef> sorted_lowerings() {
  std::vector<LoweringDef> lowerings;
  for (const Family family : families()) {
    for (const LoweringDef& def : family()) lowerings.push_back(def);
  }
  std::ranges::sort(lowerings, {}, key);
  return lowerings;
}

}  // namespace

std::span<const LoweringDef> all_lowerings() {
  static const std::vector<LoweringDef> lowerings = sorted_lowerings();
  return lowerings;
}

const LoweringDef* find_lowering(std::string_view domain, std::string_view op) {
  const std::span<const LoweringDef> lowerings = all_lowerings();
  const auto place = std::ranges::lower_bound(lowerings, std::pair(domain, op), {}, key);
  return place != lowerings.end() && key(*place) == std::pair(domain, op) ? &*place : nullptr;
}

}  // namespace npurt::onnx
