#include "fusion/rewrites/recognise/repeated_heads.h"

#include "fusion/rewrites/match.h"

namespace npurt::rewrites {
namespace {

// Reshape(Expand(x [B,H,1,S,D], [B,H,G,S,D]), [B,H G,S,D])
struct Repeat {
  const Node* expand;
  Dim distinct_heads;
};

std::optional<Repeat> match_repeat(const Rewriter& r, ValueId id) {
  const Node* merge = reshaped(r, id);
  const Node* expand = merge != nullptr ? made_by(r, merge->inputs[0], "Expand") : nullptr;
  if (expand == nullptr || r.rank(expand->inputs[0]) != 5 || r.dims(expand->inputs[0])[2] != 1)
    return std::nullopt;
  if (r.value(expand->inputs[1]).dims != Dims{5}) return std::nullopt;
  // An Expand's result is no smaller than its target on any axis, so it has the target's sizes if it has as
  // many elements.
  for (const std::optional<Dims>& all :
       {r.value(expand->outputs[0]).dims, r.value(expand->inputs[1]).contents}) {
    if (all && r.dims(id) == Dims{(*all)[0], (*all)[1] * (*all)[2], (*all)[3], (*all)[4]})
      return Repeat{expand, (*all)[1]};
  }
  return std::nullopt;
}

// The Expand stays for the other axes, unless it is proved to leave them as they are.
ValueId distinct_heads(Rewriter& r, const Node& expand) {
  const auto part = [&](int64_t begin, int64_t end) {
    return r.add("Slice", {expand.inputs[1], r.integers({begin}), r.integers({end})});
  };
  const ValueId target = r.add("Concat", {part(0, 2), part(3, 5)}, {{"axis", int64_t{0}}});
  return r.add("Expand", {r.add("Squeeze", {expand.inputs[0], r.integers({2})}), target});
}

}  // namespace

void share_repeated_heads(Rewriter& r, ValueId& q, ValueId& k, ValueId& v) {
  const std::optional<Repeat> keys = match_repeat(r, k);
  const std::optional<Repeat> values = match_repeat(r, v);
  const Dim heads = r.dims(k)[1];
  if (!keys || !values || keys->distinct_heads != values->distinct_heads || r.dims(v)[1] != heads) return;
  if (r.dims(q)[1] != heads) {
    // A single query head would broadcast against all the copies.
    if (!heads.is_constant() || heads.constant() < 2) return;
    q = r.add("Expand", {q, r.integers({heads.constant(), 1, 1})});
  }
  k = distinct_heads(r, *keys->expand);
  v = distinct_heads(r, *values->expand);
}

}  // namespace npurt::rewrites
