// DVM bytecode: a fused kernel in SSA form over an iteration space of symbolic sizes. It says nothing of
// tiles, registers or threads, which each backend chooses.
//
// The first axes are the rows, which are independent of each other. Each instruction runs in a space: the
// rows, times a list of further axes, the columns. A reduction drops trailing columns and a broadcast
// adds them; a value without columns may be used in any space.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "fusion/dvm/functions.h"
#include "graph/graph.h"

namespace npurt::dvm {

enum class Opcode : uint8_t {
  kLoad,
  kStore,
  kResult,  // In an epilogue, what the matrix product, convolution or the like computed.
  kFull,
  kBroadcast,
  kCast,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kPow,
  kMaximum,
  kMinimum,
  kNeg,
  kAbs,
  kExp,
  kSin,
  kCos,
// clang-format off
#define NPURT_ROW(Name, name) k##Name,
  NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
  // clang-format on
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kEqual,
  kIsNan,
  kIsFinite,
  kAnd,
  kOr,
  kXor,
  kNot,
  kSelect,
  // Of integers alone.
  kMod,
  kFMod,
  kShiftLeft,
  kShiftRight,
  kReduceSum,
  kReduceMean,
  kReduceMax,
  kReduceMin,
};

inline bool is_reduction(Opcode opcode) { return opcode >= Opcode::kReduceSum; }

inline constexpr int kRowSpace = 0;

// f16 and bf16 values are only loaded, cast, broadcast and stored.
struct Instruction {
  Opcode opcode = Opcode::kFull;
  DType dtype = DType::kF32;  // Of the result.
  int space = kRowSpace;
  std::array<int, 3> operands{-1, -1, -1};  // Earlier instructions.
  int address = -1;                         // Of a load or store.
  double immediate = 0;                     // Of kFull; or one of the marks below.
};

// Marks a kReduceMean that a norm subtracts from its terms. The norm magnifies its error where the terms are
// nearly equal, so it is best summed from their differences.
inline constexpr double kCentre = 1;
// Marks a softmax's kExp. No operand is above 0, and the results count only beside 1.
inline constexpr double kSoftmaxWeight = 2;

// An element lies at offset + the sum of index x stride over all axes. A store whose stride along an
// axis is 0 writes at index 0 of that axis alone.
struct Address {
  ValueId buffer = kNoValue;
  Dim offset;
  Dims strides;

  bool operator==(const Address&) const = default;
};

// In an epilogue the axes are the result's, in order, and space 1 holds those of its last axis.
struct Program {
  Dims axes;
  int row_axes = 0;
  std::vector<std::vector<int>> spaces{{}};
  std::vector<Address> addresses;
  std::vector<Instruction> code;
};

std::string disassemble(const Program& program, const Graph& graph,
                        std::span<const std::string> symbol_names);

}  // namespace npurt::dvm
