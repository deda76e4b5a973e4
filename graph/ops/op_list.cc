// The core ops. Each file in this folder that defines some offers them through one function.
#include <algorithm>
#include <array>

#include "graph/built_ops.h"
#include "graph/op_def.h"

namespace npurt {

// Tensor ops.
std::vector<OpDef> cast_ops();
std::vector<OpDef> control_ops();
std::vector<OpDef> custom_ops();
std::vector<OpDef> elementwise_ops();
std::vector<OpDef> indexing_ops();
std::vector<OpDef> ngram_ops();
std::vector<OpDef> pad_ops();
std::vector<OpDef> random_ops();
std::vector<OpDef> rearrange_ops();
std::vector<OpDef> reduce_ops();
std::vector<OpDef> reshape_ops();
std::vector<OpDef> topk_argmax_ops();
std::vector<OpDef> slice_ops();

// Neural-network ops.
std::vector<OpDef> nms_ops();
std::vector<OpDef> dft_ops();
std::vector<OpDef> roi_pooling_ops();
std::vector<OpDef> recurrent_ops();
std::vector<OpDef> grid_sample_ops();
std::vector<OpDef> determinant_ops();
std::vector<OpDef> tree_ensemble_ops();
std::vector<OpDef> pairwise_coupling_ops();
std::vector<OpDef> resize_ops();
std::vector<OpDef> pooling_ops();
std::vector<OpDef> normalization_ops();
std::vector<OpDef> matmul_ops();
std::vector<OpDef> quantized_ops();
std::vector<OpDef> linear_quantization_ops();
std::vector<OpDef> convolution_ops();
std::vector<OpDef> quant_conv_ops();
std::vector<OpDef> attention_ops();
std::vector<OpDef> rotary_ops();
std::vector<OpDef> expect_ops();

namespace {

struct Family {
  std::vector<OpDef> (*define)() = nullptr;
  std::string_view names;  // Empty for one that every build has.
};

// One that a trimmed build links only if it has one of the named ops.
consteval Family optional_family(std::vector<OpDef> (*define)(), std::string_view names) {
  return {any_word(names, is_built) ? define : nullptr, names};
}

constexpr std::array kFamilies{
    Family{cast_ops},
    Family{elementwise_ops},
    Family{indexing_ops},
    Family{matmul_ops},
    Family{rearrange_ops},
    Family{reshape_ops},
    Family{slice_ops},
    optional_family(attention_ops, "Attention"),
    optional_family(control_ops, "If Loop"),
    optional_family(convolution_ops, "Conv ConvTranspose DeformConv"),
    optional_family(custom_ops, "Custom"),
    optional_family(determinant_ops, "Det"),
    optional_family(expect_ops, "Expect ExpectSizes"),
    optional_family(grid_sample_ops, "GridSample"),
    optional_family(linear_quantization_ops, "Dequantize Quantize"),
    optional_family(ngram_ops, "NGramCounts"),
    optional_family(normalization_ops, "LayerNorm RmsNorm Softmax"),
    optional_family(pad_ops, "Pad"),
    optional_family(pairwise_coupling_ops, "PairwiseCoupling"),
    optional_family(pooling_ops, "AveragePool Col2Im MaxPool MaxPoolIndices SumPool"),
    optional_family(quant_conv_ops, "QuantConv"),
    optional_family(quantized_ops, "DynamicQuantize QuantGather QuantGroupedMatMul QuantMatMul"),
    optional_family(random_ops, "Random"),
    optional_family(recurrent_ops, "Gru Lstm Rnn"),
    optional_family(reduce_ops, "CumProd CumSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"),
    optional_family(resize_ops, "Resize"),
    optional_family(roi_pooling_ops, "MaxRoiPool RoiAlign"),
    optional_family(rotary_ops, "Rotary"),
    optional_family(topk_argmax_ops, "ArgMax ArgMin NonZero TopK Unique"),
    optional_family(tree_ensemble_ops, "TreeEnsemble"),
    optional_family(dft_ops, "DFT MelWeightMatrix"),
    optional_family(nms_ops, "NonMaxSuppression"),
};

std::vector<OpDef> sorted_ops() {
  std::vector<OpDef> ops;
  for (const Family& family : kFamilies) {
    if (family.define == nullptr) continue;
    for (OpDef& op : family.define()) {
      if (!family.names.empty() && !has_word(family.names, op.name))
        fail(ErrorCode::kInternal, "op_list.cc does not name the op {} in its family", op.name);
      if (is_built(op.name)) ops.push_back(std::move(op));
    }
  }
  std::ranges::sort(ops, {}, &OpDef::name);
  return ops;
}

}  // namespace

std::span<const OpDef* const> all_ops() {
  static const std::vector<OpDef> ops = sorted_ops();
  static const std::vector<const OpDef*> pointers = [] {
    std::vector<const OpDef*> list;
    for (const OpDef& op : ops) list.push_back(&op);
    return list;
  }();
  return pointers;
}

const OpDef* find_op(std::string_view name) {
  const std::span<const OpDef* const> ops = all_ops();
  const auto place = std::ranges::lower_bound(ops, name, {}, &OpDef::name);
  if (place != ops.end() && (*place)->name == name) return *place;
  // Refused here, so that no caller blames the model or the release.
  if constexpr (kIsTrimmed) {
    fail(ErrorCode::kUnsupported,
         "the op {} is not in this build, which is trimmed to: {}; use the full library, or build with this "
         "model among NPURT_MODELS",
         name, kModelOps);
  }
  return nullptr;
}

}  // namespace npurt
