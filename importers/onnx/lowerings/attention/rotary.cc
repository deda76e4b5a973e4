// RotaryEmbedding of ONNX and of ONNX Runtime, and npurt's own Rotary.
#include "importers/onnx/lowerings/attention/rotary.h"

#include <algorithm>

#include "base/checked.h"
#include "importers/onnx/lowerings/attention/attention_parts.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/npurt_domain.h"

namespace npurt::onnx {
namespace {

int64_t rotated_size(Lowering& node) {
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  node.require(rotated >= 0 && rotated % 2 == 0, "rotary_embedding_dim must be even and not negative");
  return rotated;
}

void finish(Lowering& node, bool merged, ValueId x, Angles angles) {
  const ValueId y = rotate(node, x, angles, rotated_size(node), node.flag("interleaved"));
  node.result(merged ? node.reshape(y, node.shape(node.input(0))) : y);
}

void lower_rotary_embedding(Lowering& node) {
  const bool merged = has_merged_heads(node, "num_heads");
  const ValueId x = merged ? split_hidden(node, node.input(0), node.integer("num_heads")) : node.input(0);
  const int64_t head_axis = merged ? 2 : 1;
  const Angles given{node.input(1), node.input(2)};
  // The items of a batch may share their angles.
  const auto for_each_token = [&](ValueId operand, std::string_view role, int rank) {
    const ValueId any = any_size(node);
    SizeLists tokens{any, node.size_list(x, merged ? 1 : 2)};
    SizeLists batch{node.size_list(x, 0), any};
    for (SizeLists* sizes : {&tokens, &batch}) sizes->resize(rank, any);
    return expect_broadcast(node, expect_shape(node, x, role, operand, tokens), role, operand, batch);
  };
  if (node.has(3)) {
    return finish(node, merged, for_each_token(node.input(3), "position_ids", 2),
                  look_up_angles(node, given, node.input(3), head_axis));
  }
  const ValueId sin = shaped_input(node, 2, "sin_cache", {node.shape(given.cos)});
  finish(node, merged, for_each_token(given.cos, "cos_cache", 3),
         {node.unsqueeze(given.cos, {head_axis}), node.unsqueeze(sin, {head_axis})});
}

// Input 0 of ONNX Runtime's ops, which has its heads `merged` or is [B, heads, S, D].
ValueId with_heads(Lowering& node, bool merged) {
  if (node.real("scale", 1) != 1)
    node.refuse("a scale other than 1 is not supported; fold it into the tables");
  const ValueId x = node.input(0);
  node.require(merged || node.rank(x) == 4, "input 0 must have rank 3 or 4");
  if (!merged) return x;
  if (rotated_size(node) > 0 || node.integer("num_heads", 0) > 0)
    return split_hidden(node, x, node.integer("num_heads"));
  return node.reshape_to(x, {0, 0, -1, checked_mul(2, node.fixed_size(node.input(2), 1))});
}

// A token has three positions, in time, height and width, and each pair turns by one of them.
void lower_multimodal_rotary_embedding(Lowering& node) {
  const bool merged = node.known_rank(node.input(0)).value_or(3) == 3;
  const ValueId x = with_heads(node, merged);
  const Shape sections = node.integers("mrope_section");
  const int64_t layout = node.integer("mrope_layout", 0);
  const int64_t pairs = node.fixed_size(node.input(2), 1);
  node.require(sections.size() == 3 && std::ranges::min(sections) >= 0 &&
                   std::ranges::max(sections) <= pairs &&
                   checked_add(checked_add(sections[0], sections[1]), sections[2]) == pairs,
               "mrope_section must be three counts that add up to the tables' width, {}", pairs);
  node.require(layout == 0 || layout == 1, "mrope_layout must be 0 or 1");
  const ValueId positions = shaped_input(
      node, 1, "position_ids", {node.list({3}), node.size_list(x, 0), node.size_list(x, merged ? 1 : 2)});
  const auto by_position = [&](int64_t which) {
    return look_up_angles(node, {node.input(2), node.input(3)},
                          node.add("Gather", {positions, node.index(which)}), merged ? 2 : 1);
  };
  const ValueId pair = node.iota(node.index(pairs));
  Angles angles = by_position(0);
  for (int64_t which = 1, first = sections[0]; which < 3; first += sections[which++]) {
    const ValueId takes =
        layout == 0
            ? node.add("GreaterOrEqual", {pair, node.index(first)})
            : node.add("And",
                       {node.add("Equal", {node.with_scalar("Mod", pair, 3), node.index(which)}),
                        node.add("Less", {node.with_scalar("Div", pair, 3), node.index(sections[which])})});
    const Angles own = by_position(which);
    angles = {node.add("Where", {takes, own.cos, angles.cos}),
              node.add("Where", {takes, own.sin, angles.sin})};
  }
  finish(node, merged, x, angles);
}

void lower_microsoft_rotary_embedding(Lowering& node) {
  const bool merged = node.known_rank(node.input(0)).value_or(3) == 3;
  ValueId x = with_heads(node, merged);
  // A single number is the position of the first token.
  ValueId positions = node.input(1);
  if (node.rank(positions) < 2) {
    positions = node.unsqueeze(
        node.add("Add", {node.iota(shared_size(node, x, merged ? 1 : 2)), node.reshape_to(positions, {1})}),
        {0});
  } else {
    x = expect_shape(node, x, "position_ids", positions,
                     {node.size_list(x, 0), node.size_list(x, merged ? 1 : 2)});
  }
  Angles tables{node.input(2), node.input(3)};
  // Tables that are as wide as for a whole head are read as rows of the narrower width.
  if (const int64_t pairs = rotated_size(node) / 2;
      pairs > 0 && node.known_size(tables.cos, -1).value_or(0) > pairs) {
    const ValueId rows = node.size_list(tables.cos, 0);
    for (ValueId* table : {&tables.cos, &tables.sin}) {
      const ValueId used =
          node.first(node.reshape_to(*table, {-1}), 0, node.add("Mul", {rows, node.list({pairs})}));
      *table = node.reshape_to(used, {-1, pairs});
    }
  }
  finish(node, merged, x, look_up_angles(node, tables, positions, merged ? 2 : 1));
}

}  // namespace

Angles look_up_angles(Lowering& node, Angles tables, ValueId positions, int64_t head_axis) {
  tables.cos = expect_rank(node, tables.cos, "cos_cache", 2);
  tables.sin = expect_shape(node, tables.sin, "sin_cache", tables.sin, {node.shape(tables.cos)});
  const auto rows = [&](ValueId table) {
    return node.unsqueeze(look_up(node, table, positions), {head_axis});
  };
  return {rows(tables.cos), rows(tables.sin)};
}

std::vector<LoweringDef> rotary_lowerings() {
  return {
      {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", lower_rotary_embedding},
      {"RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       lower_microsoft_rotary_embedding, "No scale but 1.", kMicrosoftDomain},
      {"MRotaryEmbedding",
       "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim scale",
       lower_multimodal_rotary_embedding, "No scale but 1.", kMicrosoftDomain},
      {"Rotary", "mode", lower_directly, "", kNpurtDomain},
  };
}

}  // namespace npurt::onnx
