// Folds a Mul, Div, Add or Sub by one constant for each channel into the convolution before it. A batch norm
// is a Mul and then an Add. A Quantize's division folds likewise.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "fusion/rewrites/rules.h"
#include "graph/ops/quantized/linear_quantization.h"

namespace npurt::rewrites {
namespace {

using Numbers = std::vector<double>;

// A finite number for each channel of `image`, from a constant that has one for each or one for all.
std::optional<Numbers> for_each_channel(const Rewriter& r, ValueId id, ValueId image) {
  if (r.rank(image) < 3 || !r.dims(image)[1].is_constant() || r.dims(image)[1] == 0) return std::nullopt;
  std::optional<Numbers> numbers = finite_elements(r, id);
  if (numbers) numbers->resize(r.dims(image)[1].constant(), Numbers::value_type{numbers->front()});
  return numbers;
}

// The same, where `id` broadcasts along all the image's other axes.
std::optional<Numbers> per_channel(const Rewriter& r, ValueId id, ValueId image) {
  if (!r.value(id).constant || r.rank(image) < std::max(r.rank(id), 3)) return std::nullopt;
  const int channel_axis = 1 - (r.rank(image) - r.rank(id));
  const Dim count = product(r.dims(id));
  const bool along_channels =
      channel_axis >= 0 && r.dims(id)[channel_axis] == count && count == r.dims(image)[1];
  return along_channels || count == 1 ? for_each_channel(r, id, image) : std::nullopt;
}

// Conv's weights are [out, in / groups, ...], and ConvTranspose's [in, out / groups, ...].
void scale_filters(const Node& conv, const Shape& shape, const Numbers& factors, Numbers& weights) {
  const int64_t taps = element_count(std::span(shape).subspan(2));
  const int64_t groups = conv.attributes.integer("group");
  auto weight = weights.begin();
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (int64_t column = 0; column < shape[1]; ++column) {
      const double factor = factors[is(conv, "Conv") ? row : row / (shape[0] / groups) * shape[1] + column];
      for (int64_t tap = 0; tap < taps; ++tap) *weight++ *= factor;
    }
  }
}

bool fit_in_float(const Numbers& numbers) {
  return std::all_of(numbers.begin(), numbers.end(),
                     [](double x) { return std::abs(x) <= std::numeric_limits<float>::max(); });
}

void set_constant(Rewriter& r, const Node& conv, size_t operand, Shape shape, const Numbers& numbers) {
  const std::string name =
      conv.input(operand) == kNoValue ? conv.name + ".bias" : r.value(conv.inputs[operand]).name;
  r.set_operand(conv, operand,
                r.constant(from_doubles(r.dtype(conv.outputs[0]), std::move(shape), numbers), name));
}

bool scale(Rewriter& r, const Node& conv, const Numbers& factors, Numbers bias) {
  const ValueId w = conv.inputs[1];
  // Weights that are shared would be stored twice.
  std::optional<Numbers> weights = r.readers(w) == 1 ? finite_elements(r, w) : std::nullopt;
  if (!weights) return false;
  const Shape shape = *constant_shape(r.dims(w));
  scale_filters(conv, shape, factors, *weights);
  for (size_t channel = 0; channel < bias.size(); ++channel) bias[channel] *= factors[channel];
  if (!fit_in_float(*weights) || !fit_in_float(bias)) return false;

  set_constant(r, conv, 1, shape, *weights);
  if (conv.input(2) != kNoValue) set_constant(r, conv, 2, {std::ssize(bias)}, bias);
  return true;
}

bool shift(Rewriter& r, const Node& conv, const Numbers& terms, Numbers bias) {
  for (size_t channel = 0; channel < bias.size(); ++channel) bias[channel] += terms[channel];
  if (!fit_in_float(bias)) return false;
  set_constant(r, conv, 2, {std::ssize(bias)}, bias);
  return true;
}

// Half weights would have to be rounded again.
const Node* convolution_of(const Rewriter& r, ValueId image) {
  if (r.dtype(image) != DType::kF32 && r.dtype(image) != DType::kF64) return nullptr;
  const Node* conv = inner(r, image, "Conv");
  return conv != nullptr ? conv : inner(r, image, "ConvTranspose");
}

bool fold_into(Rewriter& r, const Node& conv, Numbers numbers, bool scales, bool inverts) {
  if (inverts) {
    for (double& number : numbers) number = scales ? 1 / number : -number;
  }
  const std::optional<Numbers> bias =
      conv.input(2) == kNoValue ? Numbers(numbers.size()) : finite_elements(r, conv.inputs[2]);
  return bias && (scales ? scale : shift)(r, conv, numbers, *bias);
}

}  // namespace

bool fold_batch_norm(Rewriter& r, const Node& node) {
  const bool scales = is(node, "Mul") || is(node, "Div");
  const bool inverts = is(node, "Div") || is(node, "Sub");
  if (!(scales || inverts || is(node, "Add"))) return false;
  const auto [image, operand] = either_order(node)[!inverts && r.value(node.inputs[0]).constant ? 1 : 0];
  const Node* conv = convolution_of(r, image);
  const std::optional<Numbers> numbers = conv != nullptr ? per_channel(r, operand, image) : std::nullopt;
  if (!numbers || !fold_into(r, *conv, *numbers, scales, inverts)) return false;
  r.set_name(image, r.value(node.outputs[0]).name);
  return r.replace(node, {image});
}

bool fold_quantization_scale(Rewriter& r, const Node& node) {
  if (!is(node, "Quantize") || node.attributes.integer("precision") != 0 ||
      !(node.parameters.equals(Granularity{}) || node.parameters.equals(Granularity{.axis = 1})))
    return false;
  const ValueId image = node.inputs[0];
  const Node* conv = convolution_of(r, image);
  const std::optional<Numbers> scales =
      conv != nullptr ? for_each_channel(r, node.inputs[1], image) : std::nullopt;
  if (!scales || constant_scale(r, node) == 1 || !fold_into(r, *conv, *scales, true, true)) return false;
  r.set_name(image, {});
  return r.replace(node, r.add_like(node, {image, r.scalar(DType::kF32, 1), node.input(2)}));
}

}  // namespace npurt::rewrites
