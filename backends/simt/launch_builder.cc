#include "backends/simt/launch_builder.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/simt/assembler.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

// The instructions that `stores` depend on, and they themselves.
std::vector<bool> find_needed(const BoundProgram& program, const Numbers& stores) {
  std::vector<bool> needed(program.code.size());
  for (const int store : stores) needed[store] = true;
  for (auto index = std::ssize(needed) - 1; index >= 0; --index) {
    for (const int operand : program.code[index].operands) {
      if (needed[index] && operand >= 0) needed[operand] = true;
    }
  }
  return needed;
}

// The largest comes first: the one to write or, in a reduction, to read.
std::vector<Place> places_in_use(const BoundProgram& program, const std::vector<bool>& needed, bool reduces) {
  std::vector<Place> places;
  std::pair<int64_t, bool> best{0, false};
  for (size_t index = 0; index < needed.size(); ++index) {
    const dvm::Instruction& access = program.code[index];
    if (!needed[index] || access.address < 0) continue;
    const Place& place = places.emplace_back(program.places[access.address]);
    std::pair<int64_t, bool> weight{1, (access.opcode == Opcode::kLoad) == reduces};
    for (size_t axis = 0; axis < program.axes.size(); ++axis)
      weight.first *= place.strides[axis] != 0 ? program.axes[axis] : 1;
    if (weight <= best) continue;
    best = weight;
    std::swap(places.front(), places.back());
  }
  return places;
}

class LaunchBuilder {
 public:
  LaunchBuilder(const BoundProgram& program, const Numbers& rows, const Numbers& columns, Numbers stores,
                const Parts& parts)
      : program_(program),
        stores_(std::move(stores)),
        needed_(find_needed(program, stores_)),
        assembler_(
            Walk(program.axes, rows, columns, places_in_use(program, needed_, !columns.empty()), parts)),
        has_columns_(needed_.size()),
        values_(needed_.size()) {
    for (const int axis : columns) column_count_ *= program.axes[axis];
    for (size_t index = 0; index < needed_.size(); ++index) {
      const dvm::Instruction& instruction = program.code[index];
      if (instruction.address >= 0) {
        has_columns_[index] = assembler_.walk().has_columns(program.places[instruction.address]);
      } else if (!dvm::is_reduction(instruction.opcode)) {
        has_columns_[index] = std::ranges::any_of(
            instruction.operands, [&](int operand) { return operand >= 0 && has_columns_[operand]; });
      }
    }
  }

  Launch build() && {
    Numbers in_pass;
    for (const int store : stores_) {
      if (has_columns_[store] && assembler_.is_streamed()) {
        in_pass.push_back(store);
      } else {
        value(store);
      }
    }
    if (!in_pass.empty()) pass(in_pass, [] {});
    return std::move(assembler_).assemble();
  }

 private:
  // Computes `results` for all columns. What they need of the row is computed before.
  void pass(const Numbers& results, FunctionRef<void()> consume) {
    if (assembler_.is_streamed()) {
      std::vector<bool> seen(needed_.size());
      for (const int result : results) hoist(result, seen);
    }
    assembler_.begin_pass();
    for (const int result : results) value(result);
    consume();
    assembler_.end_pass();
    for (size_t index = 0; assembler_.is_streamed() && index < values_.size(); ++index) {
      if (has_columns_[index]) values_[index].reset();
    }
  }

  void hoist(int index, std::vector<bool>& seen) {
    if (index < 0 || seen[index]) return;
    seen[index] = true;
    if (!has_columns_[index]) {
      value(index);
      return;
    }
    for (const int operand : program_.code[index].operands) hoist(operand, seen);
  }

  Assembler::Value value(int index) {
    if (index < 0) return {};
    if (!values_[index]) values_[index] = compute(program_.code[index]);
    return *values_[index];
  }

  Assembler::Value compute(const dvm::Instruction& instruction) {
    const std::array<int, 3>& operands = instruction.operands;
    if (instruction.opcode == Opcode::kLoad) return assembler_.load(program_.places[instruction.address]);
    if (instruction.opcode == Opcode::kFull) return assembler_.full(instruction.dtype, instruction.immediate);
    if (instruction.opcode == Opcode::kStore) {
      assembler_.store(program_.places[instruction.address], value(operands[0]));
      return {};
    }
    if (!dvm::is_reduction(instruction.opcode)) {
      return assembler_.apply(instruction, program_.code[operands[0]].dtype,
                              {value(operands[0]), value(operands[1]), value(operands[2])});
    }
    // What comes before goes first, so that the total's register is taken no longer than it must be.
    std::vector<bool> seen(needed_.size());
    assembler_.is_streamed() ? hoist(operands[0], seen) : static_cast<void>(value(operands[0]));
    const Assembler::Value result = reduce(instruction, [](Assembler::Value term) { return term; });
    if (instruction.immediate != dvm::kCentre) return result;
    // The mean of the differences from a rounded mean is what the rounding lost.
    const auto on_floats = [&](Opcode opcode, Assembler::Value a, Assembler::Value b) {
      return assembler_.apply({opcode, DType::kF32}, DType::kF32, {a, b, {}});
    };
    const auto difference = [&](Assembler::Value term) { return on_floats(Opcode::kSub, term, result); };
    return on_floats(Opcode::kAdd, result, reduce(instruction, difference));
  }

  Assembler::Value reduce(const dvm::Instruction& reduction,
                          FunctionRef<Assembler::Value(Assembler::Value)> to_term) {
    const int operand = reduction.operands[0];
    const Assembler::Value total = assembler_.start(reduction);
    pass({operand}, [&] { assembler_.accumulate(reduction, total, to_term(value(operand))); });
    return assembler_.finish(reduction, total, column_count_);
  }

  const BoundProgram& program_;
  Numbers stores_;
  std::vector<bool> needed_;
  Assembler assembler_;
  std::vector<bool> has_columns_;
  std::vector<std::optional<Assembler::Value>> values_;
  int64_t column_count_ = 1;
};

}  // namespace

std::vector<Place> places_read_by(const BoundProgram& program, int instruction) {
  return places_in_use(program, find_needed(program, {instruction}), true);
}

Launch build_launch(const BoundProgram& program, const Numbers& rows, const Numbers& columns, Numbers stores,
                    const Parts& parts) {
  return LaunchBuilder(program, rows, columns, std::move(stores), parts).build();
}

}  // namespace npurt::simt
