// The elementwise part of one step of a recurrent cell, for one item.
#pragma once

#include <cstdint>

#include "base/isa.h"

namespace npurt::cpu {

// What an LSTM does to its gates and new states, as the core op says.
struct StateLimits {
  struct Grid {
    float step = 0;  // Without one, nothing is rounded.
    float least = 0;
    float most = 0;
  };

  float gate_clip = 0;
  float cell_clip = 0;
  Grid hidden;
  Grid cell;
};

// Whole vectors are read and written, so each array has room for 15 more floats.
struct GateArgs {
  int64_t size;
  const float* input;      // [gates][size], in ONNX's order: what the step's input gives each gate.
  const float* recurrent;  // The same from the hidden state.
  float* hidden;
  float* other;   // An LSTM's cell, or a GRU's hidden state after its reset gate.
  float* update;  // Keeps a GRU's update gate over its second product, which overwrites whole panels.
  const StateLimits* limits;
};

using GateFunction = void (*)(const GateArgs&);

struct GateKernels {
  GateFunction rnn_tanh;
  GateFunction rnn_relu;
  GateFunction lstm;
  GateFunction limited_lstm;
  GateFunction gru_linear_before_reset;
  // The other kind of GRU multiplies what gru_reset writes, for the candidate that gru_after_reset reads.
  GateFunction gru_reset;
  GateFunction gru_after_reset;
};

GateKernels gate_kernels(Isa isa);

}  // namespace npurt::cpu
