// One direction of an ONNX recurrence, without its input projection:
//
//   Rnn(x, r, h?, lengths?) -> y, h
//   Gru(x, r, h?, lengths?, the candidate's recurrent bias [H]?) -> y, h
//   Lstm(x, r, h?, lengths?, c?, peepholes [3 H]?) -> y, h, c
//
// x [T, B, gates H] is the projected input with the biases, r is [gates H, H], the states are [B, H] and y is
// [T, B, H]. Gates come in ONNX's order. Beyond an item's length y is zero, and so is the final state of an
// empty item. The attributes f, g and h name the activations; `alphas` and `betas` hold their parameters.
//
// An Lstm's new cell is bounded by `cell_clip` at once. After a step, `hidden_grid` and `cell_grid` round the
// states as quantized ones are: each is empty, or a step with the least and the most multiple of it.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/nn/gate_functions.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

constexpr int kHidden = 2;
constexpr int kLengths = 3;
constexpr int kGruBias = 4;
constexpr int kCell = 4;
constexpr int kPeepholes = 5;

struct Activation {
  using Kind = GateFunction;

  Activation(const Attributes& attributes, int index)
      : kind(gate_function(attributes, index)),
        alpha(attributes.reals("alphas")[index]),
        beta(attributes.reals("betas")[index]) {}

  double operator()(double x) const {
    switch (kind) {
      case Kind::kSigmoid:
        return 1 / (1 + std::exp(-x));
      case Kind::kTanh:
        return std::tanh(x);
      case Kind::kRelu:
        return x < 0 ? 0 : x;
      case Kind::kAffine:
        return alpha * x + beta;
      case Kind::kLeakyRelu:
        return x < 0 ? alpha * x : x;
      case Kind::kThresholdedRelu:
        return x <= alpha ? 0 : x;
      case Kind::kScaledTanh:
        return alpha * std::tanh(beta * x);
      case Kind::kHardSigmoid:
        return std::clamp(alpha * x + beta, 0.0, 1.0);
      case Kind::kElu:
        return x < 0 ? alpha * std::expm1(x) : x;
      case Kind::kSoftsign:
        return x / (1 + std::abs(x));
      case Kind::kSoftplus:
        break;
    }
    return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  }

  Kind kind;
  double alpha;
  double beta;
};

// Returns the sizes of a state.
Dims recurrence_rule(RuleContext& context, int gates) {
  require_floats(context, {0, 1, kHidden, kCell, kPeepholes});
  const Attributes& attributes = context.attributes();
  context.require(attributes.reals("alphas").size() == 3 && attributes.reals("betas").size() == 3,
                  "alphas and betas need three numbers each");
  for (int index = 0; index < 3; ++index) static_cast<void>(Activation(attributes, index));
  context.require(attributes.real("clip") > 0, "clip must be positive");
  context.require(!context.has(kLengths) || is_integer(context.dtype(kLengths)),
                  "the lengths must be integers");

  const Dims x = dims_of_rank(context, 0, "the projected input", 3);
  const Dim hidden = dims_of_rank(context, 1, "the recurrence weight", 2)[1];
  Dims state{x[1], hidden};
  require_dims(context, 0, "the projected input", {x[0], x[1], hidden * gates});
  require_dims(context, 1, "the recurrence weight", {hidden * gates, hidden});
  require_dims(context, kHidden, "the initial state", state);
  require_dims(context, kLengths, "the lengths", {x[1]});
  context.set_dims(0, {x[0], x[1], hidden});
  for (int output = 1; output < context.output_count(); ++output) context.set_dims(output, state);
  return state;
}

void rnn_rule(RuleContext& context) { recurrence_rule(context, 1); }

void gru_rule(RuleContext& context) {
  require_dims(context, kGruBias, "the recurrent bias", {recurrence_rule(context, 3)[1]});
}

void lstm_rule(RuleContext& context) {
  const Dims state = recurrence_rule(context, 4);
  context.require(context.attributes().real("cell_clip") > 0, "cell_clip must be positive");
  for (const char* name : {"cell_grid", "hidden_grid"}) {
    const std::vector<double>& grid = context.attributes().reals(name);
    context.require(grid.empty() || (grid.size() == 3 && grid[0] > 0 && grid[1] <= grid[2]),
                    "a grid needs a positive step and two bounds in order");
  }
  require_dims(context, kCell, "the initial cell", state);
  require_dims(context, kPeepholes, "the peepholes", {state[1] * 3});
}

std::vector<double> doubles_or_zeros(const ReferenceArgs& args, int input, int64_t count) {
  return args.has(input) ? to_doubles(args.inputs[input]) : std::vector<double>(count);
}

// What the three cells share.
struct Recurrence {
  explicit Recurrence(const ReferenceArgs& args)
      : size(args.inputs[1].shape[1]),
        weight(to_doubles(args.inputs[1])),
        limit(args.attributes.real("clip")),
        f(args.attributes, 0),
        g(args.attributes, 1),
        h(args.attributes, 2) {}

  double clip(double x) const { return std::clamp(x, -limit, limit); }
  // Adds to `sums` what `state` gives `count` gates from `first` on.
  void project(const double* state, int64_t first, int64_t count, double* sums) const {
    add_product(sums, &weight[first * size * size], state, count * size, size, 1);
  }

  int64_t size;
  std::vector<double> weight;
  double limit;
  Activation f, g, h;
};

// step(gates, hidden, cell) advances one item's states; `gates` starts as the projected input.
template <typename Step>
void run_recurrence(const ReferenceArgs& args, const Step& step) {
  const int64_t steps = args.inputs[0].shape[0];
  const int64_t batch = args.inputs[0].shape[1];
  const int64_t width = args.inputs[0].shape[2];
  const int64_t size = args.inputs[1].shape[1];
  const bool has_cell = args.outputs.size() > 2;
  const bool reverse = args.attributes.integer("reverse") != 0;
  const Shape lengths = args.has(kLengths) ? to_ints(args.inputs[kLengths]) : Shape(batch, steps);
  std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> hidden = doubles_or_zeros(args, kHidden, batch * size);
  std::vector<double> cell = has_cell ? doubles_or_zeros(args, kCell, batch * size) : hidden;
  std::vector<double> y(args.outputs[0].count());
  for (int64_t item = 0; item < batch; ++item) {
    const int64_t length = lengths[item];
    if (length < 0 || length > steps) {
      fail(ErrorCode::kInvalidArgument, "the length {} is not within the {} steps", length, steps);
    }
    for (int64_t i = 0; i < length; ++i) {
      poll_stop();
      const int64_t row = (reverse ? length - 1 - i : i) * batch + item;
      step(&x[row * width], &hidden[item * size], &cell[item * size]);
      std::copy_n(&hidden[item * size], size, &y[row * size]);
    }
    if (length > 0) continue;
    std::fill_n(&hidden[item * size], size, 0);
    std::fill_n(&cell[item * size], size, 0);
  }
  store_doubles(args.outputs[0], y);
  store_doubles(args.outputs[1], hidden);
  if (has_cell) store_doubles(args.outputs[2], cell);
}

void rnn_reference(const ReferenceArgs& args) {
  const Recurrence rnn(args);
  run_recurrence(args, [&](double* gates, double* hidden, double* /*cell*/) {
    rnn.project(hidden, 0, 1, gates);
    for (int64_t i = 0; i < rnn.size; ++i) hidden[i] = rnn.f(rnn.clip(gates[i]));
  });
}

void gru_reference(const ReferenceArgs& args) {
  const Recurrence gru(args);
  const int64_t size = gru.size;
  const std::vector<double> bias = doubles_or_zeros(args, kGruBias, size);
  const bool reset_last = args.attributes.integer("linear_before_reset") != 0;
  run_recurrence(args, [&](double* gates, double* hidden, double* /*cell*/) {
    gru.project(hidden, 0, 2, gates);
    for (int64_t i = 0; i < 2 * size; ++i) gates[i] = gru.f(gru.clip(gates[i]));
    const double* reset = gates + size;
    std::vector<double> kept(hidden, hidden + size);
    for (int64_t i = 0; i < size && !reset_last; ++i) kept[i] *= reset[i];
    std::vector<double> recurrent = bias;
    gru.project(kept.data(), 2, 1, recurrent.data());
    for (int64_t i = 0; i < size; ++i) {
      const double candidate =
          gru.g(gru.clip(gates[2 * size + i] + (reset_last ? reset[i] : 1) * recurrent[i]));
      hidden[i] = (1 - gates[i]) * candidate + gates[i] * hidden[i];
    }
  });
}

double on_grid_of(const std::vector<double>& grid, double x) {
  return grid.empty() ? x : std::clamp(std::nearbyint(x / grid[0]), grid[1], grid[2]) * grid[0];
}

void lstm_reference(const ReferenceArgs& args) {
  const Recurrence lstm(args);
  const int64_t size = lstm.size;
  const std::vector<double> peepholes = doubles_or_zeros(args, kPeepholes, 3 * size);
  const bool coupled = args.attributes.integer("input_forget") != 0;
  const double limit = args.attributes.real("cell_clip");
  const std::vector<double>& hidden_grid = args.attributes.reals("hidden_grid");
  const std::vector<double>& cell_grid = args.attributes.reals("cell_grid");
  run_recurrence(args, [&](double* gates, double* hidden, double* cell) {
    lstm.project(hidden, 0, 4, gates);
    for (int64_t i = 0; i < size; ++i) {
      const auto gate = [&](int64_t index) {
        return lstm.f(lstm.clip(gates[index * size + i] + peepholes[index * size + i] * cell[i]));
      };
      const double input = gate(0);
      const double forget = coupled ? 1 - input : gate(2);
      cell[i] = std::clamp(forget * cell[i] + input * lstm.g(lstm.clip(gates[3 * size + i])), -limit, limit);
      hidden[i] =
          on_grid_of(hidden_grid, gate(1) * lstm.h(cell[i]));  // The output gate looks at the new cell.
      cell[i] = on_grid_of(cell_grid, cell[i]);
    }
  });
}

Attributes recurrence_defaults(const char* first_activation, Attributes others = {}) {
  others.set("alphas", std::vector<double>(3));
  others.set("betas", std::vector<double>(3));
  others.set("clip", std::numeric_limits<double>::infinity());
  others.set("f", first_activation);
  others.set("g", "tanh");
  others.set("h", "tanh");
  others.set("reverse", int64_t{0});
  return others;
}

}  // namespace

GateFunction gate_function(const Attributes& attributes, int index) {
  return static_cast<GateFunction>(
      choose(attributes, std::array{"f", "g", "h"}[index],
             {"sigmoid", "tanh", "relu", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh",
              "hardsigmoid", "elu", "softsign", "softplus"}));
}

std::vector<OpDef> recurrent_ops() {
  return {
      {.name = "Rnn",
       .min_inputs = 2,
       .max_inputs = 4,
       .roles = {kDataInput, kWeightInput},
       .outputs = 2,
       .defaults = recurrence_defaults("tanh"),
       .rule = rnn_rule,
       .reference = rnn_reference},
      {.name = "Gru",
       .min_inputs = 2,
       .max_inputs = 5,
       .roles = {kDataInput, kWeightInput},
       .outputs = 2,
       .defaults = recurrence_defaults("sigmoid", {{"linear_before_reset", int64_t{0}}}),
       .rule = gru_rule,
       .reference = gru_reference},
      {.name = "Lstm",
       .min_inputs = 2,
       .max_inputs = 6,
       .roles = {kDataInput, kWeightInput},
       .outputs = 3,
       .defaults = recurrence_defaults("sigmoid", {{"cell_clip", std::numeric_limits<double>::infinity()},
                                                   {"cell_grid", std::vector<double>()},
                                                   {"hidden_grid", std::vector<double>()},
                                                   {"input_forget", int64_t{0}}}),
       .rule = lstm_rule,
       .reference = lstm_reference},
  };
}

}  // namespace npurt
