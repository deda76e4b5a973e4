// Slice, DynamicSlice, and Range, which counts its elements as a slice does.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

// How many of first, first + step, ... come before `end`.
Dim step_count(ShapeEnv& env, const Dim& first, const Dim& end, int64_t step) {
  const Dim distance = step > 0 ? end - first : first - end;
  if (less_even_if_empty(env, distance, 0)) return 0;
  // A step this long passes any size; adding it to one could overflow.
  constexpr int64_t kLongest = int64_t{1} << 62;
  const int64_t length = std::abs(std::clamp(step, -kLongest, kLongest));
  return floor_div(distance - 1, length) + 1;
}

// Wraps a negative position once, and clamps it to [low, high].
Dim clamp_position(ShapeEnv& env, const Dim& position, const Dim& size, const Dim& low, const Dim& high) {
  const auto capped = [&](const Dim& dim) { return less_even_if_empty(env, high, dim) ? high : dim; };
  if (!less_even_if_empty(env, position, 0)) return capped(position);
  // Exporters write INT64_MIN or the like for "to the start", and no symbol reaches that far.
  if (position.is_constant() && position.constant() < -Dim::kMaxSymbol - 1 &&
      (size.as_symbol() || position.constant() < -(int64_t{1} << 62))) {
    return capped(low);
  }
  return capped(less_even_if_empty(env, position + size, low) ? low : position + size);
}

Dim slice_first(ShapeEnv& env, const Dim& start, const Dim& size, int64_t step) {
  if (start == 0 && step > 0) return 0;
  return clamp_position(env, start, size, 0, step > 0 ? size : size - 1);
}

Dim slice_end(ShapeEnv& env, const Dim& end, const Dim& size, int64_t step) {
  return step > 0 ? clamp_position(env, end, size, 0, size) : clamp_position(env, end, size, -1, size - 1);
}

void slice_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  StridedView source = whole(args.inputs[0]);
  const auto& slicing = args.parameters.as<Slicing>();
  for (int axis = 0; axis < y.rank(); ++axis) {
    source.offset += slicing.starts[axis].evaluate(args.symbols) * source.strides[axis];
    source.strides[axis] *= slicing.steps[axis];
  }
  copy_strided(y.shape, source, whole(y));
}

void slice_rule(RuleContext& node) {
  ShapeEnv& env = node.env();
  Dims dims = node.dims(0);
  if (!node.value(1).contents || (node.has(4) && !node.value(4).contents)) node.set_rank(0, node.rank(0));
  const std::optional<Dims> starts = contents_if_known(node, 1);
  const std::optional<Dims> ends = contents_if_known(node, 2);
  const std::vector<int64_t> axes = listed_axes(node, 3, node.has(3) ? 0 : list_length(node, 1));
  const std::vector<int64_t> steps = node.has(4) ? node.integers(4) : std::vector<int64_t>(axes.size(), 1);
  node.require((!starts || starts->size() == axes.size()) && (!ends || ends->size() == axes.size()) &&
                   steps.size() == axes.size(),
               "starts, ends, axes and steps differ in length");

  Slicing slicing = Slicing::whole(dims.size());
  size_t firsts_found = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    node.require(steps[i] != 0, "a step is 0");
    Dim& size = dims[axes[i]];
    size = size_or_unknown(node, [&] {
      if (!starts) throw Undecided{};
      const Dim first = slicing.starts[axes[i]] = slice_first(env, (*starts)[i], size, steps[i]);
      ++firsts_found;
      if (!ends) throw Undecided{};
      const Dim end = slice_end(env, (*ends)[i], size, steps[i]);
      if (first == 0 && end == size && steps[i] == 1) return size;
      return step_count(env, first, end, steps[i]);
    });
    // A step that is never taken may be huge, and would overflow a stride.
    slicing.steps[axes[i]] = size == 0 || size == 1 ? 1 : steps[i];
  }
  node.set_dims(0, dims);
  if (firsts_found < axes.size() || !ends) throw Undecided{starts ? (ends ? -1 : 2) : 1};
  finish_moving(node, std::move(dims), Parameters(std::move(slicing)), slice_reference);
}

Dim real_range_count(RuleContext& node) {
  const double delta = node.reals(2).at(0);
  const double count = std::ceil((node.reals(1).at(0) - node.reals(0).at(0)) / delta);
  node.require(delta != 0 && count < 0x1p62, "the range has no end");
  return count > 0 ? static_cast<int64_t>(count) : 0;
}

void range_rule(RuleContext& node) {
  node.require(node.dtype(0) != DType::kBool, "the op does not take bool");
  for (int input = 0; input < 3; ++input) {
    require_same_dtype(node, 0, input);
    require_one_element(node, input);
  }
  node.set_rank(0, 1);
  if (is_float(node.dtype(0))) return node.set_dims(0, {real_range_count(node)});
  const Dim start = node.contents(0).at(0);
  const int64_t delta = node.integers(2).at(0);
  node.require(delta != 0, "the step is 0");
  const Dim count = step_count(node.env(), start, node.contents(1).at(0), delta);
  node.set_dims(0, {count});
  if (!small_shape({count})) return;
  Dims contents;
  for (int64_t i = 0; i < count.constant(); ++i) contents.push_back(start + Dim(i) * delta);
  node.set_contents(0, std::move(contents));
}

void range_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  const std::byte* start = args.inputs[0].data;
  const std::byte* delta = args.inputs[2].data;
  for (int64_t i = 0; i < y.shape[0]; ++i) {
    if (is_float(y.dtype)) {
      const double offset = static_cast<double>(i) * load_double(y.dtype, delta, 0);
      store_double(y.dtype, y.data, i, load_double(y.dtype, start, 0) + offset);
    } else {
      store_int(y.dtype, y.data, i, load_int(y.dtype, start, 0) + i * load_int(y.dtype, delta, 0));
    }
  }
}

// DynamicSlice(x, start, sizes): as many consecutive elements of x as `sizes` hold, from the flat index
// `start` on. The start is data, so one plan and one binding serve all starts.
void dynamic_slice_rule(RuleContext& node) {
  require_indices(node, 1);
  require_one_element(node, 1);
  if (!node.value(2).contents && node.env().is_proving()) node.set_rank(0, list_length(node, 2));
  node.set_dims(0, node.contents(2));
}

void dynamic_slice_reference(const ReferenceArgs& args) {
  const int64_t start = load_int(args.inputs[1].dtype, args.inputs[1].data, 0);
  const int64_t count = args.outputs[0].count();
  if (start < 0 || start > args.inputs[0].count() - count)
    fail(kInvalid, "{} elements from {} on are not among the input's {}", count, start,
         args.inputs[0].count());
  copy_elements(args.inputs[0], start, args.outputs[0], 0, count);
}

}  // namespace

std::vector<OpDef> slice_ops() {
  return {
      {.name = "Slice",
       .kind = OpKind::kSlice,
       .min_inputs = 3,
       .max_inputs = 5,
       .roles = {kDataInput, kParameterInput, kParameterInput, kParameterInput, kParameterInput},
       .rule = slice_rule,
       .reference = slice_reference},
      {.name = "DynamicSlice",
       .min_inputs = 3,
       .max_inputs = 3,
       .roles = {kDataInput, kDataInput, kParameterInput},
       .rule = dynamic_slice_rule,
       .reference = dynamic_slice_reference,
       .element_use = ElementUse::kMoved},
      {.name = "Range",
       .min_inputs = 3,
       .max_inputs = 3,
       .roles = {kParameterInput, kParameterInput, kParameterInput},
       .rule = range_rule,
       .reference = range_reference},
  };
}

}  // namespace npurt
