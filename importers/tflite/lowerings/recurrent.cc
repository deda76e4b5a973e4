// Recurrent cells, whose memory is state. A sequence of the usual cells is a core Rnn or Lstm, and any other
// a Loop. Quantized cells compute in float32, but saturate and round where LiteRT's fixed-point ones do.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/compose/expectations.h"
#include "graph/compose/norms.h"
#include "importers/control_nodes.h"
#include "importers/tflite/lowerings/products.h"
#include "importers/tflite/quantization.h"

namespace npurt::tflite {
namespace {

// What a tensor makes of `value`: a quantized one rounds and saturates.
ValueId held_by(Composer& graph, Subgraph& subgraph, const fb::Tensor& tensor, ValueId value) {
  if (!is_quantized(tensor)) return value;
  graph.require(has_one_scale(tensor), "a cell's tensors must have a single scale");
  return dequantized(graph, subgraph, tensor, quantized(graph, subgraph, tensor, value, {}), {});
}

// An input that the operator overwrites, as reals.
class Memory {
 public:
  Memory(Lowering& node, int input)
      : node_(node),
        tensor_(node.input_tensor(input)),
        variable_(node.subgraph().state().variables.of_tensor(
            node.input_tensor(input), node.reader().text(node.input_tensor(input).name()))),
        sizes_(node.reader().shape_of(node.input_tensor(input))) {
    node.require(node.input_tensor(input).is_variable(), "input {} must be a variable", input);
  }

  // As [batch, width].
  ValueId read(int64_t width) const {
    Subgraph& subgraph = node_.subgraph();
    return node_.reshape_to(subgraph.state().variables.read(variable_, subgraph.draft(), DType::kF32, sizes_),
                            {-1, width});
  }
  ValueId held(Composer& graph, ValueId value) const {
    return held_by(graph, node_.subgraph(), tensor_, value);
  }
  // The same as Lstm's attributes say it.
  std::vector<double> grid() const {
    if (!is_quantized(tensor_)) return {};
    node_.require(has_one_scale(tensor_), "a cell's memory must have a single scale");
    const DType dtype = dtype_of(tensor_);
    const Shape zero_points = node_.reader().numbers(tensor_.quantization()->zero_point());
    const double levels = std::ldexp(1, dtype_bits(dtype));
    const double lowest = (dtype == DType::kU8 ? 0 : -levels / 2) -
                          static_cast<double>(zero_points.empty() ? 0 : zero_points[0]);
    return {tensor_.quantization()->scale()->Get(0), lowest, lowest + levels - 1};
  }
  void write(ValueId value) const {
    node_.subgraph().state().variables.write(variable_, node_.subgraph().draft(),
                                             node_.reshape(value, node_.list(sizes_)));
  }

 private:
  Lowering& node_;
  const fb::Tensor& tensor_;
  Variable& variable_;
  Shape sizes_;
};

ValueId activate_cell(Composer& graph, fb::Activation activation, ValueId x) {
  return activation == fb::Activation::Tanh ? graph.add("Tanh", {x}) : activate(graph, activation, x);
}

ValueId times_transposed(Composer& graph, ValueId x, ValueId w) {
  return graph.add("MatMul", {x, graph.transpose(w, {1, 0})});
}

// What one direction of a layer reads. An index of -1 is left out.
struct Direction {
  int input = 0;
  int first_weights = 1;
  int first_memory;
  int further_input = -1;  // It is projected too, by weights of its own.
  int further_weights = -1;
  bool is_backward = false;
  std::optional<bool> is_time_major;  // Empty for one step.
};

// Gives the memories after one step, the output first, from that step's projected input and those before it.
// It reaches the operator's other values through `bring`.
using Bring = FunctionRef<ValueId(ValueId)>;
using Cell = FunctionRef<Values(Composer&, Bring, ValueId, const Values&)>;
// Gives the outputs of all steps and then the last memories, from all steps' projected inputs, time first,
// and the first memories.
using Sequence = FunctionRef<Values(ValueId, const Values&)>;

Values step_through(Lowering& node, ValueId steps, const Values& first, bool is_backward, Cell cell) {
  const auto in_order = [&](ValueId all) { return is_backward ? node.slice(all, 0, -1, -kToEnd, -1) : all; };
  Draft& outer = node.subgraph().draft();
  steps = in_order(steps);
  const auto body = [&](Draft& draft, const Values& inputs) {
    Composer graph(draft.builder());
    const auto bring = [&](ValueId value) { return value == kNoValue ? value : draft.bring(outer, value); };
    const Values next = cell(graph, bring, graph.add("Gather", {bring(steps), inputs[0]}),
                             {inputs.begin() + 2, inputs.end()});
    return joined(joined({inputs[1]}, next), std::array{next[0]});
  };
  Values last = add_loop(outer, node.size(steps, 0), node.scalar(DType::kBool, 1), first, body);
  const ValueId stacked =
      node.reshape(last.back(), node.concat({node.shape(steps, 0, 2), node.size_list(first[0], 1)}));
  last.pop_back();
  return joined({in_order(stacked)}, last);
}

// `projected` is [batch, width] for one step, and else has an axis of time too. `whole` may be null.
ValueId recur(Lowering& node, const Direction& direction, ValueId projected, std::span<const Memory> memories,
              const Values& first, Cell cell, const Sequence* whole) {
  const auto step = [&](Composer& graph, Bring bring, ValueId x, const Values& before) {
    Values next = cell(graph, bring, x, before);
    for (size_t i = 0; i < memories.size(); ++i) next[i] = memories[i].held(graph, next[i]);
    return next;
  };
  const bool is_time_major = direction.is_time_major.value_or(false);
  projected = expect_sizes(node, projected, "the batch, which the cell's memory fixes,",
                           node.size_list(projected, is_time_major ? 1 : 0), {node.size_list(first[0], 0)});
  Values results;
  if (!direction.is_time_major) {
    results = step(
        node, [](ValueId value) { return value; }, projected, first);
    results = joined({results[0]}, results);
  } else {
    const ValueId steps = is_time_major ? projected : node.transpose(projected, {1, 0, 2});
    results = whole != nullptr ? (*whole)(steps, first)
                               : step_through(node, steps, first, direction.is_backward, step);
    if (!is_time_major) results[0] = node.transpose(results[0], {1, 0, 2});
  }
  for (size_t i = 0; i < memories.size(); ++i) memories[i].write(results[1 + i]);
  return results[0];
}

// The weights of these gates, one under the other. They are the inputs from `first` on.
ValueId stacked_gates(Lowering& node, int first, std::span<const int> gates) {
  Values parts;
  for (const int gate : gates) parts.push_back(node.weights(first + gate));
  return node.concat(parts);
}

ValueId projected_input(Lowering& node, const Direction& direction, std::span<const int> gates) {
  const auto product = [&](int input, int weights) {
    return times_transposed(node, node.real(input), stacked_gates(node, weights, gates));
  };
  const ValueId own = product(direction.input, direction.first_weights);
  if (direction.further_input < 0) return own;
  return node.add("Add", {own, product(direction.further_input, direction.further_weights)});
}

// A second input without weights of its own is what the backward direction reads.
void run_both_ways(Lowering& node, Direction forward, Direction backward, bool merges_outputs,
                   FunctionRef<ValueId(const Direction&)> run) {
  const int further = forward.further_input;
  // An LSTM may lack its first gate.
  const int last_weights = backward.further_weights - 1;
  if (!node.has(further) || !node.has(last_weights)) {
    forward.further_input = backward.further_input = -1;
    if (node.has(further)) backward.input = further;
  }
  backward.is_backward = true;
  const Values outputs{run(forward), run(backward)};
  if (merges_outputs) return node.result(node.concat(outputs, 2));
  node.set_output(0, outputs[0]);
  node.set_output(1, outputs[1]);
}

ValueId clipped(Composer& graph, ValueId x, double limit) {
  return limit > 0 ? graph.with_scalar("Min", graph.with_scalar("Max", x, -limit), limit) : x;
}

// Its inputs are the weights, the recurrent weights and the bias.
ValueId rnn(Lowering& node, const Direction& direction, fb::Activation activation) {
  const ValueId recurrent = node.weights(direction.first_weights + 1);
  const ValueId projected = node.add(
      "Add", {projected_input(node, direction, std::array{0}), node.real(direction.first_weights + 2)});
  const Memory hidden(node, direction.first_memory);
  const auto cell = [&](Composer& graph, Bring bring, ValueId x, const Values& before) -> Values {
    return {activate_cell(graph, activation,
                          graph.add("Add", {x, times_transposed(graph, before[0], bring(recurrent))}))};
  };
  const auto core_op = [&](ValueId steps, const Values& first) {
    return node.add_multi("Rnn", {steps, recurrent, first[0]},
                          {{"f", activation == fb::Activation::Relu ? "relu" : "tanh"},
                           {"reverse", int64_t{direction.is_backward}}},
                          2);
  };
  const Sequence whole = core_op;
  const bool is_usual =
      hidden.grid().empty() && (activation == fb::Activation::Relu || activation == fb::Activation::Tanh);
  return recur(node, direction, projected, {&hidden, 1}, {hidden.read(node.fixed_size(recurrent, 1))}, cell,
               is_usual ? &whole : nullptr);
}

void lower_rnn(Lowering& node) {
  node.result(rnn(node, {.first_memory = 4}, node.options<fb::Rnn>().activation()));
}

void lower_sequence_rnn(Lowering& node) {
  const auto& options = node.options<fb::SequenceRnn>();
  node.result(rnn(node, {.first_memory = 4, .is_time_major = options.time_major()}, options.activation()));
}

void lower_bidirectional_rnn(Lowering& node) {
  const auto& options = node.options<fb::BidirectionalRnn>();
  // LiteRT reads it only where time comes first, so the file has no sure meaning.
  if (node.has(9) && !node.has(10) && !options.time_major())
    node.refuse("a second input without weights must be time-major");
  const auto direction = [&](int index) -> Direction {
    return {.first_weights = 1 + 4 * index,
            .first_memory = 4 + 4 * index,
            .further_input = 9,
            .further_weights = 10 + index,
            .is_time_major = options.time_major()};
  };
  run_both_ways(node, direction(0), direction(1), options.merge_outputs(),
                [&](const Direction& each) { return rnn(node, each, options.activation()); });
}

// An LSTM's gates, in the order of its inputs. Without an input gate, that is 1 less the forget gate.
enum Gate { kInputGate, kForgetGate, kCandidate, kOutputGate };
// The same in the core op's order.
constexpr std::array<int, 4> kCoreGates{kInputGate, kOutputGate, kForgetGate, kCandidate};
// Where each kind of input begins, counted from the first weights.
enum LstmInput {
  kRecurrentWeights = 4,
  kPeepholes = 8,
  kBiases = 11,
  kProjection = 15,
  kProjectionBias = 16,
  kLstmWeightCount = 17
};

struct LstmSettings {
  template <typename Options>
  explicit LstmSettings(const Options& options)
      : activation(options.activation()),
        cell_clip(options.cell_clip()),
        projection_clip(options.projection_clip()) {}

  fb::Activation activation;
  double cell_clip;
  double projection_clip;
  // In a layer of one direction, the scales of the gates' norms may follow the memories.
  bool may_have_norms = true;
};

// A quantized gate is an int16 with 12 bits of fraction, which saturates after each of its terms. That
// decides results: an input's term of 30 and a recurrent one of -10 make -2.
constexpr double kQuantizedGateLimit = 8;

// A quantized LSTM has one for each gate's sum before its norm, and then one for what it projects.
constexpr int kUnprojected = 4;
const fb::Tensor* lstm_intermediate(const Lowering& node, int index) {
  const Shape tensors = node.reader().numbers(node.saved().intermediates());
  if (std::ssize(tensors) != kUnprojected + 1) return nullptr;
  const fb::Tensor& tensor = node.subgraph().tensor(tensors[index]);
  node.require(has_one_scale(tensor), "a cell's tensors must have a single scale");
  return is_quantized(tensor) ? &tensor : nullptr;
}

class LstmCell {
 public:
  LstmCell(Lowering& node, const Direction& direction, const LstmSettings& settings)
      : subgraph_(node.subgraph()),
        settings_(settings),
        gates_(std::span(kCoreGates).subspan(node.has(direction.first_weights + kInputGate) ? 0 : 1)) {
    const auto optional = [&](int input) { return node.has(input) ? node.weights(input) : kNoValue; };
    const int first = direction.first_weights;
    if (is_quantized(node.input_tensor(direction.input))) {
      gate_limit_ = kQuantizedGateLimit;
      unprojected_ = lstm_intermediate(node, kUnprojected);
    }
    for (const int gate : gates_) {
      biases_[gate] = node.weights(first + kBiases + gate);
      if (settings.may_have_norms) norm_scales_[gate] = optional(direction.first_memory + 2 + gate);
      if (norm_scales_[gate] == kNoValue) {
        sum_limits_[gate] = gate_limit_;
      } else if (const fb::Tensor* sum = gate_limit_ > 0 ? lstm_intermediate(node, gate) : nullptr) {
        sum_limits_[gate] = std::ldexp(sum->quantization()->scale()->Get(0), 15);
      }
      if (gate != kCandidate)
        peepholes_[gate] = optional(first + kPeepholes + std::min<int>(gate, kCandidate));
    }
    projected = projected_input(node, direction, gates_);
    recurrent_ = stacked_gates(node, first + kRecurrentWeights, gates_);
    cells = node.fixed_size(recurrent_, 0) / std::ssize(gates_);
    is_diagonal_ = node.rank(recurrent_) == 1;
    outputs = is_diagonal_ ? cells : node.fixed_size(recurrent_, 1);
    projection_ = optional(first + kProjection);
    projection_bias_ = optional(first + kProjectionBias);
  }

  bool is_usual() const {
    return gates_.size() == kCoreGates.size() && !is_diagonal_ && projection_ == kNoValue &&
           norm_scales_ == kNone && peepholes_ == kNone && settings_.activation == fb::Activation::Tanh;
  }

  // Of a usual one.
  Values as_core_op(Composer& graph, ValueId steps, const Values& first, Attributes attributes) const {
    Values biases;
    for (const int gate : gates_) biases.push_back(biases_[gate]);
    if (settings_.cell_clip > 0) attributes.set("cell_clip", settings_.cell_clip);
    if (gate_limit_ > 0) attributes.set("clip", gate_limit_);
    const ValueId x = clipped(graph, graph.add("Add", {steps, graph.concat(biases)}), gate_limit_);
    return graph.add_multi("Lstm", {x, recurrent_, first[0], kNoValue, first[1]}, std::move(attributes), 3);
  }

  Values operator()(Composer& graph, Bring bring, ValueId x, const Values& before) const {
    const ValueId remembered =
        is_diagonal_
            ? graph.add("Mul", {graph.concat(Values(gates_.size(), before[0]), 1), bring(recurrent_)})
            : times_transposed(graph, before[0], bring(recurrent_));
    const auto sum_of = [&](int gate, ValueId cell) {
      const int64_t place = std::ranges::find(gates_, gate) - gates_.begin();
      const auto part = [&](ValueId all) { return graph.slice(all, 1, place * cells, (place + 1) * cells); };
      const auto plus = [&](ValueId sum, ValueId term) {
        return clipped(graph, graph.add("Add", {sum, term}), sum_limits_[gate]);
      };
      const bool has_norm = norm_scales_[gate] != kNoValue;
      ValueId sum =
          has_norm ? clipped(graph, part(x), sum_limits_[gate]) : plus(part(x), bring(biases_[gate]));
      sum = plus(sum, part(remembered));
      if (peepholes_[gate] != kNoValue) sum = plus(sum, graph.add("Mul", {cell, bring(peepholes_[gate])}));
      if (!has_norm) return sum;
      sum = normalize(graph, {.centred = true, .axis = 1, .epsilon = 1e-8}, sum, bring(norm_scales_[gate]),
                      bring(biases_[gate]));
      return clipped(graph, sum, gate_limit_);
    };
    const auto opening = [&](int gate, ValueId cell) { return graph.add("Sigmoid", {sum_of(gate, cell)}); };
    const ValueId kept = opening(kForgetGate, before[1]);
    const ValueId taken = gates_[0] == kInputGate ? opening(kInputGate, before[1])
                                                  : graph.add("Sub", {graph.scalar_like(kept, 1), kept});
    const ValueId news =
        graph.add("Mul", {taken, activate_cell(graph, settings_.activation, sum_of(kCandidate, kNoValue))});
    const ValueId cell =
        clipped(graph, graph.add("Add", {graph.add("Mul", {kept, before[1]}), news}), settings_.cell_clip);
    ValueId y =
        graph.add("Mul", {opening(kOutputGate, cell), activate_cell(graph, settings_.activation, cell)});
    if (projection_ == kNoValue) return {y, cell};
    if (unprojected_ != nullptr) y = held_by(graph, subgraph_, *unprojected_, y);
    return {
        clipped(graph, graph.shifted(times_transposed(graph, y, bring(projection_)), bring(projection_bias_)),
                settings_.projection_clip),
        cell};
  }

  int64_t cells;
  int64_t outputs;
  ValueId projected;

 private:
  using ByGate = std::array<ValueId, 4>;
  static constexpr ByGate kNone{kNoValue, kNoValue, kNoValue, kNoValue};

  Subgraph& subgraph_;
  LstmSettings settings_;
  std::span<const int> gates_;
  ByGate biases_ = kNone;
  ByGate norm_scales_ = kNone;
  ByGate peepholes_ = kNone;
  ValueId recurrent_;
  bool is_diagonal_;  // Each cell remembers its own output alone.
  ValueId projection_;
  ValueId projection_bias_;
  // Those of a float cell stay empty.
  double gate_limit_ = 0;
  std::array<double, 4> sum_limits_{};
  const fb::Tensor* unprojected_ = nullptr;
};

ValueId lstm(Lowering& node, const Direction& direction, const LstmSettings& settings) {
  const LstmCell cell(node, direction, settings);
  const std::array memories{Memory(node, direction.first_memory), Memory(node, direction.first_memory + 1)};
  const auto core_op = [&](ValueId steps, const Values& first) {
    return cell.as_core_op(node, steps, first,
                           {{"cell_grid", memories[1].grid()},
                            {"hidden_grid", memories[0].grid()},
                            {"reverse", int64_t{direction.is_backward}}});
  };
  const Sequence whole = core_op;
  return recur(node, direction, cell.projected, memories,
               {memories[0].read(cell.outputs), memories[1].read(cell.cells)}, cell,
               cell.is_usual() ? &whole : nullptr);
}

void lower_lstm(Lowering& node) {
  const auto& options = node.options<fb::Lstm>();
  if (options.kernel_type() != 0) node.refuse("the basic kernel is not supported; convert the model again");
  node.result(lstm(node,
                   {.first_memory = 1 + kLstmWeightCount,
                    .is_time_major = node.input_rank(0) == 3 ? std::optional(true) : std::nullopt},
                   LstmSettings(options)));
}

void lower_sequence_lstm(Lowering& node) {
  const auto& options = node.options<fb::SequenceLstm>();
  node.result(lstm(node, {.first_memory = 1 + kLstmWeightCount, .is_time_major = options.time_major()},
                   LstmSettings(options)));
}

void lower_bidirectional_lstm(Lowering& node) {
  const auto& options = node.options<fb::BidirectionalLstm>();
  const auto direction = [&](int index) -> Direction {
    return {.first_weights = 1 + kLstmWeightCount * index,
            .first_memory = 35 + 2 * index,
            .further_input = 39,
            .further_weights = 40 + 4 * index,
            .is_time_major = options.time_major()};
  };
  LstmSettings settings(options);
  settings.may_have_norms = false;
  run_both_ways(node, direction(0), direction(1), options.merge_outputs(),
                [&](const Direction& each) { return lstm(node, each, settings); });
}

// Each filter remembers its last few results, and a unit sums `rank` filters over that time.
void lower_svdf(Lowering& node) {
  const auto& options = node.options<fb::Svdf>();
  const ValueId over_time = node.weights(2);
  const int64_t filters = node.fixed_size(over_time, 0);
  const int64_t span = node.fixed_size(over_time, 1);
  node.require(options.rank() > 0 && filters > 0 && span > 0 && filters % options.rank() == 0,
               "the rank does not divide the filters");
  const Memory memory(node, 4);
  const ValueId before = node.reshape_to(memory.read(filters * span), {0, filters, span});
  const ValueId newest = node.unsqueeze(times_transposed(node, node.real(0), node.weights(1)), {2});
  const ValueId history = node.concat({node.slice(before, 2, 1, kToEnd), memory.held(node, newest)}, 2);
  memory.write(history);
  const ValueId terms =
      node.reshape_to(node.add("Mul", {history, over_time}), {0, filters / options.rank(), -1});
  // LiteRT's integer kernel wants a ReLU to be named, and does not apply it.
  const fb::Activation activation =
      is_quantized(node.input_tensor(0)) ? fb::Activation::None : options.activation();
  node.result(activate_cell(
      node, activation, node.shifted(node.reduce("ReduceSum", terms, {2}, false), real_bias(node, 3, 4, 2))));
}

}  // namespace

std::vector<LoweringDef> recurrent_lowerings() {
  return {
      {"BIDIRECTIONAL_SEQUENCE_LSTM", lower_bidirectional_lstm},
      {.op = "BIDIRECTIONAL_SEQUENCE_RNN",
       .lower = lower_bidirectional_rnn,
       .limits = "A second input without weights must be time-major."},
      {.op = "LSTM", .lower = lower_lstm, .limits = "Not the basic kernel."},
      {"RNN", lower_rnn},
      {"SVDF", lower_svdf},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", lower_sequence_lstm},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", lower_sequence_rnn},
  };
}

}  // namespace npurt::tflite
