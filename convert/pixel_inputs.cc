#include "convert/pixel_inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "formats/element.h"
#include "graph/builder.h"
#include "graph/half_precision.h"
#include "graph/infer.h"
#include "graph/op_def.h"
#include "runtime/session.h"

namespace npurt {
namespace {

bool infers_with_channels(Graph graph, size_t input, const Arrangement& way, int64_t channels) {
  (*graph.inputs[input].dims)[way.axes.find('C')] = {channels};
  try {
    ShapeEnv env(ShapeEnv::Mode::kProve);
    infer_graph(graph, env);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Arrangement arrangement_of(const Graph& graph, size_t input) {
  constexpr int64_t kNoImageHasSoMany = 960;  // And it suits the strides of a model's height or width.
  Port one = graph.inputs[input];
  if (!one.dims) fail(kInvalid, "its rank is open; give its sizes with --shape");
  if (one.dims->size() == 4) one.dims->front() = {1};
  const std::vector<Arrangement> ways = arrangements(one, /*is_grey=*/false);
  if (ways.empty()) fail(kInvalid, "it is not an image with 1, 3 or 4 channels");
  for (const Arrangement& way : ways) {
    if (way.axes.find('C') == way.axes.npos || way.declared(one, 'C').size > 0) return way;
    // The axis is open, so the layers must tell.
    if (infers_with_channels(graph, input, way, way.channels) &&
        !infers_with_channels(graph, input, way, kNoImageHasSoMany))
      return way;
  }
  fail(kInvalid, "nothing tells which axis has its channels; give its sizes with --shape");
}

struct InputScale {
  bool operator==(const InputScale&) const = default;

  double scale;
  double zero_point;
};

// What the bytes of a quantized model's input stand for, if all that dequantize them agree.
std::optional<InputScale> scale_of_input(const Graph& graph, ValueId input) {
  const auto number = [&](ValueId id) {
    if (id == kNoValue) return 0.0;
    const std::shared_ptr<const StoredTensor>& stored = graph.values[id].constant;
    return stored && element_count(stored->desc.base_sizes) == 1 ? to_doubles(to_plain(*stored))[0] : NAN;
  };
  std::vector<bool> holds_input(graph.values.size());
  holds_input[input] = true;
  std::vector<InputScale> found;
  for (const Node& node : graph.nodes) {
    if (node.input(0) == kNoValue || !holds_input[node.inputs[0]]) continue;
    if (moves_elements(node)) holds_input[node.outputs[0]] = true;
    if (node.op->name == "Dequantize") found.push_back({number(node.input(1)), number(node.input(2))});
  }
  if (found.empty() || std::ranges::count(found, found[0]) != std::ssize(found)) return std::nullopt;
  return found[0];
}

ValueId swap_red_and_blue(GraphBuilder& builder, ValueId pixels, int channels) {
  if (channels == 4)
    return builder.add("Gather", {pixels, builder.integers({2, 1, 0, 3})}, {{"axis", int64_t{3}}});
  // A view, which costs nothing.
  return builder.add("Slice", {pixels, builder.integers({-1}), builder.integers({-channels - 1}),
                               builder.integers({3}), builder.integers({-1})});
}

ValueId arranged(GraphBuilder& builder, ValueId pixels, std::string_view axes) {
  if (axes.ends_with("CHW")) pixels = builder.add("Transpose", {pixels}, {{"perm", Shape{0, 3, 1, 2}}});
  Shape absent;
  if (!axes.starts_with('N')) absent.push_back(0);
  if (axes.find('C') == axes.npos) absent.push_back(3);
  return absent.empty() ? pixels : builder.add("Squeeze", {pixels, builder.integers(absent)});
}

// They stay ops of their own, since a mean that is folded into a bias would be wrong where a layer pads.
ValueId normalized(GraphBuilder& builder, ValueId pixels, const Arrangement& way, const PixelLevels& levels,
                   DType dtype) {
  std::vector<double> scales;
  std::vector<double> shifts;
  for (int channel = 0; channel < way.channels; ++channel) {
    shifts.push_back(levels.real(0, channel));
    scales.push_back((levels.real(1, channel) - shifts.back()) / UINT8_MAX);
    if (!std::isnormal(static_cast<float>(scales.back())) ||
        !std::isfinite(static_cast<float>(std::abs(shifts.back()) + UINT8_MAX * scales.back())))
      fail(kInvalid, "--mean, --std and --pixel-max give numbers beyond float32");
  }
  ValueId x = builder.add("Cast", {pixels}, {{"to", static_cast<int64_t>(dtype)}});
  const auto apply = [&](std::string_view op, const std::vector<double>& numbers, double neutral) {
    const bool is_uniform = std::ranges::count(numbers, numbers[0]) == way.channels;
    if (is_uniform && numbers[0] == neutral) return;
    const Shape sizes = way.axes.ends_with('C') ? Shape{way.channels} : Shape{way.channels, 1, 1};
    x = builder.add(op, {x, is_uniform ? builder.scalar(dtype, numbers[0])
                                       : builder.constant(from_doubles(dtype, sizes, numbers))});
  };
  apply("Mul", scales, 1);
  apply("Add", shifts, 0);
  return x;
}

// Most quantized models were made for the pixels' own 256 levels, moved into the range of their dtype.
bool keeps_levels(const PixelLevels& levels, int channels, const InputScale& bytes, DType dtype) {
  constexpr double kMostSteps = 0.501;  // Levels from -1 to 1 lie halfway between two bytes.
  const double black = dtype == DType::kI8 ? INT8_MIN : 0;
  for (int channel = 0; channel < channels; ++channel) {
    for (const double level : {0, 1}) {
      const double exact = levels.real(level, channel) / bytes.scale + bytes.zero_point;
      if (!(std::abs(exact - (black + level * UINT8_MAX)) <= kMostSteps)) return false;
    }
  }
  return true;
}

// Levels in the wrong units would all become the same few bytes.
void check_units(const PixelLevels& levels, int channels, const InputScale& bytes, DType dtype) {
  constexpr double kMostRatio = 32;  // Wrong units are off by 50 to 255.
  const double lowest = ((dtype == DType::kI8 ? INT8_MIN : 0) - bytes.zero_point) * bytes.scale;
  const double range = UINT8_MAX * bytes.scale;
  for (int channel = 0; channel < channels; ++channel) {
    const double black = levels.real(0, channel);
    const double white = levels.real(1, channel);
    if (white - black < range / kMostRatio || white - black > range * kMostRatio) {
      fail(kInvalid,
           "its bytes stand for {:.3g} to {:.3g}, but the pixels would run from {:.3g} to {:.3g}; give the "
           "--pixel-max, --mean and --std that the model was made for",
           lowest, lowest + range, black, white);
    }
  }
}

ValueId quantized_pixels(GraphBuilder& builder, ValueId pixels, const Arrangement& way,
                         const PixelLevels& levels, const InputScale& bytes, DType dtype) {
  const Attributes to{{"to", static_cast<int64_t>(dtype)}};
  if (keeps_levels(levels, way.channels, bytes, dtype)) {
    if (dtype == DType::kU8) return pixels;
    return builder.add("Cast", {builder.add("BitwiseXor", {pixels, builder.scalar(DType::kU8, 128)})}, to);
  }
  return builder.add("Quantize",
                     {normalized(builder, pixels, way, levels, DType::kF32),
                      builder.scalar(DType::kF32, bytes.scale), builder.scalar(dtype, bytes.zero_point)},
                     to);
}

Graph make_prefix(const Graph& graph, size_t input, const PixelLevels& levels) {
  const Port& port = graph.inputs[input];
  if (!is_float(port.dtype) && port.dtype != DType::kU8 && port.dtype != DType::kI8)
    fail(kInvalid, "it is not an image of floats or bytes");
  const Arrangement way = arrangement_of(graph, input);
  check_levels_fit(levels, way.channels);

  Graph prefix;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(prefix, env);
  builder.set_origin(port.name);
  const DeclaredDim batch = way.axes.starts_with('N') ? way.declared(port, 'N') : DeclaredDim{1};
  ValueId x = builder.input(
      port.name, DType::kU8,
      std::vector{batch, way.declared(port, 'H'), way.declared(port, 'W'), DeclaredDim{way.channels}});
  if (levels.bgr && way.channels > 1) x = swap_red_and_blue(builder, x, way.channels);
  x = arranged(builder, x, way.axes);
  if (is_half(port.dtype)) {
    x = builder.add("Cast", {normalized(builder, x, way, levels, DType::kF32)}, nominal_cast(port.dtype));
  } else if (port.dtype == DType::kF32 || port.dtype == DType::kF64) {
    x = normalized(builder, x, way, levels, port.dtype);
  } else if (port.dtype != DType::kU8 || levels.normalizes()) {
    const std::optional<InputScale> bytes = scale_of_input(graph, port.value);
    if (!bytes) {
      fail(kInvalid,
           "no scale tells what its bytes stand for; {}give a source model whose input is dequantised with "
           "one "
           "scale, or the float model",
           port.dtype == DType::kU8 ? "leave --mean, --std and --pixel-max out, or " : "");
    }
    check_units(levels, way.channels, *bytes, port.dtype);
    x = quantized_pixels(builder, x, way, levels, *bytes, port.dtype);
  }
  builder.output("normalized", x);
  return prefix;
}

}  // namespace

PixelInput plan_pixel_input(const Graph& graph, const std::string& name, const PixelLevels& levels) {
  const auto port = std::ranges::find(graph.inputs, name, &Port::name);
  if (port == graph.inputs.end()) {
    std::vector<std::string_view> names;
    for (const Port& input : graph.inputs) names.push_back(input.name);
    fail(kInvalid, "--image-input names '{}', but the model's inputs are '{}'", name,
         fmt::join(names, "', '"));
  }
  const size_t index = port - graph.inputs.begin();
  try {
    return {index, make_prefix(graph, index, levels)};
  } catch (const Error& error) {
    fail(error.code(), "input '{}' ({}) cannot take pixels: {}", name, port_type_text(*port), error.what());
  }
}

Tensor run_prefix(const PixelInput& input, const Tensor& pixels) {
  Session session(std::make_shared<const Model>(input.prefix, ModelOptions{}), 1);
  session.run(std::vector{pixels});
  const Tensor& result = session.output(0);
  return Tensor::copy_of(result.dtype, result.shape, result.bytes());
}

void add_pixel_input(Graph& graph, const PixelInput& input) {
  Graph prefix = input.prefix;
  const auto first = static_cast<ValueId>(graph.values.size());
  const ValueId old = graph.inputs[input.index].value;
  const ValueId result = prefix.outputs[0].value + first;
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, old, result);
  for (Port& output : graph.outputs) {
    if (output.value == old) output.value = result;
  }
  for (Node& node : prefix.nodes) {
    for (ValueId& id : node.inputs) id += first;
    for (ValueId& id : node.outputs) id += first;
  }
  graph.values.insert(graph.values.end(), prefix.values.begin(), prefix.values.end());
  graph.nodes.insert(graph.nodes.begin(), prefix.nodes.begin(), prefix.nodes.end());
  graph.inputs[input.index] = prefix.inputs[0];
  graph.inputs[input.index].value += first;
  remove_dead_code(graph);
}

}  // namespace npurt
