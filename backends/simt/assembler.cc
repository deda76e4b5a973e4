#include "backends/simt/assembler.h"

#include <bit>
#include <limits>
#include <utility>

#include "base/error.h"
#include "formats/element.h"
#include "fusion/dvm/registry.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

struct Spelling {
  Opcode opcode;
  Op op;
};

constexpr std::array kOnFloats{
    Spelling{Opcode::kAdd, Op::kAdd},
    Spelling{Opcode::kSub, Op::kSub},
    Spelling{Opcode::kMul, Op::kMul},
    Spelling{Opcode::kDiv, Op::kDiv},
    Spelling{Opcode::kPow, Op::kPow},
    Spelling{Opcode::kMaximum, Op::kMax},
    Spelling{Opcode::kMinimum, Op::kMin},
    Spelling{Opcode::kNeg, Op::kNeg},
    Spelling{Opcode::kAbs, Op::kAbs},
    Spelling{Opcode::kExp, Op::kExp},
    Spelling{Opcode::kSin, Op::kSin},
    Spelling{Opcode::kCos, Op::kCos},
// clang-format off
#define NPURT_ROW(Name, name) Spelling{Opcode::k##Name, Op::k##Name},
    NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
    // clang-format on
    Spelling{Opcode::kLess, Op::kLess},
    Spelling{Opcode::kLessEqual, Op::kLessEqual},
    Spelling{Opcode::kEqual, Op::kEqual},
    Spelling{Opcode::kIsNan, Op::kIsNan},
    Spelling{Opcode::kIsFinite, Op::kIsFinite},
};

Reduction reduction_of(const dvm::Instruction& reduction) {
  if (reduction.opcode == Opcode::kReduceMax) return Reduction::kMax;
  return reduction.opcode == Opcode::kReduceMin ? Reduction::kMin : Reduction::kSum;
}

}  // namespace

int Assembler::add(Instruction instruction, std::array<int, 3> operands) {
  const auto line = static_cast<int>(lines_.size());
  lines_.push_back({instruction, operands, line});
  for (const int operand : operands) {
    if (operand >= 0) lines_[operand].last_use = line;
  }
  return line;
}

void Assembler::add_in_place(Instruction instruction, int total, int term) {
  lines_[add(instruction, {total, term, -1})].is_in_place = true;
}

// `half` is the word of a 64-bit element.
int Assembler::access(Op op, Place place, int half, int operand) {
  Instruction instruction{op, type_of(place.dtype)};
  if (is_wide(place.dtype)) {
    place = {place.buffer, DType::kI32, 2 * place.offset + half, place.strides};
    for (int64_t& stride : place.strides) stride *= 2;
  }
  instruction.b = static_cast<unsigned short>(launch_.places.size());
  place.strides = {walk_.describe(place, instruction, launch_.terms)};
  launch_.places.push_back(std::move(place));
  return add(instruction, {operand, -1, -1});
}

Assembler::Value Assembler::load(const Place& place) {
  const int low = access(Op::kLoad, place, 0, -1);
  if (place.dtype == DType::kI16) return wrapped({low}, place.dtype);
  return {low, is_wide(place.dtype) ? access(Op::kLoad, place, 1, -1) : -1};
}

void Assembler::store(const Place& place, Value value) {
  value = with_pairs(value, false);
  access(Op::kStore, place, 0, value.low);
  if (is_wide(place.dtype)) access(Op::kStore, place, 1, value.high);
}

Assembler::Value Assembler::full(DType dtype, double number) {
  alignas(double) std::array<std::byte, sizeof(double)> rounded{};
  store_double(dtype, rounded.data(), 0, number);
  if (is_float(dtype))
    return {word(std::bit_cast<Word>(static_cast<float>(load_double(dtype, rounded.data(), 0))))};
  const int64_t whole = load_int(dtype, rounded.data(), 0);
  return is_wide(dtype) ? long_constant(whole) : Value{word(static_cast<Word>(whole))};
}

Assembler::Value Assembler::cast(Value value, DType from, DType to) {
  if (is_float(from)) {
    if (to == DType::kF32) return value;
    if (is_float(to)) return {add(Op::kRoundTo, type_of(to), value.low)};
    return to == DType::kBool ? Value{add(Op::kFloatToBool, value.low)} : float_to_integer(value.low, to);
  }
  if (is_float(to)) return integer_to_float(value, from, to);
  if (to != DType::kBool) return wrapped(is_wide(to) ? widened(value, from) : value, to);
  value = with_pairs(value, false);
  return {
      add(Op::kIsZero, add(Op::kIsZero, is_wide(from) ? add(Op::kOr, value.low, value.high) : value.low))};
}

Assembler::Value Assembler::select(int condition, Value a, Value b) {
  a = with_pairs(a, false);
  b = with_pairs(b, false);
  const auto choose = [&](int first, int second) { return add({Op::kSelect}, {condition, first, second}); };
  return {choose(a.low, b.low), a.high >= 0 ? choose(a.high, b.high) : -1};
}

Assembler::Value Assembler::apply(const dvm::Instruction& instruction, DType source,
                                  const std::array<Value, 3>& operands) {
  Opcode opcode = instruction.opcode;
  Value a = operands[0];
  Value b = operands[1];
  if (opcode == Opcode::kBroadcast) return a;
  if (opcode == Opcode::kCast) return cast(a, source, instruction.dtype);
  if (opcode == Opcode::kSelect) return select(a.low, b, operands[2]);
  if (opcode == Opcode::kGreater || opcode == Opcode::kGreaterEqual) {
    opcode = opcode == Opcode::kGreater ? Opcode::kLess : Opcode::kLessEqual;
    std::swap(a, b);
  }
  if (!is_float(source)) return on_integers(opcode, source, a, b);
  const auto* spelling = std::ranges::find(kOnFloats, opcode, &Spelling::opcode);
  if (spelling == kOnFloats.end())
    fail(ErrorCode::kInternal, "the DVM has no {} on floats", dvm::mnemonic(opcode));
  return {add(spelling->op, type_of(instruction.dtype), a.low, b.low)};
}

Assembler::Value Assembler::start(const dvm::Instruction& reduction) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Reduction kind = reduction_of(reduction);
  if (!is_float(reduction.dtype)) return with_pairs(long_constant(neutral_integer(kind)), true);
  return full(DType::kF32, kind == Reduction::kMax ? -kInfinity : (kind == Reduction::kMin ? kInfinity : 0));
}

void Assembler::accumulate(const dvm::Instruction& reduction, Value total, Value term) {
  const Reduction kind = reduction_of(reduction);
  if (!is_float(reduction.dtype)) return accumulate_integers(kind, reduction.dtype, total, term);
  add_in_place({.op = Op::kAccumulate, .number = static_cast<Word>(kind)}, total.low, term.low);
}

Assembler::Value Assembler::finish(const dvm::Instruction& reduction, Value total, int64_t count) {
  const Reduction kind = reduction_of(reduction);
  if (!is_float(reduction.dtype)) return combine_integers(kind, reduction.dtype, total);
  const int combined = add({.op = Op::kCombine, .number = static_cast<Word>(kind)}, {total.low, -1, -1});
  const Type type = type_of(reduction.dtype);
  if (reduction.opcode == Opcode::kReduceMean)
    return {add(Op::kDiv, type, combined, full(DType::kF32, static_cast<double>(count)).low)};
  return {type == Type::kWord ? combined : add(Op::kRoundTo, type, combined)};
}

void Assembler::begin_pass() {
  if (is_streamed()) pass_start_ = add({Op::kFirstColumns});
}

// What the loop reads from before it must last through every round.
void Assembler::end_pass() {
  if (!is_streamed()) return;
  const int end = add({.op = Op::kNextColumns, .number = static_cast<Word>(pass_start_ + 1)});
  for (int line = 0; line < pass_start_; ++line) {
    if (lines_[line].last_use > pass_start_) lines_[line].last_use = end;
  }
}

Launch Assembler::assemble() && {
  std::vector<int> busy_until;  // For each register.
  for (int index = 0; index < std::ssize(lines_); ++index) {
    Line& line = lines_[index];
    Instruction& instruction = line.instruction;
    const auto register_of = [&](int operand) { return lines_[line.operands[operand]].instruction.result; };
    if (line.operands[0] >= 0) instruction.a = register_of(0);
    if (line.operands[1] >= 0) instruction.b = register_of(1);
    if (line.operands[2] >= 0) instruction.number = register_of(2);
    if (line.is_in_place) {
      instruction.result = instruction.a;
    } else if (instruction.op != Op::kStore && instruction.op != Op::kFirstColumns &&
               instruction.op != Op::kNextColumns) {
      auto slot = std::ranges::find_if(busy_until, [&](int until) { return until <= index; });
      if (slot == busy_until.end()) slot = busy_until.insert(slot, 0);
      *slot = line.last_use;
      instruction.result = static_cast<unsigned short>(slot - busy_until.begin());
    }
    launch_.code.push_back(instruction);
  }
  launch_.registers = static_cast<int>(busy_until.size());
  launch_.geometry = walk_.geometry();
  launch_.geometry.instructions = static_cast<Word>(lines_.size());
  return std::move(launch_);
}

}  // namespace npurt::simt
