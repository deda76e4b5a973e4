// Recurrent cells, whose memory is state. The core op Lstm has no clip of the cell, which Keras always asks
// for, so a sequence is a Loop. Quantized cells compute in float32, and round their memory after each step.
#include <array>

#include "graph/compose/expectations.h"
#include "graph/compose/norms.h"
#include "importers/control_nodes.h"
#include "importers/tflite/lowerings/products.h"
#include "importers/tflite/quantization.h"

namespace npurt::tflite {
namespace {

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
  // What the memory makes of `value`: a quantized one rounds and saturates.
  ValueId held(Composer& graph, ValueId value) const {
    if (!is_quantized(tensor_)) return value;
    graph.require(has_one_scale(tensor_), "a cell's memory must have a single scale");
    return dequantized(graph, node_.subgraph(), tensor_,
                       quantized(graph, node_.subgraph(), tensor_, value, {}), {});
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

// Gives the memories after one step, the output first, from that step's projected input and those before it.
// It reaches the operator's other values through `bring`.
using Bring = FunctionRef<ValueId(ValueId)>;
using Cell = FunctionRef<Values(Composer&, Bring, ValueId, const Values&)>;

// `projected` is [batch, width] for one step, and else has an axis of time too.
void recur(Lowering& node, ValueId projected, std::optional<bool> is_time_major,
           std::span<const Memory> memories, Values values, Cell cell) {
  const auto step = [&](Composer& graph, Bring bring, ValueId x, const Values& before) {
    Values next = cell(graph, bring, x, before);
    for (size_t i = 0; i < memories.size(); ++i) next[i] = memories[i].held(graph, next[i]);
    return next;
  };
  projected = expect_sizes(node, projected, "the batch, which the cell's memory fixes,",
                           node.size_list(projected, is_time_major.value_or(false) ? 1 : 0),
                           {node.size_list(values[0], 0)});
  ValueId y = kNoValue;
  if (!is_time_major) {
    values = step(
        node, [](ValueId value) { return value; }, projected, values);
    y = values[0];
  } else {
    Draft& outer = node.subgraph().draft();
    const ValueId steps = *is_time_major ? projected : node.transpose(projected, {1, 0, 2});
    const auto body = [&](Draft& draft, const Values& inputs) {
      Composer graph(draft.builder());
      const auto bring = [&](ValueId value) { return value == kNoValue ? value : draft.bring(outer, value); };
      const Values next = step(graph, bring, graph.add("Gather", {bring(steps), inputs[0]}),
                               {inputs.begin() + 2, inputs.end()});
      return joined(joined({inputs[1]}, next), std::array{next[0]});
    };
    values = add_loop(outer, node.size(steps, 0), node.scalar(DType::kBool, 1), values, body);
    const ValueId stacked =
        node.reshape(values.back(), node.concat({node.shape(steps, 0, 2), node.size_list(values[0], 1)}));
    y = *is_time_major ? stacked : node.transpose(stacked, {1, 0, 2});
  }
  for (size_t i = 0; i < memories.size(); ++i) memories[i].write(values[i]);
  node.result(y);
}

ValueId clipped(Composer& graph, ValueId x, double limit) {
  return limit > 0 ? graph.with_scalar("Min", graph.with_scalar("Max", x, -limit), limit) : x;
}

void rnn(Lowering& node, fb::Activation activation, std::optional<bool> is_time_major) {
  const ValueId recurrent = node.weights(2);
  const ValueId projected =
      node.add("Add", {times_transposed(node, node.real(0), node.weights(1)), node.real(3)});
  const Memory hidden(node, 4);
  recur(node, projected, is_time_major, {&hidden, 1}, {hidden.read(node.fixed_size(recurrent, 1))},
        [&](Composer& graph, Bring bring, ValueId x, const Values& before) -> Values {
          return {activate_cell(graph, activation,
                                graph.add("Add", {x, times_transposed(graph, before[0], bring(recurrent))}))};
        });
}

void lower_rnn(Lowering& node) { rnn(node, node.options<fb::Rnn>().activation(), std::nullopt); }

void lower_sequence_rnn(Lowering& node) {
  const auto& options = node.options<fb::SequenceRnn>();
  rnn(node, options.activation(), options.time_major());
}

// An LSTM's gates, in the order of its inputs. Without an input gate, that is 1 less the forget gate.
enum Gate { kInputGate, kForgetGate, kCandidate, kOutputGate };
// Where each kind of input begins.
enum LstmInput {
  kInputWeights = 1,
  kRecurrentWeights = 5,
  kPeepholes = 9,
  kBiases = 12,
  kProjection = 16,
  kProjectionBias = 17,
  kOutputMemory = 18,
  kCellMemory = 19,
  kNormScales = 20
};

struct LstmSettings {
  fb::Activation activation;
  double cell_clip;
  double projection_clip;
  std::optional<bool> is_time_major;
};

class LstmCell {
 public:
  LstmCell(Lowering& node, const LstmSettings& settings)
      : settings_(settings), first_gate_(node.has(kInputWeights) ? kInputGate : kForgetGate) {
    const auto optional = [&](int input) { return node.has(input) ? node.weights(input) : kNoValue; };
    Values forward;
    Values backward;
    for (int gate = first_gate_; gate <= kOutputGate; ++gate) {
      forward.push_back(node.weights(kInputWeights + gate));
      backward.push_back(node.weights(kRecurrentWeights + gate));
      biases_[gate] = node.weights(kBiases + gate);
      norm_scales_[gate] = optional(kNormScales + gate);
      peepholes_[gate] =
          gate == kCandidate ? kNoValue : optional(kPeepholes + std::min<int>(gate, kCandidate));
    }
    cells = node.fixed_size(forward[0], 0);
    outputs = node.fixed_size(backward[0], 1);
    projected = times_transposed(node, node.real(0), node.concat(forward));
    recurrent_ = node.concat(backward);
    projection_ = optional(kProjection);
    projection_bias_ = optional(kProjectionBias);
  }

  Values operator()(Composer& graph, Bring bring, ValueId x, const Values& before) const {
    const ValueId sums = graph.add("Add", {x, times_transposed(graph, before[0], bring(recurrent_))});
    const auto sum_of = [&](int gate, ValueId cell) {
      ValueId sum = graph.slice(sums, 1, (gate - first_gate_) * cells, (gate - first_gate_ + 1) * cells);
      if (peepholes_[gate] != kNoValue)
        sum = graph.add("Add", {sum, graph.add("Mul", {cell, bring(peepholes_[gate])})});
      if (norm_scales_[gate] == kNoValue) return graph.add("Add", {sum, bring(biases_[gate])});
      return normalize(graph, {.centred = true, .axis = 1, .epsilon = 1e-8}, sum, bring(norm_scales_[gate]),
                       bring(biases_[gate]));
    };
    const auto opening = [&](int gate, ValueId cell) { return graph.add("Sigmoid", {sum_of(gate, cell)}); };
    const ValueId kept = opening(kForgetGate, before[1]);
    const ValueId taken = first_gate_ == kInputGate ? opening(kInputGate, before[1])
                                                    : graph.add("Sub", {graph.scalar_like(kept, 1), kept});
    const ValueId news =
        graph.add("Mul", {taken, activate_cell(graph, settings_.activation, sum_of(kCandidate, kNoValue))});
    const ValueId cell =
        clipped(graph, graph.add("Add", {graph.add("Mul", {kept, before[1]}), news}), settings_.cell_clip);
    const ValueId y =
        graph.add("Mul", {opening(kOutputGate, cell), activate_cell(graph, settings_.activation, cell)});
    if (projection_ == kNoValue) return {y, cell};
    return {
        clipped(graph, graph.shifted(times_transposed(graph, y, bring(projection_)), bring(projection_bias_)),
                settings_.projection_clip),
        cell};
  }

  int64_t cells;
  int64_t outputs;
  ValueId projected;

 private:
  LstmSettings settings_;
  int first_gate_;
  std::array<ValueId, 4> biases_{};
  std::array<ValueId, 4> norm_scales_{};
  std::array<ValueId, 4> peepholes_{};
  ValueId recurrent_;
  ValueId projection_;
  ValueId projection_bias_;
};

void lstm(Lowering& node, const LstmSettings& settings) {
  const LstmCell cell(node, settings);
  const std::array memories{Memory(node, kOutputMemory), Memory(node, kCellMemory)};
  recur(node, cell.projected, settings.is_time_major, memories,
        {memories[0].read(cell.outputs), memories[1].read(cell.cells)}, cell);
}

void lower_lstm(Lowering& node) {
  const auto& options = node.options<fb::Lstm>();
  if (options.kernel_type() != 0) node.refuse("the basic kernel is not supported; convert the model again");
  lstm(node, {options.activation(), options.cell_clip(), options.projection_clip(),
              node.input_rank(0) == 3 ? std::optional(true) : std::nullopt});
}

void lower_sequence_lstm(Lowering& node) {
  const auto& options = node.options<fb::SequenceLstm>();
  if (options.diagonal_recurrence()) node.refuse("diagonal recurrent weights are not supported");
  lstm(node, {options.activation(), options.cell_clip(), options.projection_clip(), options.time_major()});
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
      {.op = "LSTM", .lower = lower_lstm, .limits = "Not the basic kernel."},
      {"RNN", lower_rnn},
      {"SVDF", lower_svdf},
      {.op = "UNIDIRECTIONAL_SEQUENCE_LSTM",
       .lower = lower_sequence_lstm,
       .limits = "No diagonal recurrent weights."},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", lower_sequence_rnn},
  };
}

}  // namespace npurt::tflite
