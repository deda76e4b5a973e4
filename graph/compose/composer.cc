#include "graph/compose/composer.h"

#include "base/error.h"
#include "formats/element.h"
#include "graph/half_precision.h"

namespace npurt::compose {

std::optional<int> Composer::known_rank(ValueId value) const {
  const std::optional<Dims>& known = builder_.graph().values[value].dims;
  return known ? std::optional<int>(known->size()) : std::nullopt;
}

std::optional<int64_t> Composer::known_size(ValueId value, int64_t axis) const {
  const std::optional<int> axes = known_rank(value);
  if (!axes) return std::nullopt;
  if (axis < -*axes || axis >= *axes) {
    fail(ErrorCode::kInvalidModel, "axis {} is out of range for rank {}", axis, *axes);
  }
  const Dim& dim = builder_.graph().dims(value)[axis < 0 ? axis + *axes : axis];
  return dim.is_constant() ? std::optional(dim.constant()) : std::nullopt;
}

std::optional<Tensor> Composer::known_tensor(ValueId value) const {
  const Value& known = builder_.graph().values[value];
  if (known.constant) return to_plain(*known.constant);
  if (!known.dims || !known.contents) return std::nullopt;
  const std::optional<Shape> sizes = constant_shape(*known.dims);
  const std::optional<Shape> elements = constant_shape(*known.contents);
  if (!sizes || !elements) return std::nullopt;
  return from_ints(known.dtype, *sizes, *elements);
}

std::optional<int64_t> Composer::known_integer(ValueId value) const {
  const std::optional<Tensor> known = known_tensor(value);
  return known && known->count() == 1 ? std::optional(to_ints(*known)[0]) : std::nullopt;
}

std::optional<double> Composer::known_real(ValueId value) const {
  const std::optional<Tensor> known = known_rank(value) == 0 ? known_tensor(value) : std::nullopt;
  return known ? std::optional(to_doubles(*known)[0]) : std::nullopt;
}

int Composer::rank(ValueId value) const {
  if (const std::optional<int> known = known_rank(value)) return *known;
  fail(ErrorCode::kUnsupported, "the rank of '{}' must be known at conversion; fix the inputs with --shape",
       builder_.graph().values[value].name);
}

int64_t Composer::fixed_size(ValueId value, int64_t axis) const {
  if (const std::optional<int64_t> known = known_size(value, axis)) return *known;
  fail(ErrorCode::kUnsupported,
       "the size of axis {} of '{}' must be known at conversion; fix the inputs with --shape", axis,
       builder_.graph().values[value].name);
}

ValueId Composer::add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  // A model's saturate = 0 must not make its Cast a nominal one.
  if (op == "Cast") {
    const auto to = static_cast<DType>(attributes.integer("to"));
    if (!is_float(to) || dtype_bits(to) > 8) attributes.set("saturate", int64_t{1});
  }
  return builder_.add(op, std::move(inputs), std::move(attributes));
}

std::vector<ValueId> Composer::add_multi(std::string_view op, std::vector<ValueId> inputs,
                                         Attributes attributes, int outputs) {
  return builder_.add_multi(op, std::move(inputs), std::move(attributes), outputs);
}

ValueId Composer::scalar(DType dtype, double number) {
  if (!is_half(dtype) || to_doubles(from_doubles(dtype, {}, {number}))[0] == number)
    return builder_.scalar(dtype, number);
  return cast(builder_.scalar(DType::kF32, number), dtype);
}

ValueId Composer::index(int64_t number) { return constant(from_ints(DType::kI64, {}, {number})); }

ValueId Composer::cast(ValueId value, DType to) {
  const DType from = dtype(value);
  if (from == to) return value;
  if (keeps_roundings_ && is_half(from)) return cast(round_to(value, from), to);
  const bool is_nominal =
      !keeps_roundings_ && (is_half(to) || (is_half(from) && (!is_float(to) || dtype_bits(to) > 8)));
  return builder_.add("Cast", {value},
                      is_nominal ? nominal_cast(to) : Attributes{{"to", static_cast<int64_t>(to)}});
}

ValueId Composer::round_to(ValueId value, DType half) {
  if (is_half(dtype(value))) value = builder_.add("Cast", {value}, nominal_cast(DType::kF32));
  for (const DType to : {half, DType::kF32}) value = add("Cast", {value}, {{"to", static_cast<int64_t>(to)}});
  return value;
}

ValueId Composer::widen(ValueId value) {
  return is_float(dtype(value)) && dtype_bits(dtype(value)) < 32 ? cast(value, DType::kF32) : value;
}

ValueId Composer::with_scalar(std::string_view op, ValueId value, double number) {
  return add(op, {value, scalar_like(value, number)});
}

ValueId Composer::scaled(ValueId value, ValueId factor) {
  return factor == kNoValue || known_real(factor) == 1 ? value : add("Mul", {value, factor});
}

ValueId Composer::shifted(ValueId value, ValueId addend) {
  return addend == kNoValue ? value : add("Add", {value, addend});
}

ValueId Composer::reduce(std::string_view op, ValueId value, const std::vector<int64_t>& axes,
                         bool keepdims) {
  return add(op, {value, axes.empty() ? kNoValue : list(axes)}, {{"keepdims", int64_t{keepdims}}});
}

ValueId Composer::shape(ValueId value, int64_t start, int64_t end) {
  return add("Shape", {value}, {{"start", start}, {"end", end}});
}

ValueId Composer::size_list(ValueId value, int64_t axis) {
  return shape(value, axis, axis == -1 || axis == kToEnd ? kToEnd : axis + 1);
}

ValueId Composer::size(ValueId value, int64_t axis) { return add("Gather", {shape(value), index(axis)}); }

ValueId Composer::iota(ValueId count) { return add("Range", {index(0), count, index(1)}); }

ValueId Composer::reshape(ValueId value, ValueId sizes) {
  return add("Reshape", {value, sizes}, {{"allowzero", int64_t{1}}});
}

ValueId Composer::reshape_to(ValueId value, const std::vector<int64_t>& sizes) {
  return add("Reshape", {value, list(sizes)});
}

ValueId Composer::squeeze(ValueId value, const std::vector<int64_t>& axes) {
  return axes.empty() ? value : add("Squeeze", {value, list(axes)});
}

ValueId Composer::unsqueeze(ValueId value, const std::vector<int64_t>& axes) {
  return axes.empty() ? value : add("Unsqueeze", {value, list(axes)});
}

ValueId Composer::transpose(ValueId value, std::vector<int64_t> perm) {
  return add("Transpose", {value}, {{"perm", std::move(perm)}});
}

ValueId Composer::concat(std::vector<ValueId> values, int64_t axis) {
  return add("Concat", std::move(values), {{"axis", axis}});
}

ValueId Composer::slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return add("Slice", {value, list({start}), list({end}), list({axis}), step == 1 ? kNoValue : list({step})});
}

ValueId Composer::slice_between(ValueId value, int64_t axis, ValueId start, ValueId end) {
  return add("Slice", {value, start, end, list({axis})});
}

ValueId Composer::first(ValueId value, int64_t axis, ValueId count) {
  return slice_between(value, axis, list({0}), known_rank(count) == 1 ? count : reshape_to(count, {1}));
}

}  // namespace npurt::compose
