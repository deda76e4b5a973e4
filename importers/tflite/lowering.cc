#include "importers/tflite/lowering.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "formats/element.h"
#include "graph/compose/folding.h"
#include "importers/tflite/quantization.h"

namespace npurt::tflite {

Lowering::Lowering(Subgraph& subgraph, const fb::Operator& op, const LoweringDef& def, std::string name)
    : Composer(subgraph.draft().builder()),
      subgraph_(subgraph),
      op_(op),
      def_(def),
      name_(std::move(name)),
      inputs_(reader().numbers(op.inputs())),
      outputs_(reader().numbers(op.outputs())),
      results_(outputs_.size()) {}

// A list of no fields, and then a table that has that list.
const void* Lowering::empty_table() {
  static constexpr std::array<uint32_t, 2> kWords{4 | 4 << 16, 4};
  return &kWords[1];
}

void Lowering::lower() {
  resume();
  def_.lower(*this);
  if (def_.moves_elements && subgraph_.find(inputs_[0]).imaginary != kNoValue) {
    is_on_imaginary_part_ = true;
    def_.lower(*this);
  }
  for (int output = 0; output < output_count(); ++output) {
    require(results_[output].has_value(), "the op has no output {}", output);
    subgraph_.define(outputs_[output], *results_[output]);
  }
}

const fb::Tensor& Lowering::input_tensor(int input) const {
  require(has(input), "input {} is missing", input);
  return subgraph_.tensor(inputs_[input]);
}

const fb::Tensor& Lowering::output_tensor(int output) const {
  require(output < output_count(), "output {} is missing", output);
  return subgraph_.tensor(outputs_[output]);
}

Operand Lowering::operand(int input) {
  require(has(input), "input {} is missing", input);
  const Operand whole = subgraph_.find(inputs_[input]);
  if (input > 0 || !def_.moves_elements || whole.imaginary == kNoValue) return whole;
  return {is_on_imaginary_part_ ? whole.imaginary : whole.value};
}

void Lowering::follow_layout(int first, int end) {
  int most = 0;
  int image = 0;
  for (int input = first; input < end; ++input) {
    const Operand source = operand(input);
    if (source.value == kNoValue || !known_rank(source.value)) return;
    most = std::max(most, rank(source.value));
    if (source.is_channels_first) image = std::max(image, rank(source.value));
  }
  if (image == most) image_rank_ = image;
}

int64_t Lowering::axis(int64_t in_file, int rank) const {
  require(in_file >= -rank && in_file < rank, "axis {} is out of range for rank {}", in_file, rank);
  if (in_file < 0) in_file += rank;
  return image_rank_ == rank ? channels_last_order(rank)[in_file] : in_file;
}

ValueId Lowering::input(int input) {
  const Operand source = operand(input);
  if (source.value == kNoValue || source.imaginary != kNoValue)
    refuse("input {} is a resource or a complex tensor, which this op does not take", input);
  return in_file_order(subgraph_.draft(), source).value;
}

ValueId Lowering::data(int input) {
  const Operand source = operand(input);
  if (source.is_channels_first && rank(source.value) == image_rank_) return source.value;
  const ValueId value = this->input(input);
  const int own = known_rank(value).value_or(image_rank_);
  if (image_rank_ == 0 || own == 0) return value;
  require(own <= image_rank_, "input {} has {} axes, and not {}", input, own, image_rank_);
  Shape missing(image_rank_ - own);
  std::iota(missing.begin(), missing.end(), 0);
  return transpose(unsqueeze(value, missing), channels_first_order(image_rank_));
}

ValueId Lowering::dequantize(int input, ValueId stored, const Shape& order) {
  const fb::Tensor& tensor = ignores_scales_ ? output_tensor() : input_tensor(input);
  return is_quantized(tensor) ? dequantized(*this, subgraph_, tensor, stored, order) : stored;
}

ValueId Lowering::real(int input) {
  const ValueId stored = data(input);
  // Operators compute on wider integers as they are, whatever scale the file gives them.
  if (dtype_bits(dtype(stored)) > 16) return stored;
  if (image_rank_ == 0) return dequantize(input, stored);
  Shape order = channels_first_order(image_rank_);
  for (int64_t& axis : order) axis -= image_rank_ - input_rank(input);
  return dequantize(input, stored, order);
}

// The first dynamic-range models declared their int8 weights as uint8.
ValueId Lowering::stored_weights(int input) {
  const ValueId stored = this->input(input);
  const fb::Tensor& tensor = input_tensor(input);
  if (dtype(stored) != DType::kU8 || !is_quantized(tensor) || !is_float(dtype_of(output_tensor())))
    return stored;
  const Shape zero_points = reader().numbers(tensor.quantization()->zero_point());
  if (std::ranges::count(zero_points, 0) != std::ssize(zero_points))
    refuse("uint8 weights with a zero point need quantized activations; convert the model again");
  std::optional<Tensor> bytes = known_tensor(stored);
  if (!bytes) refuse("uint8 weights must be constants");
  bytes->dtype = DType::kI8;
  return constant(*bytes);
}

ValueId Lowering::weights(int input, const Shape& order) {
  const ValueId stored = stored_weights(input);
  return dequantize(input, order.empty() ? stored : transpose(stored, order), order);
}

Shape Lowering::integers(int input) {
  const std::optional<Tensor> known = folded_tensor(*this, this->input(input));
  if (!known)
    refuse("input {} must be a constant, or follow from sizes that are fixed, as --shape fixes them", input);
  require(is_integer(known->dtype), "input {} must hold integers", input);
  reader().spend(known->count());
  Shape numbers = to_ints(*known);
  // Sums and products of a few of them then stay inside int64.
  const auto is_small = [](int64_t number) { return number == static_cast<int32_t>(number); };
  require(std::ranges::all_of(numbers, is_small), "input {} is out of range", input);
  return numbers;
}

int64_t Lowering::integer(int input) {
  const Shape numbers = integers(input);
  require(numbers.size() == 1, "input {} must be a single number", input);
  return numbers[0];
}

int Lowering::input_rank(int input) {
  const ValueId value = operand(input).value;
  const auto declared = static_cast<int>(reader().shape_of(input_tensor(input)).size());
  return value == kNoValue ? declared : known_rank(value).value_or(declared);
}

ValueId Lowering::stored_as(ValueId value, const fb::Tensor& as) {
  const DType declared = dtype_of(as);
  if (is_float(dtype(value)) && is_quantized(as)) {
    return quantized(*this, subgraph_, as, value,
                     image_rank_ == 0 ? Shape() : channels_first_order(image_rank_));
  }
  if (dtype(value) == declared) return value;
  require(is_integer(declared) ? is_integer(dtype(value)) : is_float(declared) && is_float(dtype(value)),
          "its result is declared as {}, but computed as {}", dtype_name(declared), dtype_name(dtype(value)));
  return cast(value, declared);
}

void Lowering::set_output(int output, ValueId value) {
  const ValueId stored = stored_as(value, output_tensor(output));
  if (is_on_imaginary_part_) {
    results_[output].value().imaginary = stored;
    return;
  }
  set_operand(output, {stored, image_rank_ != 0});
}

void Lowering::set_operand(int output, const Operand& operand) {
  require(output < output_count(), "output {} is missing", output);
  results_[output] = operand;
}

ValueId activate(Composer& graph, fb::Activation activation, ValueId x) {
  const auto between = [&](double low, double high) {
    return graph.with_scalar("Min", graph.with_scalar("Max", x, low), high);
  };
  switch (activation) {
    case fb::Activation::None:
      return x;
    case fb::Activation::Relu:
      return graph.with_scalar("Max", x, 0);
    case fb::Activation::ReluN1To1:
      return between(-1, 1);
    case fb::Activation::Relu6:
      return between(0, 6);
    case fb::Activation::Tanh:
      break;  // LiteRT ignores it outside recurrent cells, so the file has no sure meaning.
  }
  graph.refuse("the fused activation {} is not supported", static_cast<int>(activation));
}

}  // namespace npurt::tflite
