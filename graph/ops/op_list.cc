// The core ops. Each file in this folder that defines some offers them through one function.
#include <algorithm>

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
std::vector<OpDef> search_ops();
std::vector<OpDef> slice_ops();

// Neural-network ops.
std::vector<OpDef> suppression_ops();
std::vector<OpDef> spectrum_ops();
std::vector<OpDef> roi_pooling_ops();
std::vector<OpDef> recurrent_ops();
std::vector<OpDef> grid_sample_ops();
std::vector<OpDef> determinant_ops();
std::vector<OpDef> resize_ops();
std::vector<OpDef> pooling_ops();
std::vector<OpDef> normalization_ops();
std::vector<OpDef> matmul_ops();
std::vector<OpDef> quantized_ops();
std::vector<OpDef> convolution_ops();
std::vector<OpDef> integer_product_ops();
std::vector<OpDef> attention_ops();
std::vector<OpDef> rotary_ops();
std::vector<OpDef> expect_ops();

namespace {

using Family = std::vector<OpDef> (*)();

std::vector<Family> families() {
  return {
      // Tensor ops.
      cast_ops,
      control_ops,
      custom_ops,
      elementwise_ops,
      indexing_ops,
      ngram_ops,
      pad_ops,
      random_ops,
      rearrange_ops,
      reduce_ops,
      reshape_ops,
      search_ops,
      slice_ops,

      // Neural-network ops.
      suppression_ops,
      spectrum_ops,
      roi_pooling_ops,
      recurrent_ops,
      grid_sample_ops,
      determinant_ops,
      resize_ops,
      pooling_ops,
      normalization_ops,
      matmul_ops,
      quantized_ops,
      convolution_ops,
      integer_product_ops,
      attention_ops,
      rotary_ops,
      expect_ops,
  };
}

std::vector<OpDef> sorted_ops() {
  std::vector<OpDef> ops;
  for (const Family family : families()) {
    for (OpDef& op : family()) ops.push_back(std::move(op));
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
  return place != ops.end() && (*place)->name == name ? *place : nullptr;
}

}  // namespace npurt
