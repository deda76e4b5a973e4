// Splitting, sequences and optionals. A sequence stays a list of tensors while its length and the
// positions used are known at conversion, and is packed from then on.
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "formats/element.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/packed_sequence.h"

namespace npurt::onnx {
namespace {

// Each listed part costs nodes.
constexpr int64_t kMaxListed = 1 << 12;

// The input, provided that the parts' lengths, whose sum is the list `total`, cover the axis.
ValueId covered_input(Lowering& node, int64_t axis, ValueId total) {
  const ValueId x = node.input(0);
  return expect_sizes(node, x, "the sum of the parts' lengths", total, {node.size_list(x, axis)});
}

std::vector<ValueId> split_fixed(Lowering& node, int64_t axis, const Shape& lengths) {
  const int64_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0},
                                        [](int64_t a, int64_t b) { return checked_add(a, b); });
  const ValueId x = covered_input(node, axis, node.list({total}));
  std::vector<ValueId> parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    node.require(length >= 0, "a part's length is negative");
    const int64_t end = checked_add(start, length);
    parts.push_back(node.slice(x, axis, std::exchange(start, end), end));
  }
  return parts;
}

// `lengths` lists `count` lengths.
std::vector<ValueId> split_by(Lowering& node, int64_t axis, ValueId lengths, int64_t count) {
  lengths = expect_shape(node, node.cast(lengths, DType::kI64), "the list of lengths", lengths,
                         {node.list({count})});
  if (const std::optional<Tensor> known = node.known_tensor(lengths))
    return split_fixed(node, axis, to_ints(*known));
  std::vector<ValueId> bounds{node.list({0})};
  for (int64_t part = 0; part < count; ++part)
    bounds.push_back(node.add("Add", {bounds.back(), node.slice(lengths, 0, part, part + 1)}));
  const ValueId x = covered_input(node, axis, bounds.back());
  std::vector<ValueId> parts;
  for (int64_t i = 0; i < count; ++i) {
    // A slice would count a negative bound from the end.
    const ValueId part = node.slice_between(x, axis, bounds[i], bounds[i + 1]);
    parts.push_back(expect_sizes(node, part, "a part's length", node.slice(lengths, 0, i, i + 1),
                                 {node.size_list(part, axis)}));
  }
  return parts;
}

// The last parts are shorter where `length` does not divide `size`.
Shape chunk_lengths(int64_t size, int64_t length, int64_t count) {
  Shape lengths;
  for (int64_t part = 0; part < count; ++part) size -= lengths.emplace_back(std::min(length, size));
  return lengths;
}

std::vector<ValueId> split_evenly(Lowering& node, int64_t axis, int64_t count) {
  ValueId x = node.input(0);
  if (const std::optional<int64_t> size = node.known_size(x, axis)) {
    node.require(node.has_attribute("num_outputs") || *size % count == 0, "{} parts do not divide {}", count,
                 *size);
    return split_fixed(node, axis, chunk_lengths(*size, ceil_div(*size, count), count));
  }
  const ValueId rounded_up = node.add("Add", {node.size_list(x, axis), node.index(count - 1)});
  const ValueId length = node.add("Div", {rounded_up, node.index(count)});
  const auto bound = [&](int64_t part) { return node.add("Mul", {length, node.index(part)}); };
  if (!node.has_attribute("num_outputs")) x = covered_input(node, axis, bound(count));
  std::vector<ValueId> parts;
  for (int64_t part = 0; part < count; ++part) {
    const ValueId start = bound(part);
    parts.push_back(node.slice_between(x, axis, start, bound(part + 1)));
  }
  return parts;
}

// The lengths are an attribute before opset 13.
void lower_split(Lowering& node) {
  const int64_t axis = node.integer("axis", 0);
  const int count = node.output_count();
  node.require(node.integer("num_outputs", count) == count, "num_outputs differs from the number of outputs");
  node.require(!node.has_attribute("num_outputs") || !node.has(1), "give either num_outputs or the lengths");
  const Shape listed = node.integers("split");
  const ValueId lengths = listed.empty() ? node.optional_input(1) : node.list(listed);
  node.set_outputs(lengths == kNoValue ? split_evenly(node, axis, count)
                                       : split_by(node, axis, lengths, count));
}

// For parts that are too many to list, or whose number is open.
void split_packed(Lowering& node, int64_t axis, ValueId lengths, bool keeps_axis) {
  node.set_operand(0, split(node, node.input(0), axis, lengths, keeps_axis).operand());
}

void lower_split_to_sequence(Lowering& node) {
  const int64_t axis = node.integer("axis", 0);
  const std::optional<int64_t> size = node.known_size(node.input(0), axis);
  const ValueId given = node.has(1) ? node.cast(node.input(1), DType::kI64) : node.index(1);
  if (node.rank(given) > 0) {
    const std::optional<int64_t> count = node.known_size(given, 0);
    if (count && *count > 0 && *count <= kMaxListed)
      return node.set_operand(0, Operand::of(split_by(node, axis, given, *count)));
    return split_packed(node, axis, expect_not_negative(node, given, "the parts' lengths"), true);
  }
  const std::optional<int64_t> length = node.known_integer(given);
  // The specification ignores keepdims beside a length, but PyTorch's unbind relies on it, as ONNX Runtime
  // allows.
  const bool keeps_axis = length != 1 || node.flag("keepdims", true);
  node.require(length.value_or(1) > 0, "the parts' length must be positive");
  if (!size || !length || *size == 0 || ceil_div(*size, *length) > kMaxListed) {
    const ValueId total = node.size(node.input(0), axis);
    const ValueId left = node.add("Sub", {total, node.add("Range", {node.index(0), total, given})});
    return split_packed(node, axis, node.add("Min", {left, given}), keeps_axis);
  }
  std::vector<ValueId> parts =
      split_fixed(node, axis, chunk_lengths(*size, *length, ceil_div(*size, *length)));
  if (!keeps_axis) {
    for (ValueId& part : parts) part = node.squeeze(part, {axis});
  }
  node.set_operand(0, Operand::of(std::move(parts)));
}

bool is_packed(Lowering& node) { return node.operand(0).kind == Operand::Kind::kPackedSequence; }

// Whether the sequence is a list, and the position that `input` may hold is known.
bool has_known_place(Lowering& node, int input) {
  return !is_packed(node) && (!node.has(input) || node.known_integer(node.input(input)));
}

// That position, wrapped, below `limit`. Left out, it is the last one.
int64_t position(Lowering& node, int input, int64_t length, int64_t limit) {
  const int64_t given = node.has(input) ? node.known_integer(node.input(input)).value() : limit - 1;
  node.require(given >= -length && given < limit, "position {} is outside a sequence of {}", given, length);
  return given < 0 ? given + length : given;
}

void lower_at(Lowering& node) {
  const ValueId at = node.input(1);
  if (!has_known_place(node, 1)) return node.result(element_at(node, pack(node, node.operand(0)), at));
  const std::vector<ValueId> elements = node.operand(0).sequence();
  node.result(elements[position(node, 1, std::ssize(elements), std::ssize(elements))]);
}

void lower_insert(Lowering& node) {
  if (!has_known_place(node, 2)) {
    const PackedSequence old = pack(node, node.operand(0));
    const PackedSequence longer =
        node.has(2) ? insert(node, old, node.input(1), node.input(2)) : append(node, old, node.input(1));
    return node.set_operand(0, longer.operand());
  }
  std::vector<ValueId> elements = node.operand(0).sequence();
  elements.insert(elements.begin() + position(node, 2, std::ssize(elements), std::ssize(elements) + 1),
                  node.input(1));
  node.set_operand(0, Operand::of(std::move(elements)));
}

void lower_erase(Lowering& node) {
  if (!has_known_place(node, 1)) {
    const ValueId at = node.has(1) ? node.input(1) : node.index(-1);
    return node.set_operand(0, erase(node, pack(node, node.operand(0)), at).operand());
  }
  std::vector<ValueId> elements = node.operand(0).sequence();
  const auto erased = elements.begin() + position(node, 1, std::ssize(elements), std::ssize(elements));
  const DType dtype = node.dtype(*erased);
  elements.erase(erased);
  node.set_operand(0, {Operand::Kind::kSequence, std::move(elements), dtype});
}

void lower_empty(Lowering& node) {
  node.set_operand(0, {Operand::Kind::kSequence, {}, node.type("dtype", DType::kF32)});
}

void lower_construct(Lowering& node) {
  std::vector<ValueId> elements;
  for (int input = 0; input < node.input_count(); ++input) elements.push_back(node.input(input));
  node.set_operand(0, Operand::of(std::move(elements)));
}

void lower_length(Lowering& node) {
  node.result(is_packed(node) ? node.size(pack(node, node.operand(0)).sizes, 0)
                              : node.index(std::ssize(node.operand(0).sequence())));
}

void lower_concat_from_sequence(Lowering& node) {
  const int64_t axis = node.integer("axis");
  if (is_packed(node))
    return node.result(join(node, pack(node, node.operand(0)), axis, node.flag("new_axis")));
  std::vector<ValueId> elements = node.operand(0).sequence();
  if (node.flag("new_axis")) {
    for (ValueId& element : elements) element = node.unsqueeze(element, {axis});
  }
  node.result(node.concat(std::move(elements), axis));
}

void lower_pass_on(Lowering& node) { node.set_operand(0, node.operand(0)); }

void lower_get_element(Lowering& node) {
  node.require(node.has(0), "the optional is empty");
  lower_pass_on(node);
}

void lower_has_element(Lowering& node) { node.result(node.scalar(DType::kBool, node.has(0) ? 1 : 0)); }

}  // namespace

std::vector<LoweringDef> sequence_lowerings() {
  return {
      {"ConcatFromSequence", "axis new_axis", lower_concat_from_sequence},
      {"Identity", "", lower_pass_on},
      {"Optional", "type", lower_pass_on},
      {"OptionalGetElement", "", lower_get_element},
      {"OptionalHasElement", "", lower_has_element},
      {"SequenceAt", "", lower_at},
      {"SequenceConstruct", "", lower_construct},
      {"SequenceEmpty", "dtype", lower_empty},
      {"SequenceErase", "", lower_erase},
      {"SequenceInsert", "", lower_insert},
      {"SequenceLength", "", lower_length},
      {"Split", "axis num_outputs split", lower_split},
      {"SplitToSequence", "axis keepdims", lower_split_to_sequence},
  };
}

}  // namespace npurt::onnx
