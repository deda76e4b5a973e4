// A slice of tokens moves up through the products, norms and elementwise ops before it, as far as nothing
// else reads their results. A classifier's last layer then computes its first token alone.
#include <algorithm>
#include <map>

#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

// Each step is a call deeper. A transformer's layer has about 20.
constexpr size_t kMaxHoistedNodes = 64;

class SliceHoister {
 public:
  // `axis` is negative, so that it is the same for operands that broadcast.
  SliceHoister(Rewriter& r, int64_t axis, ValueId sliced) : r_(r), axis_(axis), length_(size_of(sliced)) {
    visit(sliced);
  }

  bool saves_a_product() const {
    return std::ranges::any_of(region_,
                               [](const auto& entry) { return entry.second->op->kind == OpKind::kMatMul; });
  }

  // `slice` takes the part from a value that is still computed whole.
  ValueId part_of(ValueId value, FunctionRef<ValueId(ValueId)> slice) {
    if (const auto found = parts_.find(value); found != parts_.end()) return found->second;
    const auto inside = region_.find(value);
    if (inside == region_.end()) return parts_[value] = slice(value);
    const Node& node = *inside->second;
    std::vector<ValueId> inputs = node.inputs;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (has_axis(node, index)) inputs[index] = part_of(inputs[index], slice);
    }
    return parts_[value] = r_.add_like(node, std::move(inputs))[0];
  }

 private:
  Dim size_of(ValueId value) const {
    return r_.rank(value) < -axis_ ? 1 : r_.dims(value)[r_.rank(value) + axis_];
  }

  bool has_axis(const Node& node, size_t input) const {
    return node.op->kind == OpKind::kElementwise ? size_of(node.inputs[input]) != 1 : input == 0;
  }

  // Whether each index along the axis gives its results from the same index of the operands alone.
  bool works_by_index(const Node& node) const {
    if (node.outputs.size() != 1 || std::ranges::any_of(node.inputs, [&](ValueId input) {
          return input == kNoValue || r_.rank(input) < 0;
        }))
      return false;
    if (node.op->kind == OpKind::kElementwise) {
      return std::ranges::all_of(
          node.inputs, [&](ValueId input) { return size_of(input) == 1 || size_of(input) == length_; });
    }
    if (node.op->kind == OpKind::kMatMul)
      return node.inputs.size() == 2 && axis_ < -1 && r_.rank(node.inputs[1]) == 2;
    const auto* reduced = node.op->is_norm() ? node.parameters.find<ReducedAxes>() : nullptr;
    return reduced != nullptr && std::ranges::count(reduced->axes, r_.rank(node.inputs[0]) + axis_) == 0;
  }

  // Counts one more reader that needs only the part.
  void visit(ValueId value) {
    const Node* node = r_.producer(value);
    if (++reads_[value] < r_.readers(value) || node == nullptr || region_.size() == kMaxHoistedNodes ||
        !works_by_index(*node))
      return;
    region_.emplace(value, node);
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      if (has_axis(*node, index)) visit(node->inputs[index]);
    }
  }

  Rewriter& r_;
  int64_t axis_;
  Dim length_;
  std::map<ValueId, int> reads_;
  std::map<ValueId, const Node*> region_;  // The values that are needed only in part, with their producers.
  std::map<ValueId, ValueId> parts_;
};

std::optional<int64_t> single_integer(const Rewriter& r, ValueId value) {
  if (value == kNoValue) return std::nullopt;
  const std::optional<Dims>& contents = r.value(value).contents;
  if (!contents || contents->size() != 1 || !(*contents)[0].is_constant()) return std::nullopt;
  return (*contents)[0].constant();
}

}  // namespace

bool hoist_slice(Rewriter& r, const Node& node) {
  const bool is_gather = node.op->kind == OpKind::kGather;
  if ((!is_gather && !is(node, "Slice")) || r.rank(node.inputs[0]) < 2) return false;
  const std::optional<int64_t> first = single_integer(r, node.inputs[1]);
  const std::optional<int64_t> given =
      is_gather ? node.attributes.integer("axis") : single_integer(r, node.input(3));
  const int64_t rank = r.rank(node.inputs[0]);
  if (!first || !given || *given < -rank || *given >= rank) return false;
  const int64_t axis = *given < 0 ? *given : *given - rank;
  if (r.dims(node.inputs[0])[rank + axis] == 1) return false;
  SliceHoister hoister(r, axis, node.inputs[0]);
  if (!hoister.saves_a_product()) return false;

  if (!is_gather) {
    return r.replace(
        node, {hoister.part_of(node.inputs[0], [&](ValueId whole) {
          return r.add("Slice", {whole, node.inputs[1], node.inputs[2], r.integers({axis}), node.input(4)});
        })});
  }
  // The axis stays until the end, so that the nodes between keep their ranks.
  Attributes attributes = node.attributes;
  attributes.set("axis", axis);
  const ValueId part = hoister.part_of(node.inputs[0], [&](ValueId whole) {
    return r.add("Gather", {whole, r.integers({*first})}, attributes);
  });
  const ValueId index = r.constant(Tensor::allocate(DType::kI64, Shape(r.rank(node.inputs[1]), 1)));
  return r.replace(node, {r.add("Gather", {part, index}, attributes)});
}

}  // namespace npurt::rewrites
