#include "backends/simt/lower.h"

#include <numeric>
#include <set>

#include "backends/simt/assembler.h"
#include "base/error.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;
using Numbers = std::vector<int>;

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

// One launch, in which every reduction is over `columns`.
class LaunchBuilder {
 public:
  LaunchBuilder(const BoundProgram& program, const Numbers& rows, const Numbers& columns, Numbers stores)
      : program_(program),
        stores_(std::move(stores)),
        needed_(find_needed(program, stores_)),
        assembler_(Walk(program.axes, rows, columns, places_in_use(program, needed_, !columns.empty()))),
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

Numbers rows_and(const BoundProgram& program, int space) {
  Numbers axes(program.row_axes);
  std::iota(axes.begin(), axes.end(), 0);
  axes.insert(axes.end(), program.spaces[space].begin(), program.spaces[space].end());
  return axes;
}

// Runs a reduction on its own, and leaves a load of its result in its place.
Launch detach_reduction(BoundProgram& program, int index, Workspace& workspace) {
  const dvm::Instruction reduction = program.code[index];
  const Numbers rows = rows_and(program, reduction.space);
  Numbers columns = program.spaces[program.code[reduction.operands[0]].space];
  std::erase_if(columns, [&](int axis) { return std::ranges::find(rows, axis) != rows.end(); });

  Shape sizes(program.axes.size(), 1);
  for (const int axis : rows) sizes[axis] = program.axes[axis];
  const auto address = static_cast<int>(program.places.size());
  program.places.push_back(workspace.add(reduction.dtype, sizes).place);
  program.code.push_back({Opcode::kStore, reduction.dtype, reduction.space, {index, -1, -1}, address});
  Launch launch = LaunchBuilder(program, rows, columns, {static_cast<int>(program.code.size()) - 1}).build();
  program.code.pop_back();
  program.code[index] = {Opcode::kLoad, reduction.dtype, reduction.space, {-1, -1, -1}, address};
  return launch;
}

// Halves the stores until each launch fits the tables.
void add_stores(const BoundProgram& program, int space, const Numbers& stores,
                std::vector<Launch>& launches) {
  if (stores.empty()) return;
  Launch launch = LaunchBuilder(program, rows_and(program, space), {}, stores).build();
  if (launch.fits<LargeTables>() || stores.size() == 1) return launches.push_back(std::move(launch));
  const auto middle = stores.begin() + std::ssize(stores) / 2;
  add_stores(program, space, {stores.begin(), middle}, launches);
  add_stores(program, space, {middle, stores.end()}, launches);
}

std::vector<Launch> lower_apart(BoundProgram program, const Numbers& stores, Workspace& workspace) {
  std::vector<Launch> launches;
  for (int index = 0; index < std::ssize(program.code); ++index) {
    if (dvm::is_reduction(program.code[index].opcode))
      launches.push_back(detach_reduction(program, index, workspace));
  }
  for (int space = 0; space < std::ssize(program.spaces); ++space) {
    Numbers own = stores;
    std::erase_if(own, [&](int store) { return program.code[store].space != space; });
    add_stores(program, space, own, launches);
  }
  if (!std::ranges::all_of(launches, &Launch::fits<LargeTables>))
    fail(ErrorCode::kUnsupported, "a fused kernel has too many operands for the device; turn fusion off");
  return launches;
}

}  // namespace

std::vector<Launch> lower(const BoundProgram& program, Workspace& workspace) {
  if (std::ranges::find(program.axes, 0) != program.axes.end()) return {};
  Numbers stores;
  std::set<int> spaces;
  bool reduces = false;
  for (int index = 0; index < std::ssize(program.code); ++index) {
    const dvm::Instruction& instruction = program.code[index];
    if (instruction.opcode == Opcode::kStore) stores.push_back(index);
    if (instruction.space != dvm::kRowSpace) spaces.insert(instruction.space);
    reduces |= dvm::is_reduction(instruction.opcode);
  }
  if (reduces && spaces.size() == 1) {
    Launch launch =
        LaunchBuilder(program, rows_and(program, dvm::kRowSpace), program.spaces[*spaces.begin()], stores)
            .build();
    if (launch.fits<LargeTables>()) return {std::move(launch)};
  }
  return lower_apart(program, stores, workspace);
}

}  // namespace npurt::simt
