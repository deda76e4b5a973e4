#include "backends/cpu/vm/match_requantization.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/vm/interpreter.h"
#include "base/aligned_buffer.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

constexpr int64_t kByteValues = 256;

bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

// Appends to `to` what computes `value` from the values that `copies` has already.
int copy_instructions(const dvm::Program& from, int value, std::vector<int>& copies, dvm::Program& to) {
  if (copies[value] >= 0) return copies[value];
  dvm::Instruction instruction = from.code[value];
  instruction.space = dvm::kRowSpace;
  for (int& operand : instruction.operands) {
    if (operand >= 0) operand = copy_instructions(from, operand, copies, to);
  }
  to.code.push_back(instruction);
  return copies[value] = static_cast<int>(to.code.size()) - 1;
}

// `value` for each pattern of the bits of `byte`.
std::vector<std::byte> tabulate(const dvm::Program& program, int byte, int value, Isa isa) {
  dvm::Program function{.axes = {kByteValues}, .row_axes = 1, .addresses = {{0, 0, {1}}, {1, 0, {1}}}};
  function.code.push_back({.opcode = Opcode::kLoad, .dtype = program.code[byte].dtype, .address = 0});
  std::vector<int> copies(program.code.size(), -1);
  copies[byte] = 0;
  const int result = copy_instructions(program, value, copies, function);
  const DType dtype = program.code[value].dtype;
  function.code.push_back(
      {.opcode = Opcode::kStore, .dtype = dtype, .operands = {result, -1, -1}, .address = 1});

  std::array<uint8_t, kByteValues> bytes{};
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<std::byte> table(byte_size(dtype, kByteValues));
  const std::array buffers{reinterpret_cast<std::byte*>(bytes.data()), table.data()};
  const Schedule schedule(function, isa);
  const LoopNest nest = make_loop_nest(schedule, {}, false);
  const TileShape shape{.columns = kByteValues};
  const AlignedBuffer scratch(Interpreter::scratch_bytes(schedule, shape));
  Interpreter(schedule, nest, shape, buffers.data(), scratch.data())
      .run(schedule.whole, {.columns = kByteValues});
  return table;
}

bool is_identity(const std::vector<std::byte>& table) {
  for (size_t i = 0; i < table.size(); ++i) {
    if (table[i] != static_cast<std::byte>(i)) return false;
  }
  return true;
}

class RequantizationMatcher {
 public:
  RequantizationMatcher(const dvm::Program& program, Isa isa)
      : program_(program), code_(program.code), isa_(isa), places_(code_.size()) {
    for (const dvm::Instruction& instruction : code_) facts_.push_back(facts_of(instruction));
  }

  std::optional<RequantizingProgram> run() && {
    for (const dvm::Instruction& store : code_) {
      if (store.opcode == Opcode::kStore && !add_store(store)) return std::nullopt;
    }
    return std::move(found_);
  }

 private:
  using Place = RequantizingProgram::Place;
  using Pass = RequantizingProgram::Pass;
  using Operation = Requantization::Operation;

  static constexpr int kConstant = -1;
  static constexpr int kMixed = -2;

  struct Facts {
    int byte = kConstant;  // The earliest byte on which alone the value depends.
    bool uses_result = false;
  };

  Facts facts_of(const dvm::Instruction& instruction) const {
    const Opcode opcode = instruction.opcode;
    const bool is_map = opcode != Opcode::kLoad && opcode != Opcode::kResult &&
                        opcode != Opcode::kBroadcast && !dvm::is_reduction(opcode);
    Facts facts{is_map ? kConstant : kMixed, opcode == Opcode::kResult};
    for (const int operand : instruction.operands) {
      if (operand < 0 || facts_[operand].byte == kConstant) continue;
      facts.byte =
          facts.byte == kConstant || facts.byte == facts_[operand].byte ? facts_[operand].byte : kMixed;
      facts.uses_result |= facts_[operand].uses_result;
    }
    if (facts.byte == kMixed && is_byte(instruction.dtype)) facts.byte = static_cast<int>(facts_.size());
    return facts;
  }

  bool is(int value, Opcode opcode) const {
    return code_[value].opcode == opcode && code_[value].dtype == DType::kF32;
  }

  std::optional<float> number(int value) const {
    const auto found = static_cast<float>(code_[value].immediate);
    return is(value, Opcode::kFull) && std::isfinite(found) ? std::optional(found) : std::nullopt;
  }

  // Moves `value` past an operation with a finite number, and returns that.
  float past(int& value, Opcode opcode, float neutral) const {
    const int first_side = opcode == Opcode::kSub || opcode == Opcode::kDiv ? 1 : 0;
    for (int side = 1; is(value, opcode) && side >= first_side; --side) {
      if (const std::optional<float> found = number(code_[value].operands[side])) {
        value = code_[value].operands[1 - side];
        return *found;
      }
    }
    return neutral;
  }

  std::optional<int32_t> past_zero_point(int& value, Opcode opcode) const {
    const float zero = past(value, opcode, 0);
    return zero == std::floor(zero) && std::abs(zero) <= 255 ? std::optional(static_cast<int32_t>(zero))
                                                             : std::nullopt;
  }

  // Moves from a byte to the float that it is the quantization of.
  bool past_rounding(int& value, Requantization& steps) const {
    if (code_[value].opcode != Opcode::kCast) return false;
    ByteRounding& rounding = steps.rounding.emplace();
    rounding.is_signed = code_[value].dtype == DType::kI8;
    value = code_[value].operands[0];
    const std::optional<int32_t> zero = past_zero_point(value, Opcode::kAdd);
    if (!zero || !is(value, Opcode::kRound)) return false;
    rounding.zero_point = *zero;
    value = code_[value].operands[0];
    steps.divisor = past(value, Opcode::kDiv, 1);
    // Dividing by a positive number keeps the order, so the bounds may follow it.
    rounding.highest = past(value, Opcode::kMinimum, rounding.highest) / steps.divisor;
    rounding.lowest = past(value, Opcode::kMaximum, rounding.lowest) / steps.divisor;
    return steps.divisor > 0;
  }

  // Moves past an operation with a second tensor, and returns that or -1.
  int past_operation(int& value, Operation& operation) const {
    if (facts_[value].byte != kMixed) return -1;
    if (is(value, Opcode::kSelect)) {
      const auto [condition, negative, x] = code_[value].operands;
      const dvm::Instruction& test = code_[condition];
      const std::array<int, 3>& factors = code_[negative].operands;
      if (test.opcode != Opcode::kLess || test.operands[0] != x || number(test.operands[1]) != 0.0F ||
          !is(negative, Opcode::kMul) || (factors[0] != x && factors[1] != x))
        return -1;
      operation = Operation::kMultiplyNegatives;
      value = x;
      return factors[factors[0] == x ? 1 : 0];
    }
    const auto [a, b, none] = code_[value].operands;
    if ((!is(value, Opcode::kAdd) && !is(value, Opcode::kMul)) || number(a) || number(b)) return -1;
    operation = is(value, Opcode::kAdd) ? Operation::kAdd : Operation::kMultiply;
    value = facts_[a].uses_result ? a : b;
    return facts_[a].uses_result ? b : a;
  }

  // Where a float is read. Only a source has a `table`, and may be the result.
  std::optional<Place> place_of_floats(int value, Widening& widening, std::vector<std::byte>* table) {
    int from = value;
    widening.scale = past(from, Opcode::kMul, 1);
    if (is(from, Opcode::kLoad)) return Place{.address = code_[from].address};
    if (is(from, Opcode::kResult) && table != nullptr) return Place();
    const std::optional<int32_t> zero = past_zero_point(from, Opcode::kSub);
    if (const int byte = code_[from].operands[0];
        zero && is(from, Opcode::kCast) && is_byte(code_[byte].dtype)) {
      widening.kind = code_[byte].dtype == DType::kI8 ? Widening::Kind::kSigned : Widening::Kind::kUnsigned;
      widening.zero_point = *zero;
      return place_of_bytes(byte);
    }
    if (facts_[value].byte < 0 || table == nullptr) return std::nullopt;
    widening = {.kind = Widening::Kind::kTable};
    *table = tabulate(program_, facts_[value].byte, value, isa_);
    return place_of_bytes(facts_[value].byte);
  }

  // The pass that computes `value`, without its target. Those of its operands are added.
  std::optional<Pass> arithmetic_pass(int value) {
    Pass pass;
    Requantization& steps = pass.steps.emplace();
    if (is_byte(code_[value].dtype) ? !past_rounding(value, steps) : code_[value].dtype != DType::kF32)
      return std::nullopt;
    const int second = past_operation(value, steps.operation);
    const std::optional<Place> source = place_of_floats(value, steps.source, &pass.table);
    const std::optional<Place> operand =
        second < 0 ? Place() : place_of_floats(second, steps.operand, nullptr);
    if (!source || !operand) return std::nullopt;
    pass.source = *source;
    pass.operand = *operand;
    return pass;
  }

  // Adds the passes that compute it, unless earlier ones did.
  std::optional<Place> place_of_bytes(int value) {
    if (places_[value] || facts_[value].byte < 0) return places_[value];
    if (code_[value].opcode == Opcode::kLoad) return Place{.address = code_[value].address};
    std::optional<Pass> pass;
    if (const int byte = facts_[value].byte; byte == value) {
      pass = arithmetic_pass(value);
    } else if (const std::optional<Place> source = place_of_bytes(byte)) {
      pass = Pass{.table = tabulate(program_, byte, value, isa_), .source = *source};
      if (is_identity(pass->table)) return places_[value] = source;
    }
    if (!pass) return std::nullopt;
    pass->target = {.slot = found_.slots++};
    found_.passes.push_back(std::move(*pass));
    return places_[value] = found_.passes.back().target;
  }

  // Lets the pass that fills a slot write to an address, and the others read from there.
  void replace_slot(int slot, Place address) {
    for (Pass& pass : found_.passes) {
      for (Place* place : {&pass.source, &pass.operand, &pass.target}) {
        if (place->slot == slot) *place = address;
      }
    }
    for (std::optional<Place>& place : places_) {
      if (place && place->slot == slot) place = address;
    }
  }

  bool add_store(const dvm::Instruction& store) {
    const int value = store.operands[0];
    std::optional<Pass> pass;
    if (!is_byte(store.dtype)) {
      pass = arithmetic_pass(value);
    } else if (const std::optional<Place> source = place_of_bytes(value); source && source->slot >= 0) {
      replace_slot(source->slot, {.address = store.address});
      return true;
    } else if (source) {
      pass = Pass{.source = *source};
    }
    if (!pass) return false;
    pass->target = {.address = store.address};
    found_.passes.push_back(std::move(*pass));
    return true;
  }

  const dvm::Program& program_;
  const std::vector<dvm::Instruction>& code_;
  Isa isa_;
  std::vector<Facts> facts_;
  std::vector<std::optional<Place>> places_;  // Of the bytes that passes compute.
  RequantizingProgram found_;
};

}  // namespace

std::optional<RequantizingProgram> match_requantization(const dvm::Program& program, Isa isa) {
  const auto makes_bytes = [](const dvm::Instruction& instruction) { return is_byte(instruction.dtype); };
  const auto count = [&](Opcode opcode) {
    return std::ranges::count(program.code, opcode, &dvm::Instruction::opcode);
  };
  // The VM is as quick on bytes that are not quantized.
  const bool rounds_alone =
      count(Opcode::kResult) == 0 && program.spaces.size() == 1 && count(Opcode::kRound) > 0;
  if ((count(Opcode::kResult) != 1 && !rounds_alone) || std::ranges::none_of(program.code, makes_bytes))
    return std::nullopt;
  return RequantizationMatcher(program, isa).run();
}

}  // namespace npurt::cpu
