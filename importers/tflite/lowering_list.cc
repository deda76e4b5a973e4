// The TFLite ops that can be imported. Each file in lowerings/ offers its own through one function.
#include <algorithm>

#include "importers/tflite/lowering.h"

namespace npurt::tflite {

std::vector<LoweringDef> control_flow_lowerings();
std::vector<LoweringDef> detection_lowerings();
std::vector<LoweringDef> elementwise_lowerings();
std::vector<LoweringDef> image_lowerings();
std::vector<LoweringDef> indexing_lowerings();
std::vector<LoweringDef> product_lowerings();
std::vector<LoweringDef> recurrent_lowerings();
std::vector<LoweringDef> reduction_lowerings();
std::vector<LoweringDef> shape_lowerings();
std::vector<LoweringDef> signal_lowerings();
std::vector<LoweringDef> slice_lowerings();

namespace {

constexpr int kCustomCode = 32;
constexpr int kCompositeCode = 206;

// In the order of their codes. Nearly all that follow are StableHLO's.
constexpr std::string_view kBuiltins =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
    "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
    "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 "
    "RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM "
    "EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND "
    "TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN "
    "EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX "
    "MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV "
    "SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT "
    "REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
    "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU "
    "REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL "
    "PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS "
    "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE "
    "READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM "
    "MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX "
    "UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT ";

std::vector<LoweringDef> sorted_lowerings() {
  std::vector<LoweringDef> lowerings;
  for (const auto family : {control_flow_lowerings, detection_lowerings, elementwise_lowerings,
                            image_lowerings, indexing_lowerings, product_lowerings, recurrent_lowerings,
                            reduction_lowerings, shape_lowerings, signal_lowerings, slice_lowerings}) {
    for (const LoweringDef& def : family()) lowerings.push_back(def);
  }
  std::ranges::sort(lowerings, {}, &LoweringDef::op);
  return lowerings;
}

}  // namespace

std::span<const LoweringDef> all_lowerings() {
  static const std::vector<LoweringDef> lowerings = sorted_lowerings();
  return lowerings;
}

const LoweringDef* find_lowering(std::string_view op) {
  const std::span<const LoweringDef> lowerings = all_lowerings();
  const auto place = std::ranges::lower_bound(lowerings, op, {}, &LoweringDef::op);
  return place != lowerings.end() && place->op == op ? &*place : nullptr;
}

std::string operator_name(int builtin_code, const std::string& custom_code) {
  if (builtin_code == kCustomCode) return "CUSTOM " + custom_code;
  if (builtin_code == kCompositeCode) return "STABLEHLO_COMPOSITE";
  std::string_view rest = kBuiltins;
  for (int code = 0; !rest.empty(); ++code) {
    const std::string_view name = rest.substr(0, rest.find(' '));
    if (code == builtin_code) return std::string(name);
    rest.remove_prefix(name.size() + 1);
  }
  return fmt::format("builtin op {}", builtin_code);
}

}  // namespace npurt::tflite
