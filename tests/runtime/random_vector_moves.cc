// Moves that add elementwise ops, reductions and norms.
#include <cmath>

#include "runtime/random_graph.h"

namespace npurt {
namespace {

Attributes to(DType dtype) { return {{"to", static_cast<int64_t>(dtype)}}; }

}  // namespace

ValueId RandomGraph::positive(ValueId x) {
  if (traced_.all_of(x, [](double number) { return number >= 0.25; })) return x;
  return op("Add", {op("Abs", {x}), number(x, is_float(dtype(x)) ? 0.5 : 1)});
}

ValueId RandomGraph::reduced(std::string_view how, ValueId x, const Shape& axes) {
  return op(how, {x, ints(axes)});
}

ValueId RandomGraph::unary(ValueId x) {
  if (dtype(x) == DType::kBool) return op("Not", {x});
  if (!is_float(dtype(x))) {
    refuse_unless(kind_ == Kind::kAny);
    return op(one_of({"Neg", "Abs"}), {x});
  }
  if (one_in(6)) {
    const char* name = one_of({"Sqrt", "Reciprocal", "Log"});
    return op(name, {positive(x)});
  }
  if (one_in(3)) return op(one_of({"Round", "Floor", "Ceil", "Trunc"}), {x});
  if (one_in(8)) return op("Max", {x, number(x, 0)});
  return op(one_of({"Neg", "Abs", "Exp", "Sigmoid", "Tanh", "Erf", "Gelu", "GeluTanh", "Silu", "Sin", "Cos"}),
            {x});
}

ValueId RandomGraph::binary(ValueId x) {
  std::string_view name = one_of({"Add", "Add", "Sub", "Mul", "Mul", "Div", "Pow", "Max", "Min"});
  if (dtype(x) == DType::kBool) name = one_of({"And", "Or", "Xor"});
  if (dtype(x) == DType::kI32 && (kind_ == Kind::kChain || name == "Pow"))
    name = one_of({"Add", "Sub", "Mul"});
  if (name == "Pow" && one_in(2)) return op(name, {x, number(x, one_of({2, 3}))});
  if (name == "Div" && one_in(3)) return op(name, {x, number(x, one_of({2, 3, -7}))});
  if (name == "Pow")
    return op(name, {positive(x), one_in(2) ? number(x, one_of({0.5, -0.5, 1.5})) : partner(x, dtype(x))});
  const ValueId other = partner(x, dtype(x));
  if (name == "Div") return op(name, {other, positive(x)});
  return one_in(2) ? op(name, {x, other}) : op(name, {other, x});
}

ValueId RandomGraph::compare(ValueId x) {
  refuse_unless(dtype(x) != DType::kBool);
  if (is_float(dtype(x)) &&
      one_in(traced_.all_of(x, [](double number) { return std::isfinite(number); }) ? 8 : 2)) {
    return op(one_of({"IsNaN", "IsFinite"}), {x});
  }
  const char* name = one_of({"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"});
  return op(name, {x, partner(x, dtype(x))});
}

ValueId RandomGraph::select(ValueId x) {
  if (dtype(x) == DType::kBool) {
    const DType type = one_of({DType::kF32, DType::kF32, DType::kF16, DType::kBF16, DType::kI32});
    const ValueId chosen = partner(x, type);
    return op("Where", {x, chosen, one_in(2) ? weights(type, {}) : operand(type, sizes(x))});
  }
  const ValueId condition =
      one_in(4) ? partner(x, DType::kBool) : (one_in(2) ? compare(x) : binary(compare(x)));
  // Otherwise x might never be chosen, and all that led to it would go unchecked.
  refuse_unless(!traced_.all_of(condition, [](double bit) { return bit == 0; }) &&
                !traced_.all_of(condition, [](double bit) { return bit != 0; }));
  const ValueId other = one_in(2) ? weights(dtype(x), {}) : operand(dtype(x), sizes(x));
  return one_in(2) ? op("Where", {condition, x, other}) : op("Where", {condition, other, x});
}

ValueId RandomGraph::cast(ValueId x) {
  return op("Cast", {x},
            to(one_of({DType::kF32, DType::kF32, DType::kF16, DType::kBF16, DType::kI32, DType::kBool})));
}

// Scaled up first, so that some elements saturate or wrap. The result is an output and nothing more.
ValueId RandomGraph::narrow(ValueId x) {
  if (dtype(x) != DType::kBool) x = op("Mul", {x, number(x, 90)});
  const DType type = one_of({DType::kI64, DType::kI8, DType::kU8});
  refuse_unless(type != DType::kI64 || traced_.all_of(x, [](double number) { return !std::isinf(number); }));
  return op("Cast", {x}, to(type));
}

ValueId RandomGraph::reduce(ValueId x) {
  refuse_unless(rank(x) > 0 && (is_float(dtype(x)) || (dtype(x) == DType::kI32 && kind_ == Kind::kAny)));
  std::string_view how = one_of({"ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"});
  if (kind_ == Kind::kChain) return reduced(how, x, {-1});
  if (is_float(dtype(x)) && one_in(12)) {
    // Factors below 1 cannot overflow in any order.
    how = "ReduceProd";
    x = op("Cos", {op("Mul", {x, number(x, 0.125)})});
  }
  Shape axes = permutation(rank(x));
  axes.resize(one_in(2) ? 1 : between(1, rank(x)));
  if (one_in(3)) axes = {-1};
  return op(how, {x, ints(axes)}, {{"keepdims", int64_t{!one_in(3)}}});
}

ValueId RandomGraph::normalise(ValueId x) {
  refuse_unless(rank(x) > 0 && is_float(dtype(x)));
  const int64_t axis = one_in(2) ? -1 : any_axis(x);
  if (one_in(3)) return op("Softmax", {x}, {{"axis", axis}});
  const char* name = one_of({"LayerNorm", "RmsNorm"});
  const ValueId y = op(name, {x}, {{"axis", axis}, {"epsilon", one_of({0.01, 0.25})}});
  if (dtype(x) != DType::kF32 || one_in(3)) return y;
  const ValueId scaled = op("Mul", {y, operand(dtype(x), {sizes(x).back()})});
  return op("Add", {scaled, operand(dtype(x), {sizes(x).back()})});
}

// What the rewrites recognise, and along other axes what they must not.
ValueId RandomGraph::spell_out(ValueId x) {
  refuse_unless(rank(x) > 0 && dtype(x) == DType::kF32);
  const Shape axes = {one_in(2) ? -1 : any_axis(x)};
  switch (between(0, 4)) {
    case 0: {
      const ValueId e = op("Exp", {op("Sub", {x, reduced("ReduceMax", x, axes)})});
      return op("Div", {e, reduced("ReduceSum", e, axes)});
    }
    case 1:
      x = op("Sub", {x, reduced("ReduceMean", x, axes)});
      [[fallthrough]];
    case 2: {
      const ValueId variance = reduced("ReduceMean", op("Pow", {x, number(x, 2)}), axes);
      return op("Div", {x, op("Sqrt", {op("Add", {variance, number(x, 0.0625)})})});
    }
    case 3: {
      const ValueId gate = op("Add", {op("Erf", {op("Div", {x, number(x, std::sqrt(2.0))})}), number(x, 1)});
      return op("Mul", {op("Mul", {x, gate}), number(x, 0.5)});
    }
    default:
      return op("Mul", {x, op("Sigmoid", {x})});
  }
}

}  // namespace npurt
