// A group of nodes as expressions over shared loop axes: the step between the graph and bytecode.
#pragma once

#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/function_ref.h"
#include "fusion/dvm/bytecode.h"
#include "fusion/dvm/loop_axes.h"
#include "fusion/planning.h"

namespace npurt::dvm {

struct Term {
  // `stride` belongs to the innermost leaf of `axes`; the others follow densely.
  struct Run {
    AxisList axes;
    Dim stride;
  };

  Opcode opcode = Opcode::kFull;
  DType dtype = DType::kF32;
  std::array<int, 3> operands{-1, -1, -1};
  double immediate = 0;
  AxisList reduced;

  // Of a load or store.
  ValueId buffer = kNoValue;
  Dim offset;
  std::vector<Run> runs;
};

struct Trace {
  LoopAxes axes;
  std::vector<Term> terms;
  std::vector<AxisList> tensors;  // The axes of every tensor in the group.

  bool reused_columns = false;

  // In an epilogue.
  bool has_result = false;
  AxisList result_rows;
  AxisList result_columns;
};

// Why a group is no kernel.
using Refusal = std::string_view;

// `nodes` ascend, and at most one is tuned. `is_stored` tells the values that others read. With
// `reuses_columns`, a broadcast axis is taken for an earlier reduction's of the same size, so that a norm's
// second pass walks the same columns as its first. Where the sizes agree by chance, that may spoil the
// kernel.
std::variant<Trace, Refusal> trace_group(const Planning& planning, std::span<const int> nodes,
                                         FunctionRef<bool(ValueId)> is_stored, bool reuses_columns);

std::variant<Program, Refusal> emit_program(const Trace& trace);

}  // namespace npurt::dvm
