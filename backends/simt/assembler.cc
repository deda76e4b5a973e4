#include "backends/simt/assembler.h"

#include <bit>
#include <limits>

#include "base/error.h"
#include "formats/element.h"
#include "fusion/dvm/registry.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

struct Spelling {
  Opcode opcode;
  Op on_floats;
  Op on_integers = on_floats;
  bool swaps = false;
};

constexpr std::array kSpellings{
    Spelling{Opcode::kAdd, Op::kAdd, Op::kIntAdd},
    Spelling{Opcode::kSub, Op::kSub, Op::kIntSub},
    Spelling{Opcode::kMul, Op::kMul, Op::kIntMul},
    Spelling{Opcode::kDiv, Op::kDiv},
    Spelling{Opcode::kPow, Op::kPow},
    Spelling{Opcode::kMaximum, Op::kMax, Op::kIntMax},
    Spelling{Opcode::kMinimum, Op::kMin, Op::kIntMin},
    Spelling{Opcode::kNeg, Op::kNeg, Op::kIntNeg},
    Spelling{Opcode::kAbs, Op::kAbs, Op::kIntAbs},
    Spelling{Opcode::kExp, Op::kExp},
    Spelling{Opcode::kSin, Op::kSin},
    Spelling{Opcode::kCos, Op::kCos},
// clang-format off
#define NPURT_ROW(Name, name) Spelling{Opcode::k##Name, Op::k##Name},
    NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
    // clang-format on
    Spelling{Opcode::kLess, Op::kLess, Op::kIntLess},
    Spelling{Opcode::kLessEqual, Op::kLessEqual, Op::kIntLessEqual},
    Spelling{Opcode::kGreater, Op::kLess, Op::kIntLess, true},
    Spelling{Opcode::kGreaterEqual, Op::kLessEqual, Op::kIntLessEqual, true},
    Spelling{Opcode::kEqual, Op::kEqual, Op::kIntEqual},
    Spelling{Opcode::kIsNan, Op::kIsNan},
    Spelling{Opcode::kIsFinite, Op::kIsFinite},
    Spelling{Opcode::kAnd, Op::kAnd},
    Spelling{Opcode::kOr, Op::kOr},
    Spelling{Opcode::kXor, Op::kXor},
    Spelling{Opcode::kNot, Op::kIsZero},
    Spelling{Opcode::kSelect, Op::kSelect},
};

bool is_wide(DType dtype) { return dtype_bits(dtype) == 64; }

Word reduction_number(Opcode opcode) {
  return static_cast<Word>(opcode == Opcode::kReduceMax
                               ? Reduction::kMax
                               : (opcode == Opcode::kReduceMin ? Reduction::kMin : Reduction::kSum));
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
  return {low, is_wide(place.dtype) ? access(Op::kLoad, place, 1, -1) : -1};
}

void Assembler::store(const Place& place, Value value) {
  access(Op::kStore, place, 0, value.low);
  if (is_wide(place.dtype)) access(Op::kStore, place, 1, value.high);
}

int Assembler::full(DType dtype, double number) {
  if (!is_float(dtype)) return add({.number = static_cast<Word>(static_cast<int64_t>(number))});
  std::array<std::byte, sizeof(double)> rounded{};
  store_double(dtype, rounded.data(), 0, number);
  return add({.number = std::bit_cast<Word>(static_cast<float>(load_double(dtype, rounded.data(), 0)))});
}

Assembler::Value Assembler::cast(Value value, DType from, DType to) {
  const Type type = type_of(to);
  if (is_float(from)) {
    if (to == DType::kF32) return value;
    if (is_wide(to)) return {add(Op::kFloatToLow, type, value.low), add(Op::kFloatToHigh, type, value.low)};
    return {add(is_float(to) ? Op::kRoundTo : (to == DType::kBool ? Op::kFloatToBool : Op::kFloatToInt), type,
                value.low)};
  }
  if (to == DType::kBool) {
    const int bits = is_wide(from) ? add(Op::kOr, Type::kWord, value.low, value.high) : value.low;
    return {add(Op::kIsZero, type, add(Op::kIsZero, type, bits))};
  }
  if (!is_float(to) && !is_wide(to)) return {add(Op::kWrap, type, value.low)};
  if (!is_wide(from)) value.high = add(Op::kSignWord, Type::kWord, value.low);
  return is_float(to) ? Value{add(Op::kLongToFloat, type, value.low, value.high)} : value;
}

Assembler::Value Assembler::apply(const dvm::Instruction& instruction, DType source,
                                  const std::array<Value, 3>& operands) {
  if (instruction.opcode == Opcode::kBroadcast) return operands[0];
  if (instruction.opcode == Opcode::kCast) return cast(operands[0], source, instruction.dtype);
  const auto* spelling = std::ranges::find(kSpellings, instruction.opcode, &Spelling::opcode);
  if (spelling == kSpellings.end() || is_wide(source) || is_wide(instruction.dtype)) {
    fail(ErrorCode::kUnsupported, "the device's DVM has no {} on {}; use the device 'cpu'",
         dvm::mnemonic(instruction.opcode), dtype_name(source));
  }
  const int first = spelling->swaps ? 1 : 0;
  return {add({is_float(source) ? spelling->on_floats : spelling->on_integers, type_of(instruction.dtype)},
              {operands[first].low, operands[1 - first].low, operands[2].low})};
}

int Assembler::start(Opcode reduction) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return full(DType::kF32, reduction == Opcode::kReduceMax
                               ? -kInfinity
                               : (reduction == Opcode::kReduceMin ? kInfinity : 0));
}

void Assembler::accumulate(Opcode reduction, int total, int operand) {
  add({.op = Op::kAccumulate, .number = reduction_number(reduction)}, {total, operand, -1});
}

int Assembler::finish(const dvm::Instruction& reduction, int total, int64_t count) {
  const int combined =
      add({.op = Op::kCombine, .number = reduction_number(reduction.opcode)}, {total, -1, -1});
  const Type type = type_of(reduction.dtype);
  if (reduction.opcode == Opcode::kReduceMean)
    return add(Op::kDiv, type, combined, full(DType::kF32, static_cast<double>(count)));
  return type == Type::kWord ? combined : add(Op::kRoundTo, type, combined);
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
    if (instruction.op == Op::kAccumulate) {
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
