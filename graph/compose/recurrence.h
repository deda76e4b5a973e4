// RNN, GRU and LSTM. One direction of a layer is a matrix product over all steps, and then the recurrence.
#pragma once

#include "graph/compose/composer.h"

namespace npurt::compose {

struct Cell {
  std::string_view op;  // Of graph/ops/nn/recurrent.cc.
  int64_t gates;
  int states;
  size_t activations;
};

inline constexpr Cell kRnn{.op = "Rnn", .gates = 1, .states = 1, .activations = 1};
// The gates are update, reset and candidate.
inline constexpr Cell kGru{.op = "Gru", .gates = 3, .states = 1, .activations = 2};
// The gates are input, output, forget and candidate.
inline constexpr Cell kLstm{.op = "Lstm", .gates = 4, .states = 2, .activations = 3};

// All but the first three may be left out.
struct RecurrenceOperands {
  ValueId x;                          // [T, B, I]
  ValueId input_weights;              // [gates H, I]
  ValueId recurrent_weights;          // [gates H, H]
  ValueId input_bias = kNoValue;      // [gates H]
  ValueId recurrent_bias = kNoValue;  // [gates H]
  ValueId hidden_state = kNoValue;    // [B, H]
  ValueId cell_state = kNoValue;      // [B, H], of an LSTM.
  ValueId lengths = kNoValue;         // [B]
  ValueId peepholes = kNoValue;       // [3 H], of an LSTM.
};

// Gives the output of each step as [T, B, H], and then the last states. The attributes are the core op's.
std::vector<ValueId> recurrence(Composer& graph, const Cell& cell, const RecurrenceOperands& operands,
                                Attributes attributes);

// For weights or a bias with its gates in another order. `order` lists where each of the cell's gates is.
ValueId reorder_gates(Composer& graph, ValueId stacked, const std::vector<int64_t>& order);

}  // namespace npurt::compose
