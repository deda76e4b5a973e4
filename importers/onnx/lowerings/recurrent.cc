// RNN, GRU and LSTM.
#include <algorithm>
#include <array>
#include <cctype>

#include "graph/compose/recurrence.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

using compose::Cell;

struct Parameters {
  std::string_view activation;
  double alpha;
  std::optional<double> beta;
};

// The activations that take parameters, with their defaults.
constexpr std::array<Parameters, 6> kParameters{{{"affine", 1, 0},
                                                 {"elu", 1},
                                                 {"hardsigmoid", 0.2F, 0.5},
                                                 {"leakyrelu", 0.01F},
                                                 {"scaledtanh", 1, 1},
                                                 {"thresholdedrelu", 1}}};

// The listed alphas and betas go, in order, to those activations that take them.
void set_activations(const Lowering& node, const Cell& cell, size_t direction, Attributes& attributes) {
  std::vector<std::string> names = node.texts("activations");
  if (names.empty()) return;
  const size_t first = direction * cell.activations;
  node.require(names.size() >= first + cell.activations, "each direction needs {} activations",
               cell.activations);
  const std::vector<double> listed_alphas = node.reals("activation_alpha");
  const std::vector<double> listed_betas = node.reals("activation_beta");
  auto next_alpha = listed_alphas.begin();
  auto next_beta = listed_betas.begin();
  std::vector<double> alphas(3);
  std::vector<double> betas(3);
  for (size_t i = 0; i < first + cell.activations; ++i) {
    for (char& letter : names[i])
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const size_t slot = i % cell.activations;
    attributes.set(std::array{"f", "g", "h"}[slot], names[i]);
    const auto* taken = std::ranges::find(kParameters, names[i], &Parameters::activation);
    if (taken == kParameters.end()) continue;
    alphas[slot] = next_alpha != listed_alphas.end() ? *next_alpha++ : taken->alpha;
    if (taken->beta) betas[slot] = next_beta != listed_betas.end() ? *next_beta++ : *taken->beta;
  }
  attributes.set("alphas", alphas);
  attributes.set("betas", betas);
}

// `x` has its steps first. Returns the core op's outputs.
std::vector<ValueId> run_direction(Lowering& node, const Cell& cell, ValueId x, int64_t direction,
                                   bool reverse) {
  const auto own = [&](int input, int64_t axis = 0) {
    return node.has(input) ? node.add("Gather", {node.input(input), node.index(direction)}, {{"axis", axis}})
                           : kNoValue;
  };
  // B holds the input's bias, and then the recurrent one.
  const ValueId biases = node.has(3) ? node.reshape_to(own(3), {2, -1}) : kNoValue;
  const auto bias = [&](int64_t row) {
    return biases == kNoValue ? kNoValue : node.add("Gather", {biases, node.index(row)});
  };
  Attributes attributes = node.attributes_for(cell.op);
  attributes.set("reverse", int64_t{reverse});
  set_activations(node, cell, direction, attributes);
  const int64_t state_axis = node.flag("layout") ? 1 : 0;
  return compose::recurrence(node, cell,
                             {.x = x,
                              .input_weights = own(1),
                              .recurrent_weights = own(2),
                              .input_bias = bias(0),
                              .recurrent_bias = bias(1),
                              .hidden_state = own(5, state_axis),
                              .cell_state = own(6, state_axis),
                              .lengths = node.optional_input(4),
                              .peepholes = own(7)},
                             std::move(attributes));
}

// Input 0, provided that all inputs have the sizes that `directions` and hidden_size call for.
ValueId checked_input(Lowering& node, const Cell& cell, int64_t directions) {
  ValueId x = expect_rank(node, node.input(0), "X", 3);
  const ValueId hidden = node.has_attribute("hidden_size") ? node.list({node.integer("hidden_size")})
                                                           : node.size_list(node.input(2), 2);
  node.require(node.integer("hidden_size", 1) > 0, "hidden_size must be positive");
  const auto times = [&](int64_t factor) { return node.add("Mul", {hidden, node.index(factor)}); };
  const auto expect = [&](int input, std::string_view role, SizeLists sizes, int direction_axis = 0) {
    sizes.insert(sizes.begin() + direction_axis, node.list({directions}));
    x = expect_shape(node, x, role, node.optional_input(input), std::move(sizes));
  };
  const ValueId any = any_size(node);
  expect(1, "W", {times(cell.gates), any});
  expect(2, "R", {times(cell.gates), hidden});
  expect(3, "B", {times(2 * cell.gates)});
  expect(5, "initial_h", {any, hidden}, node.flag("layout") ? 1 : 0);
  expect(6, "initial_c", {any, hidden}, node.flag("layout") ? 1 : 0);
  expect(7, "P", {times(3)});
  return x;
}

template <const Cell& kCell>
void lower_recurrence(Lowering& node) {
  const std::string direction = node.text("direction", "forward");
  node.require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
               "direction '{}' is none of forward, reverse, bidirectional", direction);
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = node.flag("layout");
  node.require(node.integer("layout", 0) == int64_t{batch_first}, "layout must be 0 or 1");
  ValueId x = checked_input(node, kCell, directions);
  if (batch_first) x = node.transpose(x, {1, 0, 2});

  std::vector<std::vector<ValueId>> outputs(1 + kCell.states);
  for (int64_t index = 0; index < directions; ++index) {
    const std::vector<ValueId> results =
        run_direction(node, kCell, x, index, index == 1 || direction == "reverse");
    for (size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
  }
  for (int i = 0; i < std::ssize(outputs); ++i) {
    // The directions lie before the batch, or after it where the batch comes first.
    const int64_t axis = batch_first ? -2 : -3;
    for (ValueId& value : outputs[i]) {
      value = node.unsqueeze(batch_first && i == 0 ? node.transpose(value, {1, 0, 2}) : value, {axis});
    }
    node.set_output(i, directions == 1 ? outputs[i][0] : node.concat(outputs[i], axis));
  }
}

}  // namespace

std::vector<LoweringDef> recurrent_lowerings() {
  return {
      {"GRU",
       "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
       lower_recurrence<compose::kGru>},
      {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
       lower_recurrence<compose::kLstm>},
      {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout",
       lower_recurrence<compose::kRnn>},
  };
}

}  // namespace npurt::onnx
