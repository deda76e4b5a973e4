// The assembler's integers. A narrow one fills its word with its sign or with zeros. The machine has the
// commonest operations on words, and all of them on pairs of words, which serve every width.
#include <algorithm>
#include <limits>
#include <optional>

#include "backends/simt/assembler.h"
#include "base/error.h"
#include "fusion/dvm/registry.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

struct IntegerSpelling {
  Opcode opcode;
  std::optional<Op> on_words;
  Op on_pairs;
  bool compares = false;  // Its instructions take their operands as signed.
};

constexpr std::array kOnIntegers{
    IntegerSpelling{Opcode::kAdd, Op::kIntAdd, Op::kLongAdd},
    IntegerSpelling{Opcode::kSub, Op::kIntSub, Op::kLongSub},
    IntegerSpelling{Opcode::kMul, Op::kIntMul, Op::kLongMul},
    IntegerSpelling{Opcode::kAnd, Op::kAnd, Op::kAnd},
    IntegerSpelling{Opcode::kOr, Op::kOr, Op::kOr},
    IntegerSpelling{Opcode::kXor, Op::kXor, Op::kXor},
    IntegerSpelling{Opcode::kEqual, Op::kIntEqual, Op::kLongEqual},
    IntegerSpelling{Opcode::kLess, Op::kIntLess, Op::kLongLess, true},
    IntegerSpelling{Opcode::kLessEqual, Op::kIntLessEqual, Op::kLongLessEqual, true},
    IntegerSpelling{Opcode::kMaximum, Op::kIntMax, Op::kLongMax, true},
    IntegerSpelling{Opcode::kMinimum, Op::kIntMin, Op::kLongMin, true},
    IntegerSpelling{Opcode::kShiftLeft, std::nullopt, Op::kLongShiftLeft},
    IntegerSpelling{Opcode::kShiftRight, std::nullopt, Op::kLongShiftRight},
    IntegerSpelling{Opcode::kDiv, std::nullopt, Op::kLongDivide},
    IntegerSpelling{Opcode::kMod, std::nullopt, Op::kLongDivide},
    IntegerSpelling{Opcode::kFMod, std::nullopt, Op::kLongDivide},
};

Division division_of(Opcode opcode, DType dtype) {
  if (opcode == Opcode::kDiv)
    return is_signed_integer(dtype) ? Division::kQuotient : Division::kUnsignedQuotient;
  if (!is_signed_integer(dtype)) return Division::kUnsignedMod;
  return opcode == Opcode::kMod ? Division::kMod : Division::kFMod;
}

Op step_of(Reduction reduction) {
  if (reduction == Reduction::kSum) return Op::kLongAdd;
  return reduction == Reduction::kMax ? Op::kLongMax : Op::kLongMin;
}

}  // namespace

Assembler::Value Assembler::long_constant(int64_t number) {
  return {word(static_cast<Word>(number)), word(static_cast<Word>(number >> 32))};
}

Assembler::Value Assembler::with_pairs(Value value, bool is_paired) {
  if (value.is_paired == is_paired) return value;
  return {add(Op::kEvens, value.low, value.high), add(Op::kOdds, value.low, value.high), is_paired};
}

int Assembler::low_word(Value value) {
  return value.is_paired ? add(Op::kEvens, value.low, value.high) : value.low;
}

Assembler::Value Assembler::widened(Value value, DType dtype) {
  if (is_wide(dtype)) return value;
  return {value.low, is_signed_integer(dtype) ? add(Op::kSignWord, value.low) : word(0)};
}

// With its top bit flipped, a uint64 has the order of an int64.
Assembler::Value Assembler::ordered(Value value, DType dtype) {
  if (dtype != DType::kU64) return value;
  value = with_pairs(value, false);
  return {value.low, add(Op::kXor, value.high, word(Word{1} << 31))};
}

Assembler::Value Assembler::wrapped(Value value, DType dtype) {
  if (is_wide(dtype)) return value;
  const int low = low_word(value);
  if (dtype_bits(dtype) == 32 || dtype == DType::kBool) return {low};
  return {add(dtype == DType::kI16 ? Op::kWrapShort : Op::kWrap, type_of(dtype), low)};
}

Assembler::Value Assembler::on_pairs(Op op, Value a, Value b, Word number) {
  a = with_pairs(a, true);
  b = b.low < 0 ? a : with_pairs(b, true);
  const Instruction instruction{.op = op, .number = number};
  return {add(instruction, {a.low, b.low, -1}), add(instruction, {a.high, b.high, -1}), true};
}

Assembler::Value Assembler::on_integers(Opcode opcode, DType dtype, Value a, Value b) {
  if (opcode == Opcode::kNot) return {add(Op::kIsZero, a.low)};
  if (opcode == Opcode::kAbs && !is_signed_integer(dtype)) return a;
  if (opcode == Opcode::kAbs || opcode == Opcode::kNeg) {
    if (!is_wide(dtype))
      return wrapped({add(opcode == Opcode::kAbs ? Op::kIntAbs : Op::kIntNeg, a.low)}, dtype);
    const int zero = word(0);
    a = with_pairs(a, true);
    const Value negated = on_pairs(Op::kLongSub, {zero, zero, true}, a);
    return opcode == Opcode::kNeg ? negated : on_pairs(Op::kLongMax, a, negated);
  }
  const auto* spelling = std::ranges::find(kOnIntegers, opcode, &IntegerSpelling::opcode);
  if (spelling == kOnIntegers.end())
    fail(ErrorCode::kInternal, "the DVM has no {} on integers", dvm::mnemonic(opcode));
  const bool gives_bool = opcode == Opcode::kEqual || opcode == Opcode::kLess || opcode == Opcode::kLessEqual;
  const DType result = gives_bool ? DType::kBool : dtype;
  if (spelling->on_words && !is_wide(dtype) && !(spelling->compares && dtype == DType::kU32))
    return wrapped({add(*spelling->on_words, a.low, b.low)}, result);

  const DType order = spelling->compares ? dtype : DType::kI64;
  a = ordered(widened(a, dtype), order);
  b = ordered(widened(b, dtype), order);
  const Op op = opcode == Opcode::kShiftRight && !is_signed_integer(dtype) ? Op::kUnsignedShiftRight
                                                                           : spelling->on_pairs;
  const Value value =
      on_pairs(op, a, b, op == Op::kLongDivide ? static_cast<Word>(division_of(opcode, dtype)) : 0);
  return wrapped(gives_bool ? value : ordered(value, order), result);
}

Assembler::Value Assembler::integer_to_float(Value value, DType from, DType to) {
  if (dtype_bits(from) < 32 || (from == DType::kI32 && to == DType::kF32))
    return {add(Op::kIntToFloat, type_of(to), value.low)};
  const Word conversion =
      (is_signed_integer(from) ? 0 : Word{kOfUnsigned}) | (to == DType::kF32 ? 0 : Word{kToOdd});
  return cast({low_word(on_pairs(Op::kLongConvert, widened(value, from), {}, conversion))}, DType::kF32, to);
}

Assembler::Value Assembler::float_to_integer(int value, DType to) {
  if (dtype_bits(to) == 8 || to == DType::kI32) return {add(Op::kFloatToInt, type_of(to), value)};
  if (dtype_bits(to) == 16) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const int whole = add(Op::kFloatToInt, value);
    const int raised = add(Op::kIntMax, whole, full(to, -kInfinity).low);
    return {add(Op::kIntMin, raised, full(to, kInfinity).low)};
  }
  const Value whole = on_pairs(Op::kLongConvert, {value, value}, {},
                               kFromFloat | (is_signed_integer(to) ? 0 : Word{kOfUnsigned}));
  if (is_wide(to)) return whole;
  const Value words = with_pairs(whole, false);
  return select(words.high, {word(~Word{0})}, {words.low});
}

int64_t Assembler::neutral_integer(Reduction reduction) {
  using Limits = std::numeric_limits<int64_t>;
  return reduction == Reduction::kSum ? 0 : (reduction == Reduction::kMax ? Limits::min() : Limits::max());
}

void Assembler::accumulate_integers(Reduction reduction, DType dtype, Value total, Value term) {
  term = widened(term, dtype);
  term = with_pairs(reduction == Reduction::kSum ? term : ordered(term, dtype), false);
  const auto padded = [&](int words, int shift) {
    return add({.op = Op::kPad, .number = static_cast<Word>(neutral_integer(reduction) >> shift)},
               {words, -1, -1});
  };
  term = with_pairs({padded(term.low, 0), padded(term.high, 32)}, true);
  add_in_place({step_of(reduction)}, total.low, term.low);
  add_in_place({step_of(reduction)}, total.high, term.high);
}

Assembler::Value Assembler::combine_integers(Reduction reduction, DType dtype, Value total) {
  const auto combined = [&](int pairs) {
    return add({.op = Op::kCombineLongs, .number = static_cast<Word>(reduction)}, {pairs, -1, -1});
  };
  if (walk_.geometry().lanes_are_columns != 0) {
    total.low = total.high = combined(add(step_of(reduction), total.low, total.high));
  } else {
    total = {combined(total.low), combined(total.high), true};
  }
  return wrapped(reduction == Reduction::kSum ? total : ordered(total, dtype), dtype);
}

}  // namespace npurt::simt
