// Moves that add matrix products, attention and the layers of image models.
#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/element.h"
#include "runtime/random_graph.h"

namespace npurt {
namespace {

// A power of two that keeps a sum of `terms` products about as large as its inputs.
double weight_magnitude(int64_t terms) { return std::exp2(-std::floor(std::log2(terms) / 2)); }

Attributes permuted(const Shape& perm) { return {{"perm", perm}}; }

}  // namespace

ValueId RandomGraph::linear(ValueId x, int64_t columns) {
  const Size depth = sizes(x).back();
  refuse_unless(!depth.is_open());
  const double magnitude = one_in(3) ? 0.5 : weight_magnitude(depth.most());
  const ValueId w = one_in(4) ? op("Transpose", {weights(dtype(x), {columns, depth.most()}, magnitude)})
                              : weights(dtype(x), {depth.most(), columns}, magnitude);
  const ValueId y = op("MatMul", {x, w});
  return traced_.accuracy(y) == Accuracy::kRounded || one_in(3)
             ? y
             : op("Add", {y, weights(dtype(x), {columns})});
}

ValueId RandomGraph::matmul(ValueId x) {
  refuse_unless(rank(x) > 0 && is_float(dtype(x)));
  const Sizes own = sizes(x);
  const int64_t limit = std::min<int64_t>(room(x) * own.back().least(), 160);
  if (one_in(2)) return linear(x, awkward_length(limit));
  if (one_in(8))
    return op("MatMul", {x, operand(dtype(x), {own.back()}, weight_magnitude(own.back().most()))});

  const bool on_left = rank(x) < 2 || !one_in(4);
  const Size depth = on_left ? own.back() : own.end()[-2];
  Sizes other(own.begin(), own.end() - std::min(rank(x), 2));
  other.erase(other.begin(), other.begin() + (one_in(2) ? 0 : between(0, std::ssize(other))));
  for (Size& size : other) size = one_in(4) ? (size == 1 ? 2 : 1) : size;
  const bool stored_transposed = one_in(3);
  other.push_back(maybe_open(std::min<int64_t>(room(x) * depth.least(), 160)));
  other.insert(other.end() - (on_left != stored_transposed ? 1 : 0), depth);

  ValueId y = operand(dtype(x), other, weight_magnitude(depth.most()));
  if (stored_transposed) {
    Shape perm = permutation(rank(y));
    std::sort(perm.begin(), perm.end());
    std::swap(perm.back(), perm.end()[-2]);
    y = op("Transpose", {y}, permuted(perm));
  }
  return on_left ? op("MatMul", {x, y}) : op("MatMul", {y, x});
}

// The op itself, with x as the queries.
ValueId RandomGraph::attention(ValueId x) {
  refuse_unless(is_float(dtype(x)) && (rank(x) == 3 || rank(x) == 4));
  if (rank(x) == 3) x = op("Unsqueeze", {x, ints({between(0, 1)})});
  const Sizes q = sizes(x);
  Size heads = one_in(4) ? 1 : q[1];
  if (!heads.is_open() && heads.most() % 2 == 0 && one_in(2)) heads = heads.most() / 2;
  const Size batch = one_in(6) ? 1 : q[0];
  const Size keys = maybe_open(std::min<int64_t>(2 * room(x) * q[2].most(), 300));
  const ValueId k = operand(dtype(x), {batch, heads, keys, q[3]});
  const ValueId v =
      operand(dtype(x), {batch, heads, keys, one_in(2) ? q[3] : awkward_length(q[3].most() + 1)});

  ValueId mask = kNoValue;
  if (!one_in(3)) {
    Sizes scores = {q[0], q[1], q[2], keys};
    for (Size& size : scores) size = one_in(3) ? 1 : size;
    scores.erase(scores.begin(), scores.begin() + one_of({0, 0, 1, 2}));
    mask = one_in(2) ? operand(dtype(x), scores)
                     : op("Where", {operand(DType::kBool, scores), number(x, 0),
                                    number(x, -std::numeric_limits<double>::infinity())});
  }
  const bool causal = one_in(3);
  return op("Attention", {x, k, v, mask},
            {{"scale", weight_magnitude(q[3].most())},
             {"causal", int64_t{causal}},
             {"causal_offset", causal ? one_of({0, 0, 2, -1}) : int64_t{0}},
             {"zero_empty_rows", int64_t{!one_in(4)}}});
}

ValueId RandomGraph::split_heads(ValueId x, int64_t heads, int64_t width) {
  return op("Reshape", {linear(x, heads * width), ints({0, 0, heads, width})});
}

// A transformer's, as exporters spell it out.
ValueId RandomGraph::self_attention(ValueId x) {
  refuse_unless(dtype(x) == DType::kF32 && rank(x) == 3);
  const Sizes own = sizes(x);
  const int64_t heads = between(1, 3);
  const int64_t width = awkward_length(33);
  refuse_unless(heads * std::max(width, own[1].most()) <= room(x) * own[2].most());
  const ValueId q = op("Transpose", {split_heads(x, heads, width)}, permuted({0, 2, 1, 3}));
  const ValueId k = op("Transpose", {split_heads(x, heads, width)}, permuted({0, 2, 3, 1}));
  const ValueId v = op("Transpose", {split_heads(x, heads, width)}, permuted({0, 2, 1, 3}));
  ValueId scores = op("Div", {op("MatMul", {q, k}), number(x, static_cast<double>(width))});
  if (one_in(2)) scores = op("Add", {scores, operand(dtype(x), {own[0], 1, one_in(2) ? 1 : own[1], own[1]})});
  const ValueId mixed = op("MatMul", {op("Softmax", {scores}, {{"axis", int64_t{-1}}}), v});
  return op("Reshape", {op("Transpose", {mixed}, permuted({0, 2, 1, 3})), ints({0, 0, heads * width})});
}

// Every window fits the padded image and covers some of the real one.
Attributes RandomGraph::window(ValueId x, bool transposed) {
  const int axes = rank(x) - 2;
  const int64_t common = one_of({0, 0, 1, 3, 3});
  const bool is_plain = one_in(2);
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads(2 * axes);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t length = sizes(x)[axis + 2].least();
    kernel.push_back(common != 0 ? common : one_of({1, 2, 3, 4, 5, 7}));
    strides.push_back(is_plain ? 1 : one_of({1, 2, 2, 3}));
    dilations.push_back(is_plain || length < 2 ? 1 : one_of({1, 1, 2}));
    const int64_t extent = (kernel.back() - 1) * dilations.back() + 1;
    pads[axis] = is_plain ? (extent - 1) / 2 : between(0, (extent - 1) / 2);
    pads[axis + axes] = is_plain ? pads[axis] : between(0, (extent - 1) / 2);
    refuse_unless(transposed || length + pads[axis] + pads[axis + axes] >= extent);
  }
  return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
}

ValueId RandomGraph::conv(ValueId x) {
  refuse_unless(is_float(dtype(x)) && (rank(x) == 3 || rank(x) == 4) && !sizes(x)[1].is_open());
  const int64_t channels = sizes(x)[1].most();
  const bool transposed = one_in(5);
  if (!transposed && one_in(8)) {
    Shape pads(2 * rank(x));
    for (int i = 0; i < 2 * rank(x); ++i) pads[i] = i % rank(x) < 2 ? 0 : between(0, 2);
    x = op("Pad", {x, ints(pads)});
  }
  Attributes attributes = window(x, transposed);
  int64_t groups = one_of<int64_t>({1, 1, 1, 2, 3, channels});
  if (channels % groups != 0) groups = 1;
  attributes.set("group", groups);
  const int64_t growth = transposed ? element_count(attributes.integers("strides")) : 1;
  const int64_t limit = std::min<int64_t>(room(x) * channels / groups / growth, 80);
  int64_t per_group = one_in(3) ? channels / groups : awkward_length(limit);
  if (groups == channels && groups > 1) per_group = one_of({1, 1, 1, 2});

  Shape shape = transposed ? Shape{channels, per_group} : Shape{per_group * groups, channels / groups};
  const Shape kernel = attributes.integers("kernel_shape");
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  const double magnitude = weight_magnitude(channels / groups * element_count(kernel));
  const ValueId w = one_in(12) ? input(dtype(x), {shape.begin(), shape.end()}, magnitude)
                               : weights(dtype(x), shape, magnitude);
  const ValueId bias = one_in(3) ? kNoValue : weights(dtype(x), {per_group * groups});
  ValueId y = op(transposed ? "ConvTranspose" : "Conv", {x, w, bias}, attributes);
  if (dtype(x) != DType::kF32) return y;

  Shape per_channel(rank(x) - 1, 1);
  per_channel[0] = per_group * groups;
  if (one_in(4))
    y = op("Add", {op("Mul", {y, weights(dtype(x), per_channel)}), weights(dtype(x), per_channel)});
  if (sizes(y) == sizes(x) && one_in(2)) y = op("Add", {y, x});
  return one_in(3) ? op("Max", {y, number(y, 0)}) : y;
}

ValueId RandomGraph::pool(ValueId x) {
  refuse_unless(is_float(dtype(x)) && (rank(x) == 3 || rank(x) == 4));
  if (one_in(6)) return reduced("ReduceMean", x, rank(x) == 3 ? Shape{2} : Shape{2, 3});
  Attributes attributes = window(x, false);
  attributes.set("ceil_mode", int64_t{one_in(3)});
  if (one_in(2)) return op("MaxPool", {x}, attributes);
  attributes.set("count_include_pad", int64_t{one_in(2)});
  return op("AveragePool", {x}, attributes);
}

ValueId RandomGraph::resize(ValueId x) {
  refuse_unless(is_float(dtype(x)) && (rank(x) == 3 || rank(x) == 4));
  Attributes attributes = {{"mode", one_of({"nearest", "nearest", "linear", "linear", "cubic"})},
                           {"coordinate_transformation_mode",
                            one_of({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"})},
                           {"nearest_mode", one_of({"floor", "round_prefer_floor"})}};
  std::vector<double> scales = {1, 1};
  Shape lengths;
  for (int axis = 2; axis < rank(x); ++axis) {
    const int64_t length = sizes(x)[axis].least();
    scales.push_back(one_of({2.0, 2.0, 1.5, 3.0, length > 1 ? 0.5 : 1.0}));
    lengths.push_back(awkward_length(2 * length));
  }
  if (one_in(3)) {
    attributes.set("axes", rank(x) == 3 ? Shape{2} : Shape{2, 3});
    return op("Resize", {x, kNoValue, kNoValue, ints(lengths)}, attributes);
  }
  return op("Resize", {x, kNoValue, traced_.constant(from_doubles(DType::kF32, {rank(x)}, scales))},
            attributes);
}

}  // namespace npurt
