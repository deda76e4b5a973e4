#include "runtime/small_nets.h"

#include <cmath>

namespace npurt {
namespace {

constexpr int64_t kHeads = 3;
constexpr int64_t kHeadWidth = kEncoderWidth / kHeads;

struct ConvSizes {
  int64_t from;
  int64_t to;
  int64_t kernel = 3;
  int64_t stride = 1;
  int64_t groups = 1;
};

ValueId conv_and_norm(ModelCase& c, ValueId x, const ConvSizes& s) {
  const int64_t depth = s.from / s.groups;
  const ValueId y =
      c.op("Conv", {x, c.scaled_weights({s.to, depth, s.kernel, s.kernel}, depth * s.kernel * s.kernel)},
           {{"pads", Shape(4, s.kernel / 2)}, {"strides", Shape(2, s.stride)}, {"group", s.groups}});
  return c.op("Add", {c.op("Mul", {y, c.weights({s.to, 1, 1})}), c.weights({s.to, 1, 1})});
}

ValueId relu(ModelCase& c, ValueId x) { return c.op("Max", {x, c.number(0)}); }

ValueId residual_block(ModelCase& c, ValueId x, int64_t from, int64_t to) {
  const int64_t stride = from == to ? 1 : 2;
  const ValueId y = conv_and_norm(c, relu(c, conv_and_norm(c, x, {from, to, 3, stride})), {to, to});
  return relu(c, c.op("Add", {y, from == to ? x : conv_and_norm(c, x, {from, to, 1, stride})}));
}

ValueId linear(ModelCase& c, ValueId x, int64_t from, int64_t to) {
  return c.op("Add", {c.op("MatMul", {x, c.scaled_weights({from, to}, from)}), c.weights({to})});
}

ValueId layer_norm(ModelCase& c, ValueId x) {
  const ValueId centred = c.op("Sub", {x, c.op("ReduceMean", {x, c.ints({-1})})});
  const ValueId variance = c.op("ReduceMean", {c.op("Pow", {centred, c.number(2)}), c.ints({-1})});
  const ValueId normal = c.op("Div", {centred, c.op("Sqrt", {c.op("Add", {variance, c.number(1e-12)})})});
  return c.op("Add", {c.op("Mul", {normal, c.weights({kEncoderWidth})}), c.weights({kEncoderWidth})});
}

ValueId gelu(ModelCase& c, ValueId x) {
  const ValueId erf = c.op("Erf", {c.op("Div", {x, c.number(std::sqrt(2.0))})});
  return c.op("Mul", {c.op("Mul", {x, c.op("Add", {erf, c.number(1)})}), c.number(0.5)});
}

ValueId self_attention(ModelCase& c, ValueId x, ValueId mask) {
  const auto with_last_axes = [&](ValueId y, const Shape& last) {
    return c.op("Reshape", {y, c.join({c.sizes(x, 0, 2), c.ints(last)})});
  };
  const auto heads = [&](const Shape& order) {
    return c.transpose(with_last_axes(linear(c, x, kEncoderWidth, kEncoderWidth), {kHeads, kHeadWidth}),
                       order);
  };
  const ValueId products = c.op("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  const ValueId scores = c.op("Add", {c.op("Div", {products, c.number(std::sqrt(kHeadWidth))}), mask});
  const ValueId mixed = c.op("MatMul", {c.op("Softmax", {scores}), heads({0, 2, 1, 3})});
  return linear(c, with_last_axes(c.transpose(mixed, {0, 2, 1, 3}), {kEncoderWidth}), kEncoderWidth,
                kEncoderWidth);
}

}  // namespace

SmallConvnet::SmallConvnet(int64_t batch, int64_t height, int64_t width) {
  ValueId x = relu(*this, conv_and_norm(*this, input({batch, 3, height, width}), {3, 32, 7, 2}));
  x = op("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}, {"pads", Shape(4, 1)}});
  x = residual_block(*this, residual_block(*this, residual_block(*this, x, 32, 32), 32, 72), 72, 72);
  x = relu(*this, conv_and_norm(*this, x, {.from = 72, .to = 72, .groups = 72}));
  set_outputs({linear(*this, op("Flatten", {op("ReduceMean", {x, ints({2, 3})})}), 72, 10)});
}

SmallEncoder::SmallEncoder(int layers, int64_t batch, int64_t tokens) {
  ValueId x = input({batch, tokens, kEncoderWidth});
  const ValueId mask = input({batch, 1, 1, tokens});
  for (int layer = 0; layer < layers; ++layer) {
    x = layer_norm(*this, op("Add", {self_attention(*this, x, mask), x}));
    const ValueId wide = gelu(*this, linear(*this, x, kEncoderWidth, 4 * kEncoderWidth));
    x = layer_norm(*this, op("Add", {linear(*this, wide, 4 * kEncoderWidth, kEncoderWidth), x}));
  }
  set_outputs({x});
}

std::vector<Tensor> SmallEncoder::inputs_at(int64_t batch, int64_t tokens) {
  return {random_floats({batch, tokens, kEncoderWidth}), random_floats({batch, 1, 1, tokens})};
}

}  // namespace npurt
