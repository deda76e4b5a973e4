#include "importers/onnx/op_versions.h"

#include <algorithm>

#include "graph/op_def.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/npurt_domain.h"

namespace npurt::onnx {
namespace {

constexpr int kAny = std::numeric_limits<int>::max();

// From an opset on, these ops take at most so many inputs. An op that has no row takes one.
struct InputLimit {
  int since;
  int inputs;
  std::string_view ops;
};

// In order of `since`.
constexpr InputLimit kOnnxInputs[] = {
    {1, 0, "Constant RandomNormal RandomUniform SequenceEmpty"},
    {1, 2,
     "Add AffineGrid And BitShift BitwiseAnd BitwiseOr BitwiseXor CastLike CenterCropPad Compress "
     "CumProd CumSum DFT Div Equal Expand Gather GatherElements GatherND Greater GreaterOrEqual "
     "GridSample Less LessOrEqual MatMul MaxRoiPool Mod Mul Or PRelu Pow RMSNormalization Resize "
     "ReverseSequence SequenceAt SequenceErase SimplifiedLayerNormalization SplitToSequence Sub Tile Trilu "
     "Xor GeGLU SwiGLU Unpack"},
    {1, 3,
     "Col2Im Conv ConvTranspose DequantizeLinear Gemm GroupNormalization InstanceNormalization "
     "LayerNormalization MaxUnpool NegativeLogLikelihoodLoss OneHot QuantizeLinear Range RoiAlign "
     "Scatter ScatterElements ScatterND SequenceInsert SoftmaxCrossEntropyLoss TensorScatter Tile "
     "Where"},
    {1, 4, "CausalConvWithState ConvInteger DynamicSlice GroupedMatMul MatMulInteger RotaryEmbedding STFT"},
    {1, 5, "BatchNormalization DeformConv MelWeightMatrix NonMaxSuppression"},
    {1, 6, "Attention GRU LinearAttention RNN"},
    {1, 8, "LSTM QLinearMatMul"},
    {1, 9, "QLinearConv"},
    {1, kAny, "Concat Einsum Loop Max Mean Min Scan SequenceConstruct SequenceMap Sum"},
    {5, 2, "Reshape"},
    {9, 2, "Upsample"},
    {10, 2, "TopK"},
    {10, 5, "Slice"},
    {11, 3, "Clip Pad"},
    {11, 4, "Resize"},
    {12, 3, "Dropout"},
    {13, 2, "ReduceSum Split Squeeze Unsqueeze"},
    {18, 2,
     "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare"},
    {18, 4, "Pad"},
    {20, 3, "DFT"},
    {24, 7, "Attention"},
};

// ONNX Runtime adds inputs and attributes to its ops without raising their version.
constexpr InputLimit kMicrosoftInputs[] = {
    {1, 2,
     "BiasGelu BiasSplitGelu CDist ExpandDims FastGelu FusedMatMul GatherND GridSample "
     "SimplifiedLayerNormalization TransposeMatMul Trilu"},
    {1, 3,
     "BiasAdd DequantizeLinear FusedGemm GatedAdd GatedRMSNorm GroupNorm MatMulBnb4 NhwcConv QuantizeLinear "
     "RelativePositionBias"},
    {1, 4,
     "CausalConvWithState FusedConv GatherBlockQuantized LinearAttentionGate MRotaryEmbedding "
     "RotaryEmbedding SkipSimplifiedLayerNormalization"},
    {1, 5,
     "DynamicQuantizeMatMul QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu "
     "QLinearSigmoid QLinearSoftmax SkipGroupNorm SkipLayerNormalization"},
    {1, 6, "LinearAttention MatMulNBits"},
    {1, 7, "Attention MatMulIntegerToFloat"},
    {1, 8, "MoE QLinearAdd QLinearMul"},
    {1, 9, "EmbedLayerNormalization QAttention QGemm QLinearConv QLinearWhere"},
    {1, 10, "MultiHeadAttention"},
    {1, 12, "DynamicQuantizeLSTM"},
    {1, 15, "QMoE"},
    {1, 17, "GroupQueryAttention"},
    {1, 18, "QEmbedLayerNormalization"},
    {1, kAny, "QLinearConcat"},
};

constexpr InputLimit kMlInputs[] = {{1, 2, "ArrayFeatureExtractor"}, {1, kAny, "FeatureVectorizer"}};

// Attributes of ONNX's ops that exist only from opset `first` to `last`.
struct Lifetime {
  int first;
  int last;
  std::string_view attributes;
};

constexpr Lifetime kLifetimes[] = {
    {1, 8, "BatchNormalization.spatial Scan.directions Upsample.scales"},
    {1, 9, "Slice.axes Slice.ends Slice.starts TopK.k"},
    {1, 10, "Clip.max Clip.min Pad.pads Pad.value"},
    {1, 11, "Dropout.ratio"},
    {1, 12, "ReduceSum.axes Split.split Squeeze.axes Unsqueeze.axes"},
    {1, 17,
     "ReduceL1.axes ReduceL2.axes ReduceLogSum.axes ReduceLogSumExp.axes ReduceMax.axes "
     "ReduceMean.axes ReduceMin.axes ReduceProd.axes ReduceSumSquare.axes"},
    {1, 19, "DFT.axis"},
    {8, kAny, "MaxPool.storage_order"},
    {9, kAny,
     "Scan.scan_input_axes Scan.scan_input_directions Scan.scan_output_axes "
     "Scan.scan_output_directions"},
    {10, kAny, "AveragePool.ceil_mode MaxPool.ceil_mode MaxPool.dilations"},
    {11, kAny,
     "Constant.sparse_value DepthToSpace.mode Resize.coordinate_transformation_mode "
     "Resize.cubic_coeff_a Resize.exclude_outside Resize.extrapolation_value Resize.nearest_mode "
     "TopK.largest TopK.sorted"},
    {12, kAny,
     "ArgMax.select_last_index ArgMin.select_last_index Constant.value_float Constant.value_floats "
     "Constant.value_int Constant.value_ints Dropout.seed GatherND.batch_dims"},
    {13, kAny, "DequantizeLinear.axis QuantizeLinear.axis ReduceSum.noop_with_empty_axes"},
    {14, kAny, "BatchNormalization.training_mode GRU.layout LSTM.layout RNN.layout Reshape.allowzero"},
    {15, kAny, "Shape.end Shape.start"},
    {16, kAny, "RoiAlign.coordinate_transformation_mode ScatterElements.reduction ScatterND.reduction"},
    {18, kAny,
     "LpPool.ceil_mode LpPool.dilations ReduceL1.noop_with_empty_axes ReduceL2.noop_with_empty_axes "
     "ReduceLogSum.noop_with_empty_axes ReduceLogSumExp.noop_with_empty_axes "
     "ReduceMax.noop_with_empty_axes ReduceMean.noop_with_empty_axes ReduceMin.noop_with_empty_axes "
     "ReduceProd.noop_with_empty_axes ReduceSumSquare.noop_with_empty_axes Resize.antialias "
     "Resize.axes Resize.keep_aspect_ratio_policy Split.num_outputs"},
    {19, kAny, "AveragePool.dilations Cast.saturate CastLike.saturate QuantizeLinear.saturate"},
    {21, kAny,
     "DequantizeLinear.block_size GroupNormalization.stash_type QuantizeLinear.block_size "
     "QuantizeLinear.output_dtype"},
    {23, kAny, "DequantizeLinear.output_dtype QuantizeLinear.precision"},
    {24, kAny, "Cast.round_mode CastLike.round_mode"},
    {25, kAny, "Attention.left_window_size Attention.right_window_size"},
    {27, kAny, "Range.stash_type"},
    {28, kAny, "SpaceToDepth.mode"},
    {29, kAny,
     "CausalConvWithState.dilation LinearAttention.v_num_heads HammingWindow.alpha HammingWindow.beta "
     "MeanVarianceNormalization.epsilon"},
};

// Such as Add or Exp, to which no opset can give another meaning.
bool is_plain_arithmetic(const LoweringDef& def) {
  return def.lower == lower_directly && def.attributes.empty() && def.domain.empty() &&
         find_op(def.op)->kind == OpKind::kElementwise;
}

void check_opset(const LoweringDef& def, int opset) {
  const int checked = def.domain.empty() ? kCheckedOpset : (def.domain == kMlDomain ? kCheckedMlOpset : 1);
  // ONNX Runtime has only one version of each op, whatever opset a model declares for them.
  if (opset <= checked || def.domain == kMicrosoftDomain || is_plain_arithmetic(def)) return;
  fail(ErrorCode::kUnsupported,
       "this release knows the op only up to opset {0}, and a later one may change its meaning; export the "
       "model with opset {0} or lower, or use a newer npurt",
       checked);
}

void check_input_count(const NodeProto& node, int opset) {
  if (node.domain == kNpurtDomain) return;  // These are core ops, which count their own.
  using Limits = std::span<const InputLimit>;
  const Limits others = node.domain == kMlDomain ? Limits(kMlInputs) : Limits(kMicrosoftInputs);
  int most = 1;
  for (const InputLimit& limit : node.domain.empty() ? Limits(kOnnxInputs) : others) {
    if (limit.since <= std::max(opset, 1) && lists_word(limit.ops, node.op)) most = limit.inputs;
  }
  for (int input = most; input < std::ssize(node.inputs); ++input) {
    if (node.inputs[input].empty()) continue;
    fail(ErrorCode::kUnsupported,
         "in this opset the op takes at most {} input(s); export the model without '{}'", most,
         node.inputs[input]);
  }
}

void check_lifetime(const NodeProto& node, std::string_view attribute, int opset) {
  const std::string word = fmt::format("{}.{}", node.op, attribute);
  for (const auto& [first, last, attributes] : kLifetimes) {
    if ((opset >= first && opset <= last) || !lists_word(attributes, word)) continue;
    fail(ErrorCode::kInvalidModel,
         "the attribute '{}' exists only {} opset {}; export the model again, or change its opset with "
         "onnx.version_converter",
         attribute, opset < first ? "from" : "up to", opset < first ? first : last);
  }
}

}  // namespace

bool lists_word(std::string_view words, std::string_view word) {
  if (word.empty() || word.find(' ') != word.npos) return false;
  for (size_t at = words.find(word); at != words.npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) return true;
  }
  return false;
}

void check_version(const LoweringDef& def, const NodeProto& node, int opset) {
  check_opset(def, opset);
  check_input_count(node, opset);
  if (!node.domain.empty()) return;
  for (const AttributeProto& attribute : node.attributes) check_lifetime(node, attribute.name, opset);
}

}  // namespace npurt::onnx
