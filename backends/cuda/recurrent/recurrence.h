// The prebuilt kernel for one direction of an LSTM, a GRU or a plain recurrence.
#pragma once

#include "backends/cuda/gpu/elements.h"

#include "graph/ops/nn/gate_functions.h"

namespace npurt::cuda {

struct GateActivation {
  using Kind = GateFunction;

  Kind kind = Kind::kTanh;
  float alpha = 0;
  float beta = 0;
};

// The operands are those of graph/ops/nn/recurrent.cc, dense and in float32.
struct RecurrenceProblem {
  // A GRU that resets before its product needs all reset gates first, and so two phases for each step.
  enum class Cell { kRnn, kGru, kGruResetFirst, kLstm };

  Cell cell = Cell::kRnn;
  int gates = 1;
  int steps = 0;
  int batch = 0;
  int size = 0;
  bool is_reversed = false;
  bool couples_gates = false;
  float clip = 0;
  float cell_clip = 0;
  GateActivation f, g, h;
  Element length_element;

  char* x = nullptr;
  char* weights = nullptr;
  // These may be null.
  char* first_hidden = nullptr;
  char* lengths = nullptr;
  char* first_cell = nullptr;
  char* extras = nullptr;  // A GRU's recurrent bias, or an LSTM's peepholes.

  char* y = nullptr;
  char* last_hidden = nullptr;
  char* last_cell = nullptr;
  char* between_phases = nullptr;  // [batch, 2, size]: the reset state, and the update gate.

  const char* length_text = nullptr;
  IndexFault* fault = nullptr;
};

cudaError_t recur(const RecurrenceProblem& problem, cudaStream_t stream);

}  // namespace npurt::cuda
