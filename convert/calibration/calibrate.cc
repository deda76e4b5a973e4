#include "convert/calibration/calibrate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cpu/pack_weights.h"
#include "convert/calibration/filter_codes.h"
#include "convert/calibration/non_finite_inputs.h"
#include "convert/weights/kept_layers.h"
#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

using namespace rewrites;

// Below these, int8 measured little or no quicker than float. A first layer also loses the most accuracy.
constexpr int64_t kLeastChannels = 8;
constexpr int64_t kLeastDepth = 16;
// The noise that rounding may add to a layer's output, over that output's own deviation.
constexpr double kMostNoise = 0.1;
// A depthwise layer, or one with shorter sums than these, gains less time from int8, so it may cost less
// accuracy.
constexpr int64_t kShortDepth = 32;
constexpr double kMostNoiseOfShortSums = 0.025;

bool is_finite(const Tensor& tensor) {
  return std::all_of(tensor.as<float>(), tensor.as<float>() + tensor.count(),
                     [](float x) { return std::isfinite(x); });
}

bool has_float_weights(const Graph& graph, const Node& node) {
  return is(node, "Conv") && graph.values[node.inputs[1]].constant &&
         graph.dtype(node.inputs[1]) == DType::kF32;
}

// The depthwise kernel widens its weights, so it gains nothing from 7 bits.
bool takes_all_bits(const Graph& graph, const Node& conv, bool full_range) {
  return full_range || integer::is_depthwise(graph.values[conv.inputs[1]].constant->desc.base_sizes,
                                             conv.attributes.integer("group"));
}

// Why a convolution stays in float whatever the samples are; empty if it need not.
std::string obstacle_to(const Graph& graph, const Node& conv) {
  const StoredTensor& weights = *graph.values[conv.inputs[1]].constant;
  const Shape& sizes = weights.desc.base_sizes;
  const int64_t groups = conv.attributes.integer("group");
  const int64_t depth = element_count(std::span(sizes).subspan(1));
  if (!integer::has_tuned_groups(sizes, groups)) return "its groups do not fill the integer kernel's blocks";
  if (sizes[1] * groups < kLeastChannels) return "its input has too few channels to gain from int8";
  if ((depth < kLeastDepth && !integer::is_depthwise(sizes, groups)) || sizes[0] == 0 || depth == 0)
    return "its sums are too short to gain from int8";
  if (depth > integer::kMaxSafeDepth) return "its sums could overflow 32 bits";
  if (conv.input(2) != kNoValue && !graph.values[conv.inputs[2]].constant)
    return "its bias is not a constant";
  return is_finite(to_plain(weights)) ? "" : "its weights are not finite";
}

// All of an image's channels share one step, and so do all of a filter's weights. That drowns the small ones
// where channels are in different units. The estimate takes the channels to be independent.
bool is_too_noisy(const Tensor& weights, const ActivationRange& input, bool full_range) {
  const int64_t filters = weights.shape[0];
  const int64_t depth = weights.count() / filters;
  const int64_t taps = depth / weights.shape[1];
  const int64_t group_filters = filters / (std::ssize(input.channel_means) / weights.shape[1]);
  // A number below the step is off by no more than itself.
  const auto rounding_noise = [](double square, double step) { return std::min(square, step * step / 12); };
  double signal = 0;
  double noise = 0;
  for (int64_t filter = 0; filter < filters; ++filter) {
    const std::span row(weights.as<float>() + filter * depth, depth);
    const auto [lowest, highest] = std::ranges::minmax(row);
    const double step = std::max(-lowest, highest) / (full_range ? 127.0 : 63.0);
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t channel = filter / group_filters * weights.shape[1] + k / taps;
      const double square = double{row[k]} * row[k];
      const double variance = input.channel_squares[channel] - std::pow(input.channel_means[channel], 2);
      signal += variance * square;
      noise += variance * rounding_noise(square, step) +
               square * rounding_noise(input.channel_squares[channel], input.grid->scale);
    }
  }
  const double most = weights.shape[1] == 1 || depth < kShortDepth ? kMostNoiseOfShortSums : kMostNoise;
  return noise > most * most * signal;
}

class Calibrator {
 public:
  Calibrator(const Graph& graph, const Samples& samples, const States& states, const WeightOptions& options)
      : full_range_(options.full_range) {
    const auto fed_back = find_fed_back_weights(graph, states);
    std::set<ValueId> images;
    for (const Node& node : graph.nodes) {
      if (!has_float_weights(graph, node)) continue;
      const std::string& name = layer_name(node, graph.values[node.inputs[1]].name);
      layers.push_back(
          {name, "Conv", "", is_kept(options.keep_float, name) ? kKeptFloat : obstacle_to(graph, node)});
      const auto cycle = fed_back.find(graph.values[node.inputs[1]].constant);
      if (layers.back().reason.empty() && cycle != fed_back.end()) layers.back().reason = cycle->second;
      if (layers.back().reason.empty()) images.insert(node.inputs[0]);
    }
    statistics_ = observe_activations(graph, std::vector(images.begin(), images.end()), samples);

    auto layer = layers.begin();
    for (const Node& node : graph.nodes) {
      if (!has_float_weights(graph, node)) continue;
      const bool all_bits = takes_all_bits(graph, node, full_range_);
      if (layer->reason.empty()) layer->reason = statistics_.at(node.inputs[0]).obstacle;
      if (layer->reason.empty() && is_too_noisy(to_plain(*graph.values[node.inputs[1]].constant),
                                                statistics_.at(node.inputs[0]), all_bits))
        layer->reason = "its input's channels differ too much in size to share a scale";
      if (layer->reason.empty()) {
        layer->stored = all_bits ? "int8 per channel, static" : "int8 per channel, 7 bits, static";
        convs_.emplace(node.outputs[0], node.inputs[0]);
      }
      ++layer;
    }
    choose_readers_of_bytes(graph);
  }

  // A node's operands may have been replaced by now, but its result has not.
  bool rewrite(Rewriter& r, const Node& node) {
    const ValueId result = node.outputs[0];
    if (const auto conv = convs_.find(result); conv != convs_.end())
      return r.replace(node, {integer_conv(r, node, statistics_.at(conv->second))});
    std::vector<ValueId> inputs = node.inputs;
    for (auto [reader, end] = readers_of_bytes_.equal_range(result); reader != end; ++reader) {
      const auto& [index, grid] = reader->second;
      inputs[index] = dequantize(r, quantize(r, inputs[index], grid), grid);
    }
    return inputs != node.inputs && r.replace(node, r.add_like(node, std::move(inputs)));
  }

  std::set<ValueId> int8_results() const {
    std::set<ValueId> results;
    for (const auto& [result, input] : convs_) results.insert(result);
    return results;
  }

  std::vector<LayerReport> layers;

 private:
  // Where only residual additions and max pools read an image besides int8 convolutions, they read the same
  // bytes, so that it is never stored in float. The pool's result is then on that grid already.
  void choose_readers_of_bytes(const Graph& graph) {
    const Uses uses(graph);
    for (const Node& node : graph.nodes) {
      if (!is(node, "Add") && !is(node, "MaxPool")) continue;
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const auto image = statistics_.find(node.inputs[index]);
        if (image == statistics_.end() || !image->second.grid || !needs_no_floats(graph, uses, image->first))
          continue;
        readers_of_bytes_.emplace(node.outputs[0], std::pair(index, *image->second.grid));
        const auto pooled = is(node, "MaxPool") ? statistics_.find(node.outputs[0]) : statistics_.end();
        if (pooled != statistics_.end() && pooled->second.grid) pooled->second.grid = image->second.grid;
      }
    }
  }

  bool needs_no_floats(const Graph& graph, const Uses& uses, ValueId image) const {
    return !uses.is_output[image] && std::ranges::all_of(uses.consumers[image], [&](int index) {
      const Node& reader = graph.nodes[index];
      return convs_.contains(reader.outputs[0]) || is(reader, "Add") || is(reader, "MaxPool") ||
             is(reader, "Shape");
    });
  }

  ValueId integer_conv(Rewriter& r, const Node& conv, const ActivationRange& input) {
    const Value weights = r.value(conv.inputs[1]);
    const Grid& grid = *input.grid;
    FilterCodes codes = encode_filters(to_plain(*weights.constant), input.channel_means,
                                       takes_all_bits(r.graph(), conv, full_range_), pool_);
    for (double& scale : codes.scales) scale *= grid.scale;
    std::vector<double> bias = codes.losses;
    if (conv.input(2) != kNoValue)
      std::ranges::transform(bias, to_doubles(to_plain(*r.value(conv.inputs[2]).constant)), bias.begin(),
                             std::plus());
    // In whole steps of the sums the bias starts them, which is free. It is then off by less than one
    // weight's rounding.
    std::vector<double> steps(bias.size());
    std::ranges::transform(bias, codes.scales, steps.begin(),
                           [](double real, double scale) { return std::round(real / scale); });
    const double most = integer::largest_safe_bias(codes.values.count() / std::ssize(bias));
    const bool fits = std::ranges::all_of(steps, [&](double step) { return std::abs(step) < most; });
    const auto list = [&](const std::vector<double>& numbers, std::string_view role,
                          DType dtype = DType::kF32) {
      return r.constant(from_doubles(dtype, {std::ssize(numbers)}, numbers),
                        fmt::format("{}.{}", weights.name, role));
    };
    const quantized::IntegerOperands operands{
        .a = quantize(r, conv.inputs[0], grid),
        .b = r.constant(codes.values, weights.name),
        .scale = list(codes.scales, "scale"),
        .a_zero_point = r.scalar(grid.dtype, grid.zero_point),
        .bias = fits ? list(steps, "bias", DType::kI32) : list(bias, "bias")};
    return r.add("QuantConv", operands.inputs(), conv.attributes);
  }

  bool full_range_;
  ThreadPool pool_{0};
  std::map<ValueId, ActivationRange> statistics_;
  // These two go by a node's result: an int8 convolution's input, and the operands that become bytes.
  std::map<ValueId, ValueId> convs_;
  std::multimap<ValueId, std::pair<size_t, Grid>> readers_of_bytes_;
};

}  // namespace

std::vector<LayerReport> calibrate_convolutions(Graph& graph, const Samples& samples, const States& states,
                                                const WeightOptions& options,
                                                const std::set<std::string>& finite_inputs) {
  Rewriter(graph, {}).sweep([](Rewriter&, const Node&) { return false; });
  Calibrator calibrator(graph, samples, states, options);
  propagate_non_finite_inputs(graph, calibrator.int8_results(), finite_inputs);
  Rewriter(graph, {}).sweep([&](Rewriter& r, const Node& node) { return calibrator.rewrite(r, node); });
  keep_quantized(graph, FoldingBudget(graph));
  pack_weights(graph);
  return std::move(calibrator.layers);
}

void add_unreported(std::vector<LayerReport>& calibrated, const std::vector<LayerReport>& others) {
  std::set<std::string> names;
  for (const LayerReport& layer : calibrated) names.insert(layer.name);
  for (LayerReport layer : others) {
    if (layer.op == "Conv" && names.contains(layer.name)) continue;
    if (layer.op == "Conv") layer.reason = "only float32 convolutions outside If and Loop are calibrated";
    calibrated.push_back(std::move(layer));
  }
}

}  // namespace npurt
