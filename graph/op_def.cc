#include "graph/op_def.h"

#include <algorithm>

#include "formats/element.h"
#include "graph/limits.h"

namespace npurt {
namespace {

// What a rule reads has at most a start and an end for each axis.
Tensor parameter(const RuleContext& node, int input) {
  const StoredTensor& constant = *node.value(input).constant;
  const int64_t count = element_count(constant.desc.base_sizes);
  if (count > int64_t{2} * kMaxRank) {
    fail(ErrorCode::kUnsupported, "input {} lists {} numbers, and a tensor has at most {} axes", input, count,
         kMaxRank);
  }
  return to_plain(constant);
}

}  // namespace

const Value& RuleContext::value(int input) const {
  require(has(input), "input {} is missing", input);
  return graph_.values[node_.inputs[input]];
}

const Dims& RuleContext::dims(int input) const {
  const Value& known = value(input);
  if (!known.dims) throw Undecided{};
  return *known.dims;
}

Dims RuleContext::contents(int input) const {
  const Value& known = value(input);
  require(!is_float(known.dtype), "input {} must hold integers, not {}", input, dtype_name(known.dtype));
  if (known.contents) return *known.contents;
  if (known.constant) return to_dims(to_ints(parameter(*this, input)));
  if (known.dims && product(*known.dims) == 0) return {};
  throw Undecided{input};
}

std::vector<int64_t> RuleContext::integers(int input) const {
  std::vector<int64_t> numbers;
  for (const Dim& element : contents(input)) numbers.push_back(env_.fix(element));
  return numbers;
}

std::vector<double> RuleContext::reals(int input) const {
  const Value& known = value(input);
  if (known.constant) return to_doubles(parameter(*this, input));
  if (known.dims && product(*known.dims) == 0) return {};
  if (is_float(known.dtype)) throw Undecided{input};
  const std::vector<int64_t> numbers = integers(input);
  return {numbers.begin(), numbers.end()};
}

void RuleContext::set_rank(int output, int rank) {
  check_rank(rank);
  if (!env_.is_proving()) return;
  Dims unknown;
  for (int axis = 0; axis < rank; ++axis) unknown.push_back(env_.new_symbol("?"));
  set_dims(output, std::move(unknown));
}

void RuleContext::set_contents(int output, Dims contents) {
  Value& value = result(output);
  const bool tracked =
      value.dtype == DType::kI64 || value.dtype == DType::kI32 || value.dtype == DType::kBool;
  if (tracked && std::ssize(contents) <= kMaxContents) value.contents = std::move(contents);
}

int RuleContext::wrap_axis(int64_t axis, int rank) const {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims RuleContext::broadcast(const Dims& a, const Dims& b) const {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::optional<Dim> size = env_.broadcast(a[a.size() - back], b[b.size() - back]);
    if (!size) fail(ErrorCode::kInvalidArgument, "{} and {} do not broadcast", env_.text(a), env_.text(b));
    result[result.size() - back] = *size;
  }
  return result;
}

int OpDef::first_weight() const {
  const auto found = std::ranges::find(roles, InputRole::kWeight);
  return found == roles.end() ? -1 : static_cast<int>(found - roles.begin());
}

bool moves_elements(const Node& node) {
  const OpDef& op = *node.op;
  if (op.element_use != ElementUse::kMoved)
    return op.is_view() || op.kind == OpKind::kConcat || op.kind == OpKind::kGather;
  return node.attributes.find("reduction") == nullptr || node.attributes.text("reduction") == "none";
}

void drop_parameter_inputs(Node& node) {
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (node.op->role(input) == InputRole::kParameter) node.inputs[input] = kNoValue;
  }
  while (!node.inputs.empty() && node.inputs.back() == kNoValue) node.inputs.pop_back();
}

void complete_node(Node& node) {
  const OpDef& op = *node.op;
  while (!node.inputs.empty() && node.inputs.back() == kNoValue) node.inputs.pop_back();
  for (int input = 0; input < op.min_inputs; ++input) {
    if (node.input(input) == kNoValue)
      fail(ErrorCode::kInvalidModel, "{} lacks input {}", node_label(node), input);
  }
  if (std::ssize(node.inputs) > op.max_inputs) {
    fail(ErrorCode::kInvalidModel, "{} has {} inputs; the op takes at most {}", node_label(node),
         node.inputs.size(), op.max_inputs);
  }
  if (node.outputs.empty() || (op.outputs != OpDef::kAny && std::ssize(node.outputs) != op.outputs)) {
    fail(ErrorCode::kInvalidModel, "{} cannot have {} outputs", node_label(node), node.outputs.size());
  }
  for (const auto& [name, value] : node.attributes.entries()) {
    const Attribute* fallback = op.defaults.find(name);
    if (fallback == nullptr) {
      fail(ErrorCode::kUnsupported, "{} has the unknown attribute '{}'", node_label(node), name);
    }
    if (fallback->index() != value.index()) {
      fail(ErrorCode::kInvalidModel, "{}: the attribute '{}' is of the wrong kind", node_label(node), name);
    }
  }
  for (const auto& [name, fallback] : op.defaults.entries()) {
    if (node.attributes.find(name) == nullptr) node.attributes.set(name, fallback);
  }
}

}  // namespace npurt
