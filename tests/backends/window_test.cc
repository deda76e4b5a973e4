// Convolutions and pools against the reference device.
#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

// What is left empty has the op's default.
struct Layer {
  Shape image;
  int64_t channels;  // Of the output; a pool ignores it.
  Shape kernel;
  Shape pads;
  Shape strides;
  Shape dilations;
  int64_t groups = 1;
};

std::string layer_text(const Layer& layer) {
  return fmt::format("{} to {} channels in {} groups, kernel {}, pads {}, strides {}, dilations {}",
                     shape_text(layer.image), layer.channels, layer.groups, shape_text(layer.kernel),
                     shape_text(layer.pads), shape_text(layer.strides), shape_text(layer.dilations));
}

ValueId add_layer(ModelCase& c, const std::string& op, ValueId x, const Layer& layer,
                  Attributes attributes = {}) {
  attributes.set("kernel_shape", layer.kernel);
  attributes.set("pads", layer.pads);
  attributes.set("strides", layer.strides);
  attributes.set("dilations", layer.dilations);
  if (!op.starts_with("Conv")) return c.op(op, {x}, attributes);
  attributes.set("group", layer.groups);
  Shape sizes = op == "Conv" ? Shape{layer.channels, layer.image[1] / layer.groups}
                             : Shape{layer.image[1], layer.channels / layer.groups};
  sizes.insert(sizes.end(), layer.kernel.begin(), layer.kernel.end());
  const ValueId weights = c.scaled_weights(sizes, element_count(sizes) / layer.channels);
  return c.op(op, {x, weights, c.weights({layer.channels})}, attributes);
}

enum class Numbers { kFinite, kPoisoned };

void check_layer(const std::string& op, const Layer& layer, Numbers numbers,
                 const Attributes& attributes = {}) {
  INFO(op, " ", layer_text(layer),
       std::string(numbers == Numbers::kPoisoned ? ", with NaN and infinities" : ""));
  ModelCase c;
  const ValueId x = c.input(layer.image);
  if (numbers == Numbers::kPoisoned && constant_shape(c.graph.dims(x))) c.poison(x);
  c.check_tuned({add_layer(c, op, x, layer, attributes)},
                op == "MaxPool" ? Accuracy::kExact : Accuracy::kClose);
}

void check_layers(const std::string& op, const std::vector<Layer>& layers,
                  const Attributes& attributes = {}) {
  for (const Layer& layer : layers) {
    for (const Numbers numbers : {Numbers::kFinite, Numbers::kPoisoned})
      check_layer(op, layer, numbers, attributes);
  }
}

int64_t count_kernels(const ModelCase& c, std::string_view name) {
  return std::ranges::count(c.kernels(), name, &KernelReport::kernel);
}

// Each layer runs on the kernel of that name.
void check_kernel(std::string_view name, const std::string& op, const std::vector<Layer>& layers) {
  check_layers(op, layers);
  for (const Layer& layer : layers) {
    INFO(layer_text(layer));
    ModelCase c;
    c.set_outputs({add_layer(c, op, c.input(layer.image), layer)});
    CHECK(count_kernels(c, name) == 1);
  }
}

const Shape kSame{1, 1, 1, 1};

// The layers on which Winograd's algorithm may win.
const std::vector<Layer> kThreeByThree{{{1, 16, 1, 1}, 16, {3, 3}, kSame},
                                       {{1, 130, 2, 3}, 17, {3, 3}, kSame},
                                       {{2, 17, 4, 4}, 130, {3, 3}, kSame},
                                       {{1, 64, 1, 33}, 48, {3, 3}, kSame},
                                       {{1, 48, 30, 1}, 64, {3, 3}, kSame},
                                       {{1, 130, 7, 7}, 129, {3, 3}, kSame},
                                       {{3, 33, 8, 9}, 47, {3, 3}, kSame},
                                       {{1, 64, 14, 14}, 64, {3, 3}, kSame},
                                       {{1, 96, 13, 18}, 80, {3, 3}},
                                       {{1, 65, 15, 12}, 66, {3, 3}, {0, 2, 1, 0}},
                                       {{1, 32, 12, 16}, 32, {3, 3}, {3, 3, 3, 3}},
                                       {{2, 16, 30, 33}, 31, {3, 3}, kSame},
                                       {{1, 67, 30, 33}, 50, {3, 3}, kSame}};

TEST_CASE("depthwise convolution of the usual widths, with every padding that their kernels mind") {
  for (const int64_t width : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      const int64_t half = width / 2;
      check_layers(
          "Conv",
          {{{2, 17, 5, 7 * stride}, 17, {width, width}, {half, half, half, half}, {stride, stride}, {}, 17},
           {{1, 16, 9, 47}, 16, {2, width}, {3, half - 1, 3, half}, {3, stride}, {}, 16},
           {{1, 20, 8, 22}, 20, {width, width}, {0, half, 1, 0}, {1, stride}, {}, 20}});
    }
  }
}

TEST_CASE("3x3 convolution of stride 1") {
  for (const Layer& layer : kThreeByThree) check_layer("Conv", layer, Numbers::kFinite);
}

TEST_CASE("3x3 convolution of stride 1 keeps NaN and infinities within their windows") {
  for (const Layer& layer : kThreeByThree) check_layer("Conv", layer, Numbers::kPoisoned);
}

TEST_CASE("dense convolution: pointwise, strided, dilated, deep, and in one to three dimensions") {
  check_layers("Conv", {{{2, 17, 5, 7}, 33, {1, 1}},
                        {{1, 48, 23, 19}, 15, {1, 1}},
                        {{1, 33, 1, 1}, 1, {1, 1}},
                        {{1, 20, 9, 8}, 32, {1, 1}, {}, {2, 2}},
                        {{1, 20, 4, 3}, 18, {1, 1}, {1, 2, 0, 1}},
                        {{2, 19, 12, 11}, 21, {3, 3}, kSame, {2, 2}},
                        {{1, 16, 13, 14}, 17, {3, 3}, {2, 3, 2, 3}, {}, {2, 3}},
                        {{1, 9, 14, 17}, 35, {5, 2}, {4, 0, 1, 3}, {3, 1}, {1, 2}},
                        {{1, 24, 6, 9}, 20, {1, 7}, {0, 3, 0, 3}},
                        {{1, 200, 5, 6}, 19, {5, 5}, {2, 2, 2, 2}},
                        {{2, 18, 301}, 23, {5}, {2, 1}},
                        {{1, 33, 70}, 16, {3}, {4, 0}, {2}, {2}},
                        {{2, 17, 5, 6, 7}, 19, {3, 3, 3}, Shape(6, 1)},
                        {{1, 10, 7, 5, 8}, 33, {2, 1, 3}, {0, 1, 2, 1, 0, 0}, {2, 1, 2}, {2, 1, 1}}});
}

TEST_CASE("convolution that Winograd's algorithm may take along one axis, or frame by frame") {
  check_layers("Conv", {{{2, 32, 301}, 40, {3}, {1, 1}},
                        {{1, 29, 130}, 32, {7}, {9, 9}, {}, {3}},
                        {{1, 32, 400}, 17, {5}, {106, 106}, {}, {53}},
                        {{1, 48, 61}, 150, {11}, {5, 5}},
                        {{1, 32, -2}, 32, {7}, {15, 15}, {}, {5}},
                        {{1, 16, 1}, 32, {9}, {4, 4}},
                        {{2, 32, 9, 15}, 24, {1, 7}, {0, 3, 0, 3}},
                        {{1, 32, 15, 55}, 16, {7, 1}, {3, 0, 2, 0}},
                        {{1, 45, 12, 16}, 32, {5, 5}, {2, 1, 0, 3}},
                        {{1, 32, 24, 13}, 33, {3, 3}, {2, 2, 2, 2}, {}, {2, 2}},
                        {{1, 32, 9, 26}, 32, {2, 4}, {3, 2, 0, 0}, {2, 1}},
                        {{1, 32, 6, 3, 4}, 48, {3, 1, 1}, {1, 0, 0, 1, 0, 0}},
                        {{2, 16, 3, 6, 12}, 32, {3, 3, 3}, Shape(6, 1)},
                        {{2, 20, 3, 9, 11}, 24, {1, 3, 3}, {0, 1, 1, 0, 1, 1}}});
}

TEST_CASE("3x3 convolution of stride 2, on images for which Winograd's algorithm may win") {
  check_layers("Conv", {{{2, 32, 32, 40}, 48, {3, 3}, kSame, {2, 2}},
                        {{1, 75, 31, 39}, 40, {3, 3}, {0, 0, 1, 1}, {2, 2}},
                        {{1, 29, 47, 45}, 64, {3, 3}, {2, 3, 0, 1}, {2, 2}},
                        {{1, 32, 2, 24, 24}, 64, {1, 3, 3}, {0, 1, 1, 0, 1, 1}, {1, 2, 2}}});
}

TEST_CASE("convolution whose taps lie mostly in the padding") {
  check_layers("Conv", {{{2, 64, 13, 14}, 20, {3, 3}, {9, 9, 9, 9}, {}, {9, 9}},
                        {{1, 139, 20, 17}, 17, {3, 3}, {12, 16, 12, 16}, {}, {12, 16}},
                        {{1, 70, 15, 25}, 133, {2, 2}, {12, 20, 3, 21}, {2, 2}, {14, 22}}});
}

TEST_CASE("depthwise convolution in runs of eight pixels") {
  for (const int64_t width : {3, 5}) {
    for (const int64_t columns : {8, 15, 32})
      check_layers("Conv", {{{1, 19, 4, columns}, 19, {width, width}, Shape(4, width / 2), {}, {}, 19}});
  }
}

TEST_CASE("convolution whose last panel is at most half full") {
  for (const int64_t filters : {5, 8, 24, 39, 136}) {
    check_layers("Conv", {{{2, 16, 5, 7}, filters, {1, 1}},
                          {{1, 19, 3, 9}, filters, {1, 1}},
                          {{1, 3, 9, 11}, filters, {3, 3}, kSame, {2, 2}}});
  }
  check_layers("Conv", {{{1, 400, 4, 4}, 20, {1, 1}}, {{1, 16, 16, 20}, 8, {3, 3}, kSame}});
}

TEST_CASE("convolution that pads its input band by band, or in pieces of planes") {
  check_layers("Conv", {{{2, 3, 131, 120}, 9, {3, 3}, kSame, {2, 2}},
                        {{1, 18, 75, 60}, 5, {3, 2}, {2, 0, 1, 1}, {2, 1}},
                        {{1, 2, 23000}, 7, {4}, {3, 0}, {2}},
                        {{1, 4, 40, 40}, 140, {2, 2}, kSame},
                        {{1, 9, 7, 600}, 6, {2, 1}, {4, 0, 4, 0}, {}, {5, 1}}});
}

TEST_CASE("convolution with up to four filters") {
  for (const int64_t filters : {1, 2, 3, 4}) {
    check_kernel("few_filter_conv", "Conv",
                 {{{2, 35, 13, 21}, filters, {3, 3}, kSame},
                  {{1, 96, 3, 90}, filters, {1, 1}},
                  {{1, 28, 7, 12}, filters, {2, 5}, {3, 4, 0, 1}, {2, 3}, {1, 2}},
                  {{1, 32, 3}, filters, {7}, {3, 3}},
                  {{1, 16, 3, 4, 11}, filters, {3, 3, 3}, Shape(6, 1)}});
  }
}

TEST_CASE("convolution in groups of 2, 4 or 8 filters") {
  for (const int64_t filters : {2, 4, 8}) {
    for (int64_t inputs = 1; inputs <= filters; inputs *= 2) {
      check_kernel("narrow_group_conv", "Conv",
                   {{{2, 19 * inputs, 5, 7}, 19 * filters, {3, 3}, kSame, {}, {}, 19},
                    {{1, 3 * inputs, 9}, 3 * filters, {2}, {}, {2}, {}, 3}});
    }
  }
}

TEST_CASE("a scale, a shift and an activation before a convolution are its prologue") {
  for (const Layer& layer : std::vector<Layer>{{{2, 35, 9, 13}, 150, {1, 1}},
                                               {{1, 400, 5, 6}, 24, {1, 1}},
                                               {{2, 16, 25, 20}, 9, {3, 2}, kSame, {2, 2}},
                                               {{1, 20, 70}, 17, {4}, {3, 0}}}) {
    for (const std::string form : {"norm", "gate", "leaky"}) {
      INFO(form, " before ", layer_text(layer));
      ModelCase c;
      const ValueId input = c.input(layer.image);
      c.poison(input);
      const Shape ones(layer.kernel.size(), 1);
      const int64_t channels = layer.image[1];
      // No epilogue can take the prologue from a join.
      const auto pooled = [&](int64_t first, int64_t end) {
        return add_layer(c, "MaxPool", c.op("Slice", {input, c.ints({first}), c.ints({end}), c.ints({2})}),
                         {{}, 0, ones});
      };
      const ValueId x = c.op("Concat", {pooled(0, 2), pooled(2, layer.image[2])}, {{"axis", int64_t{2}}});
      Shape sizes{form == "gate" ? layer.image[0] : 1, channels};
      sizes.insert(sizes.end(), ones.begin(), ones.end());
      ValueId y = kNoValue;
      if (form == "norm") {
        y = c.op("Add", {c.op("Mul", {x, c.weights(sizes)}), c.weights(sizes)});
        y = c.op("Min", {c.op("Max", {y, c.number(0.1)}), c.number(0.9)});
      } else if (form == "gate") {
        y = c.op("Mul", {add_layer(c, "Conv", c.input(sizes), {sizes, channels, ones}), x});
      } else {
        y = c.op("Where", {c.op("Less", {x, c.number(0)}), c.op("Mul", {x, c.number(0.2)}), x});
      }
      c.check_tuned({add_layer(c, "Conv", y, layer)});
      CHECK(count_kernels(c, "vector+conv") == 1);
    }
  }
}

TEST_CASE("first-layer convolution") {
  check_layers("Conv", {{{2, 3, 33, 29}, 35, {7, 7}, {3, 3, 3, 3}, {2, 2}},
                        {{1, 1, 9, 11}, 8, {3, 3}, kSame},
                        {{1, 3, 32, 48}, 40, {16, 16}, {}, {16, 16}},
                        {{1, 8, 6, 5}, 17, {1, 1}},
                        {{1, 1, 403}, 20, {10}, {}, {5}},
                        {{1, 2, 5, 6, 7}, 16, {3, 3, 3}, Shape(6, 1), {1, 2, 2}}});
}

// The image is plain in the end, and may have had its channels last or reversed.
ValueId add_pixels(ModelCase& c, const Shape& image, DType dtype, bool is_last, bool is_reversed) {
  Shape sizes = image;
  Shape order(image.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  ValueId x = c.input(is_last ? sizes : image, dtype);
  if (dtype == DType::kF32) c.poison(x);
  if (dtype == DType::kU8) {
    uint32_t state = 1;
    for (std::byte& level : c.inputs.back().bytes()) level = std::byte((state = state * 69069 + 1) >> 24);
  }
  if (is_last) x = c.op("Transpose", {x}, {{"perm", order}});
  if (is_reversed) x = c.op("Slice", {x, c.ints({-1}), c.ints({-9}), c.ints({1}), c.ints({-1})});
  return dtype == DType::kF32 ? x : c.op("Cast", {x}, {{"to", static_cast<int64_t>(DType::kF32)}});
}

TEST_CASE("a first convolution reads and normalizes pixels as it pads them") {
  for (const Layer& layer : std::vector<Layer>{{{2, 3, 33, 29}, 35, {7, 7}, {3, 3, 3, 3}, {2, 2}},
                                               {{1, 3, 130, 121}, 9, {3, 3}, {0, 0, 1, 1}, {2, 2}},
                                               {{1, 3, 32, 48}, 40, {16, 16}, {}, {16, 16}},
                                               {{3, 1, 9, 17}, 8, {3, 3}, kSame},
                                               {{1, 4, 3, 16}, 17, {1, 1}},
                                               {{2, 2, 403}, 20, {10}, {}, {5}}}) {
    for (const std::string form : {"bytes", "reversed", "planes", "twice", "floats", "float planes"}) {
      INFO(form, " before ", layer_text(layer));
      ModelCase c;
      ValueId x = add_pixels(c, layer.image, form.starts_with("float") ? DType::kF32 : DType::kU8,
                             !form.ends_with("planes"), form == "reversed");
      Shape channels(layer.image.size(), 1);
      channels[1] = layer.image[1];
      if (form != "floats")
        x = c.op("Add", {c.weights(channels), c.op("Mul", {x, c.scaled_weights(channels, 255 * 255)})});
      if (form == "twice") x = c.op("Div", {c.op("Sub", {x, c.weights(channels)}), c.number(0.3)});
      c.check_tuned({add_layer(c, "Conv", x, layer)});
      // One channel is plain wherever it stands.
      CHECK(count_kernels(c, "vector+conv") == (form == "floats" && layer.image[1] == 1 ? 0 : 1));
    }
  }
}

TEST_CASE("grouped convolution, with groups that begin inside a block") {
  for (const Shape& s : {Shape{64, 32, 2}, Shape{32, 32, 8}, Shape{15, 21, 3}, Shape{72, 120, 3},
                         Shape{6, 4, 2}, Shape{19, 38, 19}, Shape{34, 17, 17}}) {
    check_layers("Conv", {{{2, s[0], 6, 7}, s[1], {3, 3}, kSame, {}, {}, s[2]},
                          {{1, s[0], 21}, s[1], {1}, {}, {2}, {}, s[2]}});
  }
}

TEST_CASE("depthwise convolution") {
  for (const int64_t size : {3, 5, 7}) {
    for (const int64_t stride : {1, 2}) {
      const Shape pads(4, size / 2);
      check_layers("Conv", {{{2, 19, 15, 22}, 19, {size, size}, pads, {stride, stride}, {}, 19},
                            {{1, 32, 2, 3}, 32, {size, size}, pads, {stride, stride}, {}, 32}});
    }
  }
  check_layers("Conv", {{{1, 3, 70, 67}, 3, {3, 3}, {0, 0, 1, 1}, {2, 2}, {}, 3},
                        {{1, 17, 11, 12}, 17, {3, 2}, {2, 0, 2, 3}, {}, {2, 3}, 17},
                        {{2, 33, 90}, 33, {31}, {15, 15}, {}, {}, 33},
                        {{1, 18, 4, 5, 6}, 18, {3, 3, 3}, Shape(6, 1), {1, 2, 1}, {}, 18}});
}

TEST_CASE("a pointwise convolution feeds a depthwise one, whole or, beyond 4 MiB, band by band") {
  for (const Layer& depthwise :
       std::vector<Layer>{{{2, 33, 15, 9}, 33, {3, 3}, kSame, {}, {}, 33},
                          {{2, 20, 137, 130}, 20, {5, 5}, {2, 2, 2, 2}, {2, 2}, {}, 20},
                          {{1, 17, 330, 100}, 17, {3, 2}, {5, 0, 5, 1}, {}, {2, 1}, 17},
                          {{2, 48, 3, 3}, 48, {2, 2}, {}, {}, {}, 48}}) {
    for (const int64_t channels : {3, 17}) {
      INFO(layer_text(depthwise), " from ", channels);
      ModelCase c;
      Layer pointwise{depthwise.image, depthwise.channels, {1, 1}};
      pointwise.image[1] = channels;
      const ValueId wide = add_layer(c, "Conv", c.input(pointwise.image), pointwise);
      const ValueId active = channels == 3 ? c.op("Max", {wide, c.number(0)}) : c.op("Silu", {wide});
      c.check_tuned({add_layer(c, "Conv", active, depthwise)});
      const std::vector<KernelReport> kernels = c.kernels();
      CHECK(std::any_of(kernels.begin(), kernels.end(),
                        [](const KernelReport& k) { return k.kernel == "conv+depthwise"; }));
    }
  }
}

TEST_CASE("depthwise transposed convolution") {
  check_layers("ConvTranspose", {{{2, 19, 7, 9}, 19, {4, 4}, kSame, {2, 2}, {}, 19},
                                 {{1, 32, 40, 33}, 32, {3, 2}, {0, 1, 2, 0}, {3, 1}, {2, 1}, 32},
                                 {{1, 5, 700}, 5, {12}, {5, 5}, {2}, {}, 5}});
}

TEST_CASE("transposed convolution in narrow groups") {
  check_layers("ConvTranspose", {{{2, 258, 3, 4}, 258, {4, 4}, kSame, {2, 2}, {}, 129},
                                 {{1, 21, 5, 6}, 35, {3, 2}, {}, {1, 3}, {}, 7},
                                 {{2, 19, 9}, 38, {3}, {}, {2}, {2}, 19},
                                 {{1, 297, 5}, 297, {2}, {}, {2}, {}, 33},
                                 {{1, 40, 3, 2, 3}, 2, {2, 2, 2}, {}, {}, {}, 2}});
}

TEST_CASE("transposed convolution in groups") {
  check_layers("ConvTranspose", {{{2, 64, 5, 6}, 32, {4, 4}, kSame, {2, 2}, {}, 2},
                                 {{1, 15, 4, 3}, 21, {3, 2}, {}, {2, 1}, {}, 3},
                                 {{1, 4, 30}, 8, {5}, {2, 2}, {3}, {}, 4}});
}

TEST_CASE("channels are split and joined, and joined again, with no kernel of their own") {
  ModelCase c;
  const auto layer = [&](const char* op, ValueId x, const Layer& sizes) {
    return add_layer(c, op, x, sizes);
  };
  const auto join = [&](std::vector<ValueId> parts) {
    return c.op("Concat", std::move(parts), {{"axis", int64_t{1}}});
  };
  const ValueId stem = layer("Conv", c.input({-2, 3, 12, 12}), {{2, 3}, 96, {1, 1}});
  const ValueId half = c.op("Slice", {stem, c.ints({32}), c.ints({96}), c.ints({1})});
  const ValueId first =
      join({layer("Conv", half, {{2, 64}, 64, {3, 3}, kSame}), layer("Conv", half, {{2, 64}, 16, {1, 1}})});
  const ValueId second = join({first, layer("Conv", first, {{2, 80}, 80, {3, 3}, kSame, {}, {}, 80})});
  const ValueId third = join({second, layer("ConvTranspose", second, {{2, 160}, 16, {3, 3}, kSame}),
                              layer("MaxPool", half, {{}, 0, {3, 3}, kSame}),
                              layer("Conv", half, {{2, 64}, 16, {5, 5}, {2, 2, 2, 2}})});
  c.check_tuned({layer("Conv", third, {{2, 256}, 16, {1, 1}})});
  for (const KernelReport& kernel : c.kernels()) CHECK(kernel.kernel != "vector");
}

TEST_CASE("channels are split, joined and shuffled inside their blocks, with no conversion") {
  for (const Shape& s : {Shape{58, 58}, Shape{12, 20}, Shape{5, 37}, Shape{24, 8}}) {
    for (const int64_t side : {2, 13}) {
      INFO(s[0], " and ", s[1], " channels of ", side, " pixels a side");
      ModelCase c;
      const int64_t all = s[0] + s[1];
      const auto layer = [&](ValueId x, int64_t from, int64_t to) {
        return add_layer(c, "Conv", x, {{2, from}, to, {1, 1}});
      };
      const auto part = [&](ValueId x, int64_t first, int64_t end, int64_t step = 1) {
        return c.op("Slice", {x, c.ints({first}), c.ints({end}), c.ints({1}), c.ints({step})});
      };
      const auto join = [&](std::vector<ValueId> parts) {
        return c.op("Concat", std::move(parts), {{"axis", int64_t{1}}});
      };
      const auto shuffle = [&](ValueId x) {
        const ValueId groups = c.op("Reshape", {x, c.ints({0, 2, all / 2, side, side})});
        return c.op("Reshape", {c.op("Transpose", {groups}, {{"perm", Shape{0, 2, 1, 3, 4}}}),
                                c.ints({0, all, side, side})});
      };
      const ValueId input = c.input({side > 2 ? 2 : -2, 3, side, side});
      if (side > 2) c.poison(input);
      const ValueId stem = layer(input, 3, all);
      ValueId x = stem;
      for (int unit = 0; unit < 3; ++unit)
        x = shuffle(join({part(x, 0, s[0]), layer(part(x, s[0], all), s[1], s[1])}));
      const ValueId sum = c.op("Silu", {c.op("Add", {x, stem})});
      const ValueId picked = c.op("Gather", {sum, c.ints({7, -1, 0, 7, 18})}, {{"axis", int64_t{1}}});
      const ValueId mixed = join({picked, part(sum, 16, 32), part(stem, 20, 1, -3)});
      c.check_tuned({layer(mixed, 28, 16)});
      CHECK(count_kernels(c, "convert") + count_kernels(c, "vector") + count_kernels(c, "gather") == 0);
    }
  }
}

TEST_CASE("joins that repeat an earlier one's parts write no part twice") {
  for (const int64_t growth : {16, 12}) {
    ModelCase c;
    std::vector<ValueId> parts{add_layer(c, "Conv", c.input({-2, 3, 5, 6}), {{2, 3}, growth, {1, 1}})};
    for (int64_t count = 1; count <= 5; ++count) {
      const ValueId all = c.op("Concat", parts, {{"axis", int64_t{1}}});
      parts.push_back(add_layer(c, "Conv", all, {{2, count * growth}, growth, {3, 3}, kSame}));
    }
    c.check_tuned({parts.back()});
    for (const KernelReport& kernel : c.kernels()) CHECK(std::ranges::count(kernel.ops, "Copy") <= 1);
  }
}

TEST_CASE("a part of a join that has other readers is stored once, in the join") {
  ModelCase c;
  const ValueId stem = add_layer(c, "Conv", c.input({-2, 3, 5, 6}), {{2, 3}, 32, {1, 1}});
  const auto half = [&](int64_t first) {
    return c.op("Slice", {stem, c.ints({first}), c.ints({first + 16}), c.ints({1})});
  };
  const ValueId second = c.op("Silu", {add_layer(c, "Conv", half(16), {{2, 16}, 16, {3, 3}, kSame})});
  const ValueId third = c.op("Add", {add_layer(c, "Conv", second, {{2, 16}, 16, {1, 1}}), second});
  const ValueId last = add_layer(c, "Conv", third, {{2, 16}, 7, {3, 3}, kSame});
  const ValueId all = c.op("Concat", {half(0), half(16), second, third, last}, {{"axis", int64_t{1}}});
  c.check_tuned({add_layer(c, "Conv", all, {{2, 71}, 16, {1, 1}})});
  std::vector<KernelReport> kernels = c.kernels();
  kernels.pop_back();  // It writes the output.
  for (const KernelReport& kernel : kernels) CHECK(std::ranges::count(kernel.ops, "Copy") == 0);
}

TEST_CASE("a product over the channels of each pixel meets blocked images in its epilogue") {
  for (const char* activation : {"Identity", "Silu"}) {
    ModelCase c;
    const Layer depthwise{{2, 48, 5, 7}, 48, {3, 3}, kSame, {}, {}, 48};
    ValueId x = add_layer(c, "Conv", c.input({2, 3, 5, 7}), {{2, 3}, 48, {1, 1}});
    for (int unit = 0; unit < 2; ++unit) {
      const ValueId tokens = c.transpose(add_layer(c, "Conv", x, depthwise), {0, 2, 3, 1});
      const ValueId mixed =
          c.op("Add", {c.op("MatMul", {tokens, c.scaled_weights({48, 48}, 48)}), c.weights({48})});
      x = c.op("Add", {c.transpose(c.op(activation, {mixed}), {0, 3, 1, 2}), x});
    }
    c.check_tuned({add_layer(c, "Conv", x, depthwise)});
    CHECK(count_kernels(c, "vector") == 0);
  }
}

TEST_CASE("transposed convolution") {
  check_layers("ConvTranspose", {{{2, 24, 9, 30}, 3, {2, 2}, {}, {2, 2}},
                                 {{-2, 17, -5, -7}, 1, {2, 3}, {}, {2, 3}},
                                 {{1, 24, 9, 30}, 5, {2, 2}, {}, {2, 2}},
                                 {{1, 19, 20, 13}, 35, {4, 4}, kSame, {2, 2}},
                                 {{1, 3, 2, 3, 12}, 17, {2, 3, 3}, {0, 1, 2, 1, 0, 0}, {1, 2, 3}, {2, 1, 2}},
                                 {{1, 32, 500}, 8, {3}, {1, 1}}});
  check_layers("ConvTranspose", {{{2, 17, 5, 6}, 19, {2, 2}, {}, {2, 2}},
                                 {{1, 32, 9, 7}, 33, {4, 4}, kSame, {2, 2}},
                                 {{1, 3, 6, 5}, 3, {3, 3}, kSame},
                                 {{1, 20, 4, 5}, 16, {2, 1}, {}, {3, 2}},
                                 {{1, 18, 1, 1}, 5, {4, 4}},
                                 {{1, 16, 5, 4}, 17, {3, 2}, {3, 0, 1, 2}, {2, 3}, {2, 2}},
                                 {{2, 21, 50}, 18, {16}, {4, 4}, {8}},
                                 {{1, 9, 3, 4, 5}, 17, {2, 3, 2}, {0, 1, 0, 0, 1, 1}, {2, 2, 1}}});
  check_layers("ConvTranspose", {{{1, 17, 5, 6}, 20, {3, 3}, kSame, {2, 2}}},
               {{"output_padding", Shape{1, 1}}});
  check_layers("ConvTranspose", {{{1, 17, 5, 6}, 20, {2, 2}, {}, {3, 3}}}, {{"output_padding", Shape{2, 1}}});
}

TEST_CASE("pools, with and without ceil mode") {
  const std::vector<Layer> layers{{{2, 19, 12, 13}, 0, {3, 3}, kSame, {2, 2}},
                                  {{1, 16, 7, 9}, 0, {2, 2}, {}, {2, 2}},
                                  {{1, 3, 41, 38}, 0, {3, 3}, kSame},
                                  {{1, 17, 5, 5}, 0, {2, 2}, kSame, {3, 3}},
                                  {{1, 33, 10, 11}, 0, {3, 2}, {2, 0, 1, 1}, {3, 2}, {2, 1}},
                                  {{1, 20, 7, 7}, 0, {7, 7}},
                                  {{2, 18, 51}, 0, {4}, {1, 2}, {3}},
                                  {{1, 17, 5, 6, 7}, 0, {2, 3, 2}, {0, 1, 1, 0, 1, 0}, {2, 2, 2}}};
  for (const int64_t ceil_mode : {0, 1}) {
    CAPTURE(ceil_mode);
    check_layers("MaxPool", layers, {{"ceil_mode", ceil_mode}});
    for (const int64_t count_pad : {0, 1})
      check_layers("AveragePool", layers, {{"ceil_mode", ceil_mode}, {"count_include_pad", count_pad}});
  }
}

TEST_CASE("pools of very few channels, or of an open number of them") {
  for (const char* op : {"MaxPool", "AveragePool"}) {
    check_kernel("plain_pool", op,
                 {{{2, -19, 12, 13}, 0, {3, 3}, kSame, {2, 2}},
                  {{1, 1, 70, 133}, 0, {4, 4}, {}, {4, 4}},
                  {{1, 2, 41, 139}, 0, {3, 3}, kSame, {2, 2}},
                  {{1, 2, 9, 71}, 0, {2, 5}},
                  {{1, 2, 9, 11}, 0, {3, 3}, kSame},
                  {{1, -5, 10, 11}, 0, {3, 2}, {2, 0, 1, 1}, {3, 2}, {2, 1}},
                  {{2, -4, 51}, 0, {4}, {1, 2}, {3}},
                  {{1, 2, 5, 6, 7}, 0, {2, 3, 2}, {0, 1, 1, 0, 1, 0}, {2, 2, 2}}});
  }
}

TEST_CASE("convolution takes weights that are inputs") {
  for (const int64_t groups : {1, 2, 18}) {
    ModelCase c;
    c.check_tuned({c.op("Conv", {c.input({1, 18, 9, 8}), c.input({18, 18 / groups, 3, 3}), c.input({18})},
                        {{"group", groups}})});
  }
}

TEST_CASE("a residual and an activation follow any layer") {
  for (const int64_t groups : {1, 5, 35}) {
    for (const std::string activation : {"Max", "Silu"}) {
      INFO(groups, " groups, ", activation);
      ModelCase c;
      const Shape image{2, 35, 13, 14};
      const ValueId x = add_layer(c, "Conv", c.input(image), {image, 35, {1, 1}});
      const ValueId sum =
          c.op("Add", {add_layer(c, "Conv", x, {image, 35, {3, 3}, kSame, {}, {}, groups}), x});
      const ValueId y = activation == "Max" ? c.op("Max", {sum, c.number(0)}) : c.op("Silu", {sum});
      c.check_tuned({add_layer(c, "Conv", y, {image, 7, {1, 1}})});
    }
  }
}

TEST_CASE("a leaky ReLU follows any layer, with one slope or one for each channel") {
  for (const int64_t groups : {1, 35}) {
    for (const Shape& slopes : {Shape{}, Shape{35, 1, 1}, Shape{2, 35, 1, 1}, Shape{35, 1, 14}}) {
      INFO(groups, " groups, slopes ", shape_text(slopes));
      ModelCase c;
      const Shape image{2, 35, 13, 14};
      const auto leaky = [&](ValueId x) {
        return c.op("Where", {c.op("Less", {x, c.number(0)}), c.op("Mul", {x, c.weights(slopes)}), x});
      };
      const ValueId input = c.input(image);
      c.poison(input);
      const ValueId x = leaky(add_layer(c, "Conv", input, {image, 35, {1, 1}}));
      const ValueId y =
          leaky(c.op("Add", {add_layer(c, "Conv", x, {image, 35, {3, 3}, kSame, {}, {}, groups}), x}));
      c.check_tuned({add_layer(c, "Conv", y, {image, 7, {1, 1}})});
    }
  }
}

TEST_CASE("what an op makes of a block's padding never reaches a result") {
  const Shape image{1, 19, 12, 13};
  for (const std::string op : {"Conv", "ConvTranspose", "MaxPool"}) {
    CAPTURE(op);
    ModelCase c;
    const ValueId size = c.op("Abs", {add_layer(c, "Conv", c.input(image), {image, 19, {1, 1}})});
    // It is 1, but 0 / 0 in the padding.
    const ValueId spoilt = c.op("Div", {size, c.op("Max", {size, c.op("Neg", {size})})});
    const ValueId x = c.op("Mul", {spoilt, size});
    c.check_tuned({add_layer(c, op, x, {image, 21, {3, 3}, kSame}), c.op("ReduceSum", {x, c.ints({1})})});
  }
}

}  // namespace
}  // namespace npurt
