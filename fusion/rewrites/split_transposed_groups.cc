// A ConvTranspose with groups of several channels becomes one for each group, between slices and a join.
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

// Each group costs a few kernels, and beyond this many they are little quicker than the reference.
constexpr int64_t kMaxGroups = 128;

ValueId share(Rewriter& r, ValueId x, int64_t axis, int64_t group, int64_t size) {
  if (x == kNoValue) return kNoValue;
  return r.add("Slice",
               {x, r.integers({group * size}), r.integers({(group + 1) * size}), r.integers({axis})});
}

}  // namespace

bool split_transposed_groups(Rewriter& r, const Node& node) {
  if (!is(node, "ConvTranspose") || !r.value(node.inputs[1]).constant || r.rank(node.inputs[0]) < 0)
    return false;
  const int64_t groups = node.attributes.integer("group");
  const int64_t inputs = r.dims(node.inputs[1])[0].constant();
  const int64_t outputs = r.dims(node.inputs[1])[1].constant();
  const bool is_depthwise = inputs == groups && outputs == 1;
  if (groups == 1 || groups > kMaxGroups || is_depthwise || r.dims(node.inputs[0])[1] != inputs) return false;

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
