// The DVM's functions of one float. A row X(Name, name) makes the op Name the instruction kName, whose
// mnemonic is `name`. The CPU computes it by name() in backends/cpu/vector_math.h, and a GPU by the row kName
// in backends/simt/operations.h.
#pragma once

#define NPURT_DVM_FUNCTIONS(X) \
  X(Sqrt, sqrt)                \
  X(Reciprocal, reciprocal)    \
  X(Expm1, expm1)              \
  X(Log, log)                  \
  X(Log1p, log1p)              \
  X(Round, round)              \
  X(Floor, floor)              \
  X(Ceil, ceil)                \
  X(Trunc, trunc)              \
  X(Sigmoid, sigmoid)          \
  X(Tanh, tanh)                \
  X(Erf, erf)                  \
  X(Gelu, gelu)                \
  X(GeluTanh, gelu_tanh)       \
  X(Silu, silu)
