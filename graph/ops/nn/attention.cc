// Attention(q [B,Hq,Sq,D], k [B,Hkv,Sk,D], v [B,Hkv,Sk,Dv], mask?) = Softmax(scale q k^T + mask) v.
//
// Batches and heads of size 1 broadcast, and so does the mask, both ways. Neighbouring query heads share a
// key head. With `causal`, query i sees the keys up to i + causal_offset, and with `causal_from_end` Sk - Sq
// more. With `mask_selects`, a score is -inf wherever the mask is, even if the product is NaN or +inf.
// Kernels skip keys that either hides, so a NaN or an infinity among their values may or may not reach a
// result.
//
// With `zero_empty_rows`, probabilities that are NaN count as 0, as behind Where(IsNaN(p), 0, p). With
// `keep_nan` too, they do so only in a row whose scores, or whose entries of the mask, are all -inf.
#include "graph/ops/nn/attention.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

// The batch and heads of a product whose right operand may share each of its heads among several.
Dims leading_dims(const RuleContext& context, const Dims& left, const Dims& right) {
  ShapeEnv& env = context.env();
  const Dim batch = context.broadcast({left[0]}, {right[0]})[0];
  if (left[1] == right[1] || right[1] == 1) return {batch, left[1]};
  if (env.equal(left[1], 1)) return {batch, right[1]};
  context.require(
      env.expect_at_least(right[1], 1) && env.expect_equal(floor_div(left[1], right[1]) * right[1], left[1]),
      "the number of key and value heads must divide the number of query heads");
  return {batch, left[1]};
}

void attention_rule(RuleContext& context) {
  require_floats(context, {0, 1, 2, 3});
  context.set_rank(0, 4);
  const Dims q = dims_of_rank(context, 0, "the queries", 4);
  const Dims k = dims_of_rank(context, 1, "the keys", 4);
  const Dims v = dims_of_rank(context, 2, "the values", 4);
  context.require(context.env().expect_equal(q[3], k[3]), "the queries and the keys differ in head size");
  Dims scores = leading_dims(context, q, k);
  scores.insert(scores.end(), {q[2], k[2]});
  if (context.has(3)) {
    context.require(context.rank(3) <= 4, "the mask's rank is above 4");
    scores = context.broadcast(scores, context.dims(3));
  }
  context.require(context.env().expect_equal(scores[3], v[2]), "the keys and the values differ in length");
  const int64_t offset = context.attributes().integer("causal_offset");
  context.require(offset >= -Dim::kMaxSymbol && offset <= Dim::kMaxSymbol, "causal_offset is out of range");
  Dims result = leading_dims(context, scores, v);
  result.insert(result.end(), {scores[2], v[3]});
  context.set_dims(0, std::move(result));
}

// An operand of rank 4, with its matrices found by the result's batch item and head.
struct Operand {
  explicit Operand(const Tensor& tensor) : sizes(tensor.shape), values(to_doubles(tensor)) {
    sizes.insert(sizes.begin(), 4 - sizes.size(), 1);
  }
  const double* matrix(int64_t item, int64_t head, int64_t heads) const {
    return values.data() + (item % sizes[0] * sizes[1] + head / (heads / sizes[1])) * sizes[2] * sizes[3];
  }

  Shape sizes;
  std::vector<double> values;
};

void to_probabilities(const ZeroRows& zero_rows, const double* mask, int64_t key_stride, int64_t seen,
                      std::span<double> row) {
  seen = std::clamp<int64_t>(seen, 0, std::ssize(row));
  std::fill(row.begin() + seen, row.end(), kHiddenScore);
  const bool is_empty = std::ranges::count(row, kHiddenScore) == std::ssize(row);
  softmax(row.data(), std::ssize(row), 1);
  const double sum = is_empty ? 0 : std::accumulate(row.begin(), row.end(), 0.0);
  if (zero_rows.include(sum, mask, key_stride, seen)) std::ranges::fill(row, 0);
}

void attention_reference(const ReferenceArgs& args) {
  const Operand q(args.inputs[0]);
  const Operand k(args.inputs[1]);
  const Operand v(args.inputs[2]);
  const Operand mask(args.has(3) ? args.inputs[3] : from_doubles(DType::kF64, {}, {0}));
  const double scale = args.attributes.real("scale");
  const bool mask_selects = args.attributes.integer("mask_selects") != 0;
  const ZeroRows zero_rows(args.attributes);
  const Shape& sizes = args.outputs[0].shape;
  const int64_t heads = sizes[1];
  const int64_t queries = sizes[2];
  std::vector<double> y(args.outputs[0].count());
  std::vector<double> scores(element_count(Shape{queries, v.sizes[2]}));
  for (int64_t index = 0; index < sizes[0] * heads; ++index) {
    const auto matrix = [&](const Operand& of) { return of.matrix(index / heads, index % heads, heads); };
    const int64_t padding =
        args.has(kPaddingInput) ? args.inputs[kPaddingInput].as<int64_t>()[index / heads] : 0;
    const int64_t keys = v.sizes[2] - padding;
    std::vector<double> products(q.sizes[2] * k.sizes[2]);
    add_product(products.data(), matrix(q), matrix(k), q.sizes[2], q.sizes[3], k.sizes[2],
                Transposed::kRight);
    const double* addends = matrix(mask);
    for (int64_t i = 0; i < queries; ++i) {
      poll_stop();
      const std::span<double> row(scores.data() + i * keys, keys);
      const double* row_addends =
          addends + i % mask.sizes[2] * mask.sizes[3] + (mask.sizes[3] == 1 ? 0 : padding);
      for (int64_t j = 0; j < keys; ++j) {
        const double product = products[i % q.sizes[2] * k.sizes[2] + j % k.sizes[2]];
        const double addend = row_addends[j % mask.sizes[3]];
        row[j] = mask_selects && addend == kHiddenScore ? kHiddenScore : scale * product + addend;
      }
      to_probabilities(zero_rows, row_addends, mask.sizes[3] == 1 ? 0 : 1,
                       keys_seen_first(args.attributes, queries, keys) + i, row);
    }
    add_product(&y[index * queries * sizes[3]], scores.data(), matrix(v), queries, keys, sizes[3]);
  }
  store_doubles(args.outputs[0], y);
}

}  // namespace

std::vector<OpDef> attention_ops() {
  return {
      {.name = "Attention",
       .kind = OpKind::kAttention,
       .min_inputs = 3,
       .max_inputs = 4,
       .defaults = {{"causal", int64_t{0}},
                    {"causal_from_end", int64_t{0}},
                    {"causal_offset", int64_t{0}},
                    {"keep_nan", int64_t{0}},
                    {"mask_selects", int64_t{0}},
                    {"scale", 1.0},
                    {"zero_empty_rows", int64_t{0}}},
       .rule = attention_rule,
       .reference = attention_reference,
       .bound = [](const BoundArgs& args) { return args.inputs[2].largest; }},
  };
}

}  // namespace npurt
