// Pack and Unpack. Codes are the digits of groups, and the groups' bits follow one another through the words.
#include <bit>
#include <numeric>

#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

// 1, radix, radix^2 ...
Shape place_values(const Lowering& node, int64_t radix, int64_t count) {
  Shape values{1};
  while (std::ssize(values) < count) {
    node.require(values.back() <= std::numeric_limits<int64_t>::max() / radix,
                 "a group does not fit in 63 bits");
    values.push_back(values.back() * radix);
  }
  return values;
}

// It works along the last axis, in int64.
class Packing {
 public:
  explicit Packing(Lowering& node) : node_(node), order_(node.rank(node.input(0))) {
    const bool has_bits = node.has_attribute("bits");
    node.require(has_bits != node.has_attribute("radix") && has_bits != node.has_attribute("group_size"),
                 "it needs either bits, or radix and group_size");
    node.require(!has_bits || (node.integer("bits") >= 1 && node.integer("bits") <= 8),
                 "bits must be from 1 to 8");
    radix = has_bits ? int64_t{1} << node.integer("bits") : node.integer("radix");
    group = node.integer("group_size", 1);
    node.require(radix >= 2 && radix <= 256 && group >= 1 && group < 64,
                 "radix or group_size is out of range");
    group_bits = std::bit_width(static_cast<uint64_t>(place_values(node, radix, group + 1).back() - 1));
    const int64_t axis = node.integer("axis", -1);
    const int64_t rank = std::ssize(order_);
    node.require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
    std::iota(order_.begin(), order_.end(), 0);
    std::swap(order_.back(), order_[axis < 0 ? axis + rank : axis]);
  }

  ValueId input() const { return node_.cast(node_.transpose(node_.input(0), order_), DType::kI64); }
  void result(ValueId rows, DType dtype) const {
    node_.result(node_.transpose(node_.cast(rows, dtype), order_));
  }

  // How many groups of `size` hold `count`.
  ValueId groups_for(ValueId count, int64_t size) const {
    return node_.add("Div", {node_.add("Add", {count, node_.list({size - 1})}), node_.list({size})});
  }

  // Each number becomes `count` digits, the least first.
  ValueId to_digits(ValueId rows, int64_t base, int64_t count) const {
    const ValueId shifted =
        node_.add("Div", {node_.unsqueeze(rows, {-1}), node_.list(place_values(node_, base, count))});
    const ValueId length = node_.add("Mul", {node_.size_list(rows, -1), node_.list({count})});
    return node_.reshape(node_.add("Mod", {shifted, node_.index(base)}),
                         node_.concat({node_.shape(rows, 0, -1), length}));
  }

  // The reverse. Digits that the last number lacks are zeros.
  ValueId from_digits(ValueId rows, int64_t base, int64_t count) const {
    const ValueId numbers = groups_for(node_.size_list(rows, -1), count);
    const ValueId lacking =
        node_.add("Sub", {node_.add("Mul", {numbers, node_.list({count})}), node_.size_list(rows, -1)});
    const ValueId whole =
        node_.add("Pad", {rows, node_.concat({node_.list({0}), lacking}), kNoValue, node_.list({-1})});
    const ValueId digits =
        node_.reshape(whole, node_.concat({node_.shape(rows, 0, -1), numbers, node_.list({count})}));
    return node_.reduce("ReduceSum", node_.add("Mul", {digits, node_.list(place_values(node_, base, count))}),
                        {-1}, false);
  }

  int64_t radix;
  int64_t group;
  int64_t group_bits;

 private:
  Lowering& node_;
  Shape order_;  // Its own inverse.
};

int word_bits(const Lowering& node, DType dtype) {
  node.require(dtype == DType::kU8 || dtype == DType::kU32, "the words must be uint8 or uint32");
  return dtype_bits(dtype);
}

void lower_pack(Lowering& node) {
  const Packing packing(node);
  const DType word = node.type("output_type", DType::kU8);
  const ValueId groups = packing.from_digits(packing.input(), packing.radix, packing.group);
  packing.result(
      packing.from_digits(packing.to_digits(groups, 2, packing.group_bits), 2, word_bits(node, word)), word);
}

void lower_unpack(Lowering& node) {
  const Packing packing(node);
  const int bits = word_bits(node, node.dtype(node.input(0)));
  const ValueId count =
      node.unsqueeze(expect_not_negative(node, scalar_input(node, 1, "count"), "count"), {0});
  const ValueId used =
      node.add("Mul", {packing.groups_for(count, packing.group), node.list({packing.group_bits})});
  const ValueId given = packing.input();
  const ValueId words = expect_sizes(node, given, "the packed axis", node.size_list(given, -1),
                                     {packing.groups_for(used, bits)});
  const ValueId groups =
      packing.from_digits(node.first(packing.to_digits(words, 2, bits), -1, used), 2, packing.group_bits);
  packing.result(node.first(packing.to_digits(groups, packing.radix, packing.group), -1, count), DType::kU8);
}

}  // namespace

std::vector<LoweringDef> bit_packing_lowerings() {
  return {
      {"Pack", "axis bits group_size output_type radix", lower_pack},
      {"Unpack", "axis bits group_size radix", lower_unpack},
  };
}

}  // namespace npurt::onnx
