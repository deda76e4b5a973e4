// Folds a Mul, Div, Add or Sub by one constant for each channel into the convolution before it. A batch norm
// is a Mul and then an Add.
#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/rules.h"

namespace npurt::rewrites {
namespace {

using Numbers = std::vector<double>;

// A finite number for each channel of `image`, where `id` broadcasts along all its other axes.
std::optional<Numbers> per_channel(const Rewriter& r, ValueId id, ValueId image) {
  if (!r.value(id).constant || r.rank(image) < std::max(r.rank(id), 3)) return std::nullopt;
  const Dim& channels = r.dims(image)[1];
  const int channel_axis = 1 - (r.rank(image) - r.rank(id));
  const Dim count = product(r.dims(id));
  const bool along_channels = channel_axis >= 0 && r.dims(id)[channel_axis] == count && count == channels;
  if (!channels.is_constant() || channels == 0 || !(along_channels || count == 1)) return std::nullopt;
  std::optional<Numbers> numbers = finite_elements(r, id);
  if (numbers) numbers->resize(channels.constant(), Numbers::value_type{numbers->front()});
  return numbers;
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

}  // namespace

bool fold_batch_norm(Rewriter& r, const Node& node) {
  const bool scales = is(node, "Mul") || is(node, "Div");
  const bool inverts = is(node, "Div") || is(node, "Sub");
  // Half weights would have to be rounded again.
  const DType dtype = r.dtype(node.outputs[0]);
  if (!(scales || inverts || is(node, "Add")) || (dtype != DType::kF32 && dtype != DType::kF64)) return false;
  const auto [image, operand] = either_order(node)[!inverts && r.value(node.inputs[0]).constant ? 1 : 0];
  const Node* conv = inner(r, image, "Conv");
  if (conv == nullptr) conv = inner(r, image, "ConvTranspose");
  if (conv == nullptr) return false;

  std::optional<Numbers> numbers = per_channel(r, operand, image);
  if (!numbers) return false;
  if (inverts) {
    for (double& number : *numbers) number = scales ? 1 / number : -number;
  }
  const std::optional<Numbers> bias =
      conv->input(2) == kNoValue ? Numbers(numbers->size()) : finite_elements(r, conv->inputs[2]);
  if (!bias || !(scales ? scale : shift)(r, *conv, *numbers, *bias)) return false;
  r.set_name(image, r.value(node.outputs[0]).name);
  return r.replace(node, {image});
}

}  // namespace npurt::rewrites
