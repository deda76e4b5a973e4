// x * cos + r * sin is Rotary, where r is x's halves, quarters or neighbours with each pair exchanged and its
// first negated. Rotary broadcasts as the products do, so only x's last axis needs a proof.
#include "graph/ops/nn/rotary.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

// Whether `id` is `length` elements of x's last axis, from `start` on and `step` apart.
bool is_part(const Rewriter& r, ValueId id, ValueId x, int64_t start, int64_t step, int64_t length) {
  const Node* slice = made_by(r, id, "Slice");
  if (slice == nullptr || slice->inputs[0] != x || slice->parameters.find<Slicing>() == nullptr) return false;
  Dims dims = r.dims(x);
  dims.back() = length;
  Slicing slicing = Slicing::whole(dims.size());
  slicing.starts.back() = start;
  slicing.steps.back() = step;
  return r.dims(id) == dims && slice->parameters.equals(slicing);
}

const Node* joined_on_last_axis(const Rewriter& r, ValueId id) {
  const Node* concat = made_by(r, id, "Concat");
  return concat != nullptr && concat->parameters.equals(Axis{r.rank(id) - 1}) ? concat : nullptr;
}

// Concat(-b, a) or Concat(-b, a, -d, c)
std::optional<RotaryMode> exchanged_runs(const Rewriter& r, ValueId id, ValueId x, int64_t width) {
  const Node* concat = joined_on_last_axis(r, id);
  const int64_t parts = concat != nullptr ? std::ssize(concat->inputs) : 0;
  if ((parts != 2 && parts != 4) || width % parts != 0) return std::nullopt;
  for (int64_t part = 0; part < parts; ++part) {
    const ValueId run = part % 2 == 0 ? argument_of(r, concat->inputs[part], "Neg") : concat->inputs[part];
    if (!is_part(r, run, x, (part ^ 1) * (width / parts), 1, width / parts)) return std::nullopt;
  }
  return parts == 2 ? RotaryMode::kHalf : RotaryMode::kQuarter;
}

// Reshape(Concat(Unsqueeze(-odd), Unsqueeze(even)))
std::optional<RotaryMode> exchanged_neighbours(const Rewriter& r, ValueId id, ValueId x, int64_t width) {
  const Node* flatten = reshaped(r, id);
  const Node* stack = flatten != nullptr ? joined_on_last_axis(r, flatten->inputs[0]) : nullptr;
  if (stack == nullptr || stack->inputs.size() != 2 || !same_dims(r, id, x)) return std::nullopt;
  const auto column = [&](int index) {
    const Node* unsqueeze = reshaped(r, stack->inputs[index]);
    return unsqueeze != nullptr && r.dims(stack->inputs[index]).back() == 1 ? unsqueeze->inputs[0] : kNoValue;
  };
  const bool fits = is_part(r, argument_of(r, column(0), "Neg"), x, 1, 2, width / 2) &&
                    is_part(r, column(1), x, 0, 2, width / 2);
  return fits ? std::optional(RotaryMode::kInterleave) : std::nullopt;
}

std::optional<RotaryMode> rotation_of(const Rewriter& r, ValueId id, ValueId x) {
  if (r.rank(x) < 1 || !r.dims(x).back().is_constant()) return std::nullopt;
  const int64_t width = r.dims(x).back().constant();
  if (width == 0 || width % 2 != 0) return std::nullopt;
  const std::optional<RotaryMode> mode = exchanged_runs(r, id, x, width);
  return mode ? mode : exchanged_neighbours(r, id, x, width);
}

}  // namespace

bool recognise_rotary(Rewriter& r, const Node& node) {
  if (!is(node, "Add") || !computes_widely(r.dtype(node.outputs[0]))) return false;
  for (const auto& [first, second] : either_order(node)) {
    const Node* along = inner(r, first, "Mul");
    const Node* across = inner(r, second, "Mul");
    if (along == nullptr || across == nullptr) return false;
    for (const auto& [x, cos] : either_order(*along)) {
      for (const auto& [rotated, sin] : either_order(*across)) {
        if (const std::optional<RotaryMode> mode = rotation_of(r, rotated, x))
          return r.replace(node, {r.add("Rotary", {x, cos, sin}, {{"mode", static_cast<int64_t>(*mode)}})});
      }
    }
  }
  return false;
}

}  // namespace npurt::rewrites
