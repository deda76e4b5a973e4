#include "fusion/rewrites/match.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/half_precision.h"

namespace npurt::rewrites {

const Node* made_by(const Rewriter& r, ValueId id, std::string_view op) {
  const Node* node = id == kNoValue ? nullptr : r.producer(id);
  return node != nullptr && is(*node, op) ? node : nullptr;
}

const Node* inner(const Rewriter& r, ValueId id, std::string_view op, int readers) {
  const Node* node = made_by(r, id, op);
  return node != nullptr && r.readers(id) == readers ? node : nullptr;
}

ValueId argument_of(const Rewriter& r, ValueId id, std::string_view op) {
  const Node* node = inner(r, id, op);
  return node != nullptr ? node->inputs[0] : kNoValue;
}

const Node* reshaped(const Rewriter& r, ValueId id) {
  const Node* node = id == kNoValue ? nullptr : r.producer(id);
  return node != nullptr && node->op->kind == OpKind::kReshape ? node : nullptr;
}

std::array<std::pair<ValueId, ValueId>, 2> either_order(const Node& node) {
  return {{{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}};
}

ValueId constant_behind(const Rewriter& r, ValueId id) {
  if (const Node* cast = made_by(r, id, "Cast"); cast != nullptr && r.dtype(cast->inputs[0]) == DType::kF32 &&
                                                 is_half(r.dtype(id)) && is_nominal_cast(*cast))
    id = cast->inputs[0];
  return id != kNoValue && r.value(id).constant ? id : kNoValue;
}

std::optional<double> scalar_beside(const Rewriter& r, ValueId id, ValueId beside) {
  id = constant_behind(r, id);
  if (id == kNoValue || beside == kNoValue) return std::nullopt;
  if (product(r.dims(id)) != 1 || r.rank(id) > std::max(r.rank(beside), 0)) return std::nullopt;
  return to_doubles(to_plain(*r.value(id).constant))[0];
}

WithScalar with_scalar(const Rewriter& r, const Node* node) {
  if (node == nullptr) return {};
  for (const auto& [value, other] : either_order(*node)) {
    if (const std::optional<double> number = scalar_beside(r, other, value)) return {value, *number};
    if (!is(*node, "Add") && !is(*node, "Mul")) break;
  }
  return {};
}

WithScalar as_scaling(const Rewriter& r, const Node* node) {
  if (node == nullptr || !(is(*node, "Mul") || is(*node, "Div"))) return {};
  const auto [value, number] = with_scalar(r, node);
  return {value, is(*node, "Div") ? 1 / number : number};
}

bool is_about(double number, double exact) { return std::abs(number - exact) <= 1e-5 * std::abs(exact); }

std::optional<std::vector<double>> finite_elements(const Rewriter& r, ValueId id) {
  if (id == kNoValue || !r.value(id).constant) return std::nullopt;
  std::vector<double> elements = to_doubles(to_plain(*r.value(id).constant));
  if (!std::all_of(elements.begin(), elements.end(), [](double x) { return std::isfinite(x); }))
    return std::nullopt;
  return elements;
}

bool same_dims(const Rewriter& r, ValueId a, ValueId b) {
  return r.value(a).dims && r.value(a).dims == r.value(b).dims;
}

bool same_matrix_dims(const Rewriter& r, ValueId a, ValueId b) {
  return r.rank(a) >= 2 && r.rank(b) >= 2 &&
         std::equal(r.dims(a).end() - 2, r.dims(a).end(), r.dims(b).end() - 2);
}

Dims reduced_axes(const Rewriter& r, ValueId id, std::string_view op, ValueId operand) {
  const Node* node = inner(r, id, op);
  if (node == nullptr || node->inputs[0] != operand || node->attributes.integer("keepdims") == 0) return {};
  const auto* reduced = node->parameters.find<ReducedAxes>();
  return reduced != nullptr ? to_dims(reduced->axes) : Dims();
}

std::vector<int64_t> matrix_transposition(int rank) {
  std::vector<int64_t> perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

}  // namespace npurt::rewrites
