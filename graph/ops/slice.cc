// Slice and Pad, which move the ends of axes, and Range, which counts as a slice does.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

// The axes that an optional input lists, or else the first `count`.
std::vector<int64_t> listed_axes(RuleContext& node, int input, int count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  if (node.has(input)) {
    if (!node.value(input).contents) node.set_rank(0, node.rank(0));
    axes = node.integers(input);
  }
  return distinct_axes(node, axes, node.rank(0));
}

// How many of first, first + step, ... come before `end`.
Dim step_count(ShapeEnv& env, const Dim& first, const Dim& end, int64_t step) {
  const Dim distance = step > 0 ? end - first : first - end;
  if (env.less(distance, 0)) return 0;
  // A step this long passes any size; adding it to one could overflow.
  constexpr int64_t kLongest = int64_t{1} << 62;
  const int64_t length = std::abs(std::clamp(step, -kLongest, kLongest));
  return floor_div(distance - 1, length) + 1;
}

// Wraps a negative position once, and clamps it to [low, high].
Dim clamp_position(ShapeEnv& env, const Dim& position, const Dim& size, const Dim& low, const Dim& high) {
  if (!env.less(position, 0)) return env.min(position, high);
  // Exporters write INT64_MIN or the like for "to the start", and no symbol reaches that far.
  if (position.is_constant() && position.constant() < -Dim::kMaxSymbol - 1 &&
      (size.as_symbol() || position.constant() < -(int64_t{1} << 62))) {
    return env.min(low, high);
  }
  return env.min(env.max(position + size, low), high);
}

Dim slice_first(ShapeEnv& env, const Dim& start, const Dim& size, int64_t step) {
  if (start == 0 && step > 0) return 0;
  return clamp_position(env, start, size, 0, step > 0 ? size : size - 1);
}

Dim slice_end(ShapeEnv& env, const Dim& end, const Dim& size, int64_t step) {
  return step > 0 ? clamp_position(env, end, size, 0, size) : clamp_position(env, end, size, -1, size - 1);
}

bool is_unknown(const ShapeEnv& env, const Dim& size) {
  return env.is_proving() && size.as_symbol() && env.names()[*size.as_symbol()] == "?";
}

void slice_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  StridedView source = whole(args.inputs[0]);
  for (int axis = 0; axis < y.rank(); ++axis) {
    source.offset += args.resolved[2 * axis] * source.strides[axis];
    source.strides[axis] *= args.resolved[2 * axis + 1];
  }
  copy_strided(y.shape, source, whole(y));
}

// resolved = [first0, step0, first1, step1, ...], for every axis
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

  Dims resolved;
  for (size_t axis = 0; axis < dims.size(); ++axis) resolved.insert(resolved.end(), {0, 1});
  size_t firsts_found = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    node.require(steps[i] != 0, "a step is 0");
    Dim& size = dims[axes[i]];
    size = size_or_unknown(node, [&] {
      if (!starts) throw Undecided{};
      const Dim first = resolved[2 * axes[i]] = slice_first(env, (*starts)[i], size, steps[i]);
      ++firsts_found;
      if (!ends) throw Undecided{};
      Dim count = step_count(env, first, slice_end(env, (*ends)[i], size, steps[i]), steps[i]);
      // Proofs take every symbol to be at least 1, but a search may well find nothing.
      if (count == 1 && is_unknown(env, size)) throw Undecided{};
      return count;
    });
    // A step that is never taken may be huge, and would overflow a stride.
    resolved[2 * axes[i] + 1] = size == 0 || size == 1 ? 1 : steps[i];
  }
  node.set_dims(0, dims);
  if (firsts_found < axes.size() || !ends) throw Undecided{starts ? (ends ? -1 : 2) : 1};
  finish_moving(node, std::move(dims), std::move(resolved), slice_reference);
}

// resolved = all the leading pads, then all the trailing ones
void pad_rule(RuleContext& node) {
  const std::string& mode = node.attributes().text("mode");
  node.require(mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap",
               "there is no mode '{}'", mode);
  if (node.has(2)) {
    require_same_dtype(node, 0, 2);
    require_one_element(node, 2);
  }
  Dims dims = node.dims(0);
  const size_t rank = dims.size();
  const std::vector<int64_t> axes = listed_axes(node, 3, node.rank(0));
  const std::optional<Dims> pads = contents_if_known(node, 1);
  if (!pads) {
    for (const int64_t axis : axes) dims[axis] = node.env().new_symbol("?");
    node.set_dims(0, std::move(dims));
    throw Undecided{1};
  }
  node.require(pads->size() == 2 * axes.size(), "there are {} pads for {} axes", pads->size(), axes.size());
  Dims resolved(2 * rank, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    resolved[axes[i]] = (*pads)[i];
    resolved[rank + axes[i]] = (*pads)[axes.size() + i];
    dims[axes[i]] = dims[axes[i]] + (*pads)[i] + (*pads)[axes.size() + i];
  }
  node.set_dims(0, std::move(dims));
  node.set_resolved(std::move(resolved));
}

constexpr int64_t kPadding = -1;

// For each output position along an axis, the input position that it shows, or kPadding. Negative pads
// crop first, and the other modes then extend what is left.
Shape pad_sources(int64_t size, int64_t before, int64_t after, std::string_view mode) {
  const int64_t first = std::clamp<int64_t>(before, -size, 0) * -1;
  const int64_t kept = size - first + std::clamp<int64_t>(after, -size, 0);
  if (kept <= 0 && mode != "constant")
    fail(ErrorCode::kInvalidArgument, "an empty axis has nothing to repeat");
  Shape sources(size + before + after, kPadding);
  if (kept <= 0) return sources;
  const int64_t period = mode == "wrap" ? kept : std::max<int64_t>(2 * kept - 2, 1);
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const int64_t position = i - std::max<int64_t>(before, 0);
    const int64_t phase = (position % period + period) % period;
    if (mode == "edge") {
      sources[i] = first + std::clamp<int64_t>(position, 0, kept - 1);
    } else if (mode != "constant" || (position >= 0 && position < kept)) {
      sources[i] = first + (phase < kept ? phase : period - phase);
    }
  }
  return sources;
}

void pad_row(const Tensor& x, int64_t from, const Tensor& y, int64_t to, const Shape& sources) {
  for (int64_t i = 0, length = 1; i < std::ssize(sources); i += length, length = 1) {
    if (sources[i] == kPadding) continue;
    while (i + length < std::ssize(sources) && sources[i + length] == sources[i] + length) ++length;
    copy_elements(x, from + sources[i], y, to + i, length);
  }
}

void pad_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const int rank = x.rank();
  if (rank == 0) return copy_elements(x, 0, y, 0, 1);
  args.has(2) ? fill_with(args.inputs[2], y) : fill_zeros(y);
  std::vector<Shape> sources;
  for (int axis = 0; axis < rank; ++axis) {
    sources.push_back(pad_sources(x.shape[axis], args.resolved[axis], args.resolved[rank + axis],
                                  args.attributes.text("mode")));
  }
  const Shape strides = dense_strides(x.shape);
  Shape row(rank - 1);
  int64_t to = 0;
  do {
    int64_t from = 0;
    int axis = 0;
    for (; axis < rank - 1 && sources[axis][row[axis]] != kPadding; ++axis) {
      from += sources[axis][row[axis]] * strides[axis];
    }
    if (axis == rank - 1) pad_row(x, from, y, to, sources.back());
    to += y.shape.back();
  } while (next_index(row, y.shape));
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

}  // namespace

std::vector<OpDef> slice_ops() {
  return {
      {"Slice", OpKind::kOther, 3, 5, 1, {}, slice_rule, slice_reference},
      {"Pad", OpKind::kOther, 2, 4, 1, {{"mode", std::string("constant")}}, pad_rule, pad_reference},
      {"Range", OpKind::kOther, 3, 3, 1, {}, range_rule, range_reference},
  };
}

}  // namespace npurt
