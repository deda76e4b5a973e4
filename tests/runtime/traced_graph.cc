#include "runtime/traced_graph.h"

#include <algorithm>
#include <cmath>

#include "formats/element.h"
#include "graph/evaluate.h"
#include "graph/half_precision.h"

namespace npurt {
namespace {

// All but kMaxMagnitude are fractions of a tensor's scale.
constexpr double kTolerance = 2e-4;
constexpr double kMaxDrift = kTolerance / 20;
constexpr double kNoise = 3e-7;
constexpr double kConvNoise = 8 * kNoise;  // Winograd's transforms lose a few bits.
constexpr double kMaxMagnitude = 1e4;

bool is_among(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), node.op->name) != ops.end();
}

// The largest finite magnitude, with a floor, since Tanh, Erf and the like err absolutely near zero.
double scale_of(const std::vector<double>& numbers) {
  double scale = 0.125;
  for (const double number : numbers) {
    if (std::isfinite(number) && std::abs(number) > scale) scale = std::abs(number);
  }
  return scale;
}

// The index of the first element that is off by more than absolute + relative |expected|, or -1.
int64_t first_difference(const std::vector<double>& got, const std::vector<double>& expected, double absolute,
                         double relative) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const double a = got[i];
    const double b = expected[i];
    const bool same = std::isfinite(b) ? std::abs(a - b) <= absolute + relative * std::abs(b)
                                       : a == b || (std::isnan(a) && std::isnan(b));
    if (!same) return static_cast<int64_t>(i);
  }
  return -1;
}

// Whether a half result has lost bits, which a run hands on to the next op.
bool is_rounding(const Node& node, std::vector<Tensor> operands, const Tensor& result) {
  if (!is_half(result.dtype) || node.op->name == "Cast" || moves_elements(node)) return false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (node.inputs[i] != kNoValue && is_half(operands[i].dtype))
      operands[i] = to_float32(as_stored(operands[i]));
  }
  return first_difference(to_doubles(result), to_doubles(evaluate_node(node, operands)[0]), 0, 0) >= 0;
}

std::string attribute_text(const Attribute& attribute) {
  if (const auto* integer = std::get_if<int64_t>(&attribute)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&attribute)) return fmt::format("{:g}", *real);
  if (const auto* text = std::get_if<std::string>(&attribute)) return *text;
  return shape_text(std::get<Shape>(attribute));
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{}{}", dtype_name(tensor.dtype), shape_text(tensor.shape));
}

std::string operand_text(const TracedGraph& traced, ValueId id) {
  if (id == kNoValue) return "-";
  if (!traced.graph().values[id].constant) return fmt::format("v{}", id);
  const Tensor& tensor = traced.sample(id, 0);
  if (tensor.dtype == DType::kI64 && tensor.rank() == 1) return shape_text(to_ints(tensor));
  return tensor.rank() == 0 ? fmt::format("{:g}", to_doubles(tensor)[0]) : "constant " + type_text(tensor);
}

}  // namespace

int64_t Size::least() const { return *std::min_element(runs.begin(), runs.end()); }
int64_t Size::most() const { return *std::max_element(runs.begin(), runs.end()); }

ValueId TracedGraph::input(const std::vector<Tensor>& samples) {
  const auto id = static_cast<ValueId>(traces_.size());
  traces_.push_back({Accuracy::kExact, samples, samples});
  std::vector<DeclaredDim> dims;
  for (const Size& size : sizes(id)) dims.push_back({size.is_open() ? -1 : size.most()});
  return builder_.input(fmt::format("v{}", id), samples[0].dtype, dims);
}

ValueId TracedGraph::constant(const Tensor& tensor) {
  const std::vector<Tensor> samples(runs_, tensor);
  traces_.push_back({Accuracy::kExact, samples, samples});
  return builder_.constant(tensor);
}

ValueId TracedGraph::add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  const std::string name = fmt::format("v{}", traces_.size());
  builder_.set_origin(name);
  const ValueId id = builder_.add(op, std::move(inputs), std::move(attributes));
  graph_.values[id].name = name;
  const Node& node = graph_.nodes.back();

  Trace trace{accuracy_of(node)};
  for (int run = 0; run < runs_; ++run) {
    std::vector<Tensor> operands;
    for (const ValueId input : node.inputs)
      operands.push_back(input == kNoValue ? Tensor{} : sample(input, run));
    const Tensor result = trace.samples.emplace_back(evaluate_node(node, operands)[0]);
    refuse_unless(result.count() > 0 && result.count() <= max_elements_);
    if (is_rounding(node, operands, result)) trace.accuracy = Accuracy::kRounded;
    const std::vector<double> numbers = to_doubles(result);
    const double scale = scale_of(numbers);
    refuse_unless(scale <= kMaxMagnitude || result.dtype == DType::kI64);
    const Tensor shadow =
        trace.shadows.emplace_back(trace.accuracy == Accuracy::kExact ? result : shadow_of(node, run));
    if (trace.accuracy == Accuracy::kExact) continue;
    refuse_unless(std::none_of(numbers.begin(), numbers.end(), [](double x) { return std::isinf(x); }));
    refuse_unless(first_difference(to_doubles(shadow), numbers, kMaxDrift * scale,
                                   is_half(result.dtype) ? 0x1p-7 : 0) < 0);
  }
  traces_.push_back(std::move(trace));
  return id;
}

bool TracedGraph::keeps_exactness(const Node& node) const {
  if (!is_float(graph_.dtype(node.inputs.back())) && !is_float(graph_.dtype(node.inputs[0]))) return true;
  if (node.op->name == "Resize") return node.attributes.text("mode") == "nearest";
  if (is_among(node, {"MatMul", "ReduceSum"})) {
    // Sums of such numbers, or of up to 1024 of their products, fit fp32's 24 bits in any order.
    const auto is_coarse = [](double x) { return std::abs(x) <= 8 && x * 16 == std::round(x * 16); };
    const Sizes left = sizes(node.inputs[0]);
    if (node.op->name == "ReduceSum") return all_of(node.inputs[0], is_coarse) && max_elements_ <= 1 << 17;
    return left.back().most() <= 1024 && all_of(node.inputs[0], is_coarse) &&
           all_of(node.inputs[1], is_coarse);
  }
  return !is_among(node,
                   {"Pow",       "Exp",     "Log",  "Sigmoid",       "Tanh",        "Erf",        "Gelu",
                    "GeluTanh",  "Silu",    "Sin",  "Cos",           "ReduceMean",  "ReduceProd", "Softmax",
                    "LayerNorm", "RmsNorm", "Conv", "ConvTranspose", "AveragePool", "Attention"});
}

Accuracy TracedGraph::accuracy_of(const Node& node) const {
  if (node.op->name == "Shape") return Accuracy::kExact;
  Accuracy operands = Accuracy::kExact;
  for (const ValueId input : node.inputs) {
    if (input != kNoValue) operands = std::max(operands, accuracy(input));
  }
  refuse_unless(operands != Accuracy::kRounded);
  if (operands == Accuracy::kExact && keeps_exactness(node)) return Accuracy::kExact;

  const DType dtype = graph_.dtype(node.outputs[0]);
  refuse_unless(is_float(dtype) && !is_among(node, {"Round", "Floor", "Ceil", "Trunc"}));
  // Where an infinity turns into NaN depends on the order of the arithmetic. A mask may hide keys, though.
  for (size_t i = 0; i < node.inputs.size() && i < 3; ++i) {
    refuse_unless(node.inputs[i] == kNoValue ||
                  all_of(node.inputs[i], [](double x) { return std::isfinite(x); }));
  }
  return is_half(dtype) ? Accuracy::kRounded : Accuracy::kClose;
}

// Noise on the operands stands for cancellation inside the op, and noise on the result for its own error.
Tensor TracedGraph::shadow_of(const Node& node, int run) {
  const bool rounds_correctly = keeps_exactness(node) && !is_among(node, {"MatMul", "ReduceSum"});
  const double noise = is_among(node, {"Conv", "ConvTranspose"}) ? kConvNoise : kNoise;
  std::vector<Tensor> operands;
  for (const ValueId input : node.inputs) {
    const Tensor operand = input == kNoValue ? Tensor{} : traces_[input].shadows[run];
    const bool is_data = input != kNoValue && !graph_.values[input].constant;
    operands.push_back(is_data && !rounds_correctly ? with_noise(operand, noise, 0) : operand);
  }
  const Tensor result = evaluate_node(node, operands)[0];
  if (rounds_correctly && node.op->kind != OpKind::kElementwise) return result;  // It only picks elements.
  return with_noise(result, noise, rounds_correctly ? 0 : noise);
}

Tensor TracedGraph::with_noise(const Tensor& tensor, double relative, double absolute) {
  if (tensor.dtype != DType::kF32) return tensor;
  std::vector<double> numbers = to_doubles(tensor);
  for (double& number : numbers) {
    if (std::isfinite(number))
      number += (noise_() % 2 == 0 ? 1 : -1) * (relative * std::abs(number) + absolute);
  }
  return from_doubles(tensor.dtype, tensor.shape, numbers);
}

void TracedGraph::output(ValueId value) {
  builder_.output(fmt::format("output{}", graph_.outputs.size()), value);
}

void TracedGraph::truncate(size_t values) {
  std::erase_if(graph_.nodes, [&](const Node& node) { return node.outputs[0] >= values; });
  std::erase_if(graph_.inputs, [&](const Port& port) { return port.value >= values; });
  graph_.values.resize(values);
  traces_.resize(values);
}

Sizes TracedGraph::sizes(ValueId value) const {
  Sizes sizes(sample(value, 0).rank());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    for (int run = 0; run < kMaxRuns; ++run) sizes[axis].runs[run] = sample(value, run % runs_).shape[axis];
  }
  return sizes;
}

bool TracedGraph::all_of(ValueId value, bool (*test)(double)) const {
  return std::all_of(traces_[value].samples.begin(), traces_[value].samples.end(), [&](const Tensor& sample) {
    const std::vector<double> numbers = to_doubles(sample);
    return std::all_of(numbers.begin(), numbers.end(), test);
  });
}

std::string mismatch(const Tensor& got, const Tensor& expected, Accuracy accuracy) {
  if (type_text(got) != type_text(expected))
    return fmt::format("is {}, not {}", type_text(got), type_text(expected));
  const std::vector<double> numbers = to_doubles(got);
  const std::vector<double> wanted = to_doubles(expected);
  const double absolute = accuracy == Accuracy::kExact ? 0 : kTolerance * scale_of(wanted);
  const double last_place = expected.dtype == DType::kF16 ? 0x1p-10 : 0x1p-7;
  const int64_t at =
      first_difference(numbers, wanted, absolute, accuracy == Accuracy::kRounded ? last_place : 0);
  if (at < 0) return {};
  return fmt::format("has {} for {} at element {} (tolerance {:g})", numbers[at], wanted[at], at, absolute);
}

std::string listing(const TracedGraph& traced, int run) {
  const Graph& graph = traced.graph();
  std::string text;
  for (const Port& port : graph.inputs) {
    text += fmt::format("  {}: {} = input {}\n", port.name, type_text(traced.sample(port.value, run)),
                        port_type_text(port));
  }
  for (const Node& node : graph.nodes) {
    text += fmt::format("  {}: {} = {}(", node.name, type_text(traced.sample(node.outputs[0], run)),
                        node.op->name);
    for (size_t i = 0; i < node.inputs.size(); ++i)
      text += (i > 0 ? ", " : "") + operand_text(traced, node.inputs[i]);
    for (const auto& [name, attribute] : node.attributes.entries()) {
      if (attribute != *node.op->defaults.find(name))
        text += fmt::format("; {}={}", name, attribute_text(attribute));
    }
    text += ")\n";
  }
  for (const Port& port : graph.outputs) text += fmt::format("  {} = v{}\n", port.name, port.value);
  return text;
}

}  // namespace npurt
