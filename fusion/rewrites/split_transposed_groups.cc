// A ConvTranspose with wide groups becomes one for each group, between slices and a join.
#include "fusion/layout/weight_layouts.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

ValueId share(Rewriter& r, ValueId x, int64_t axis, int64_t group, int64_t size) {
  if (x == kNoValue) return kNoValue;
  return r.add("Slice",
               {x, r.integers({group * size}), r.integers({(group + 1) * size}), r.integers({axis})});
}

}  // namespace

bool split_transposed_groups(Rewriter& r, const Node& node) {
  if (!is(node, "ConvTranspose") || r.rank(node.inputs[0]) < 0 || r.rank(node.inputs[1]) < 0 ||
      !constant_shape(r.dims(node.inputs[1])))
    return false;
  const int64_t groups = node.attributes.integer("group");
  const int64_t inputs = r.dims(node.inputs[1])[0].constant();
  const int64_t outputs = r.dims(node.inputs[1])[1].constant();
  if (groups == 1 || has_narrow_groups(r.graph(), node) || r.dims(node.inputs[0])[1] != inputs) return false;

  Attributes attributes = node.attributes;
  attributes.set("group", int64_t{1});
  std::vector<ValueId> parts;
  for (int64_t group = 0; group < groups; ++group) {
    parts.push_back(r.add(
        "ConvTranspose",
        {share(r, node.inputs[0], 1, group, inputs / groups),
         share(r, node.inputs[1], 0, group, inputs / groups), share(r, node.input(2), 0, group, outputs)},
        attributes));
  }
  return r.replace(node, {r.add("Concat", parts, {{"axis", int64_t{1}}})});
}

}  // namespace npurt::rewrites
