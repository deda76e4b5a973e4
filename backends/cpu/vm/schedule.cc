#include "backends/cpu/vm/schedule.h"

#include <algorithm>

#include "backends/cpu/vm/passes.h"
#include "formats/element.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;
using Kind = VmOp::Kind;

// The type that arithmetic on `dtype` runs in. It holds every value exactly.
DType wide_type(DType dtype) {
  if (dtype == DType::kF16 || dtype == DType::kBF16) return DType::kF32;
  return dtype == DType::kBool || dtype == DType::kI8 || dtype == DType::kU8 ? DType::kI32 : dtype;
}

class Lowering {
 public:
  Lowering(const dvm::Program& program, Isa isa) : program_(program), isa_(isa) {}

  std::vector<VmOp> run() && {
    std::vector<bool> is_needed(program_.code.size());
    for (const dvm::Instruction& instruction : program_.code) {
      for (const int operand : instruction.operands) {
        if (operand >= 0 && !sums_squares(instruction)) is_needed[operand] = true;
      }
    }
    for (size_t index = 0; index < is_needed.size(); ++index) {
      const bool is_absorbed = program_.code[index].opcode == Opcode::kMul && !is_needed[index];
      forms_.push_back(is_absorbed ? Forms{} : lower(program_.code[index]));
    }
    return std::move(ops_);
  }

 private:
  // The ops that hold an instruction's value as it lies in memory and as arithmetic takes it.
  struct Forms {
    int stored = -1;
    int wide = -1;
  };

  // Such a reduction squares as it goes, so that the squares are never stored.
  bool sums_squares(const dvm::Instruction& instruction) const {
    if (instruction.opcode != Opcode::kReduceSum && instruction.opcode != Opcode::kReduceMean) return false;
    const dvm::Instruction& term = program_.code[instruction.operands[0]];
    return term.opcode == Opcode::kMul && term.dtype == DType::kF32 && term.operands[0] == term.operands[1];
  }

  // Such a cast needs no stop at i32.
  bool dequantizes(const dvm::Instruction& cast) const {
    const DType from = program_.code[cast.operands[0]].dtype;
    return cast.dtype == DType::kF32 && (from == DType::kI8 || from == DType::kU8);
  }

  uint64_t axes_of(int space) const {
    uint64_t axes = 0;
    for (int axis = 0; axis < program_.row_axes; ++axis) axes |= uint64_t{1} << axis;
    for (const int axis : program_.spaces[space]) axes |= uint64_t{1} << axis;
    return axes;
  }

  int add(VmOp op) {
    op.element_bytes = dtype_bits(op.dtype) / 8;
    for (const int operand : op.in) op.varies |= operand < 0 ? 0 : ops_[operand].varies;
    if (op.kind == Kind::kResult || op.kind == Kind::kBroadcast) op.varies = ~uint64_t{0};
    for (size_t axis = 0; op.kind == Kind::kLoad && axis < program_.axes.size(); ++axis) {
      if (program_.addresses[op.address].strides[axis] != 0) op.varies |= uint64_t{1} << axis;
    }
    op.varies &= axes_of(op.space);
    ops_.push_back(op);
    return static_cast<int>(ops_.size()) - 1;
  }

  int cast(int op, DType to) {
    const VmOp& source = ops_[op];
    if (source.dtype == to) return op;
    return add({.space = source.space,
                .dtype = to,
                .in = {op, -1, -1},
                .map = cast_function(source.dtype, to, isa_)});
  }

  int stored(int value) {
    Forms& forms = forms_[value];
    return forms.stored = forms.stored >= 0 ? forms.stored : cast(forms.wide, program_.code[value].dtype);
  }

  int wide(int value) {
    Forms& forms = forms_[value];
    return forms.wide =
               forms.wide >= 0 ? forms.wide : cast(forms.stored, wide_type(program_.code[value].dtype));
  }

  Forms computed(VmOp op, DType dtype) {
    op.dtype = wide_type(dtype);
    const int result = add(op);
    return is_float(dtype) ? Forms{.stored = result} : Forms{.wide = result};
  }

  Forms lower(const dvm::Instruction& instruction) {
    VmOp op{.space = instruction.space, .dtype = instruction.dtype, .address = instruction.address};
    const int first = instruction.operands[0];
    switch (instruction.opcode) {
      case Opcode::kLoad:
      case Opcode::kResult:
        op.kind = instruction.opcode == Opcode::kLoad ? Kind::kLoad : Kind::kResult;
        if (first >= 0) op.in[0] = stored(first);
        return {.stored = add(op)};
      case Opcode::kFull:
        op.kind = Kind::kConstant;
        store_double(op.dtype, op.constant.data(), 0, instruction.immediate);
        return {.stored = add(op)};
      case Opcode::kStore:
      case Opcode::kBroadcast:
        op.kind = instruction.opcode == Opcode::kStore ? Kind::kStore : Kind::kBroadcast;
        op.in[0] = stored(first);
        return {.stored = add(op)};
      case Opcode::kCast:
        return {.stored = cast(dequantizes(instruction) ? stored(first) : wide(first), instruction.dtype)};
      default:
        break;
    }
    const bool of_squares = sums_squares(instruction);
    for (size_t i = 0; i < op.in.size() && instruction.operands[i] >= 0; ++i)
      op.in[i] = wide(of_squares ? program_.code[first].operands[0] : instruction.operands[i]);
    if (dvm::is_reduction(instruction.opcode)) {
      op.kind = Kind::kReduce;
      op.reduce = reduce_functions(instruction.opcode, of_squares, isa_);
      op.merge = reduce_functions(instruction.opcode, false, isa_).over_outer;
      op.is_mean = instruction.opcode == Opcode::kReduceMean;
    } else if (op.map = map_function(instruction.opcode, isa_); op.map == nullptr) {
      op.kind = Kind::kLink;
      op.link = {instruction.opcode, is_float(ops_[op.in[0]].dtype)};
    }
    return computed(op, instruction.dtype);
  }

  const dvm::Program& program_;
  Isa isa_;
  std::vector<VmOp> ops_;
  std::vector<Forms> forms_;
};

bool reduces_to_rows(const VmOp& op) { return op.kind == Kind::kReduce && op.space == dvm::kRowSpace; }

// What it loads was spilled, so like a reduction it ends a level.
bool reloads(const VmOp& op) { return op.kind == Kind::kLoad && op.in[0] >= 0; }

int shortest_prefix(const std::vector<std::vector<int>>& spaces, int space) {
  for (int other = 1; other < std::ssize(spaces); ++other) {
    if (begins_with(spaces[space], spaces[other])) space = other;
  }
  return space;
}

// The ops of one pass over `space`: those that end in a reduction or a store after `level` reductions.
std::vector<int> column_pass(const Schedule& schedule, const std::vector<int>& levels, int space, int level) {
  const std::vector<VmOp>& ops = schedule.ops;
  const auto is_inside = [&](int op) { return schedule.chunked_by[ops[op].space] == space; };
  std::vector<bool> needed(ops.size());
  std::vector<int> order;
  for (int op = static_cast<int>(ops.size()) - 1; op >= 0; --op) {
    const bool reduces = reduces_to_rows(ops[op]) && is_inside(ops[op].in[0]) && levels[op] == level + 1;
    const bool stores = ops[op].kind == Kind::kStore && is_inside(op) && levels[op] == level;
    if (!reduces && !stores && !(needed[op] && is_inside(op))) continue;
    order.insert(order.begin(), op);
    for (const int operand : ops[op].in) {
      if (operand >= 0 && !reloads(ops[op])) needed[operand] = true;
    }
  }
  return order;
}

void schedule_streaming(Schedule& schedule) {
  const std::vector<VmOp>& ops = schedule.ops;
  for (int space = 0; space < std::ssize(schedule.program.spaces); ++space)
    schedule.chunked_by.push_back(schedule.is_nested ? shortest_prefix(schedule.program.spaces, space)
                                                     : space);
  std::vector<int> levels;
  for (const VmOp& op : ops) {
    int level = 0;
    for (const int operand : op.in) level = std::max(level, operand < 0 ? 0 : levels[operand]);
    levels.push_back(reduces_to_rows(op) || reloads(op) ? level + 1 : level);
  }
  for (int level = 0, top = *std::max_element(levels.begin(), levels.end()); level <= top; ++level) {
    std::vector<int> row_ops;
    for (int op = 0; op < std::ssize(ops); ++op) {
      if (ops[op].space == dvm::kRowSpace && ops[op].kind != Kind::kReduce && levels[op] == level)
        row_ops.push_back(op);
    }
    schedule.streamed.push_back(make_pass(schedule, dvm::kRowSpace, row_ops));
    for (int space = 1; space < std::ssize(schedule.program.spaces); ++space) {
      const std::vector<int> order = column_pass(schedule, levels, space, level);
      if (order.empty()) continue;
      schedule.streamed.push_back(make_pass(schedule, space, order));
      ++schedule.column_passes;
    }
  }
}

}  // namespace

Schedule::Schedule(const dvm::Program& bytecode, Isa isa)
    : spilled(spill_broadcasts(bytecode)),
      program(spilled ? spilled->program : bytecode),
      isa(isa),
      run_chain(chain_function(isa)),
      ops(Lowering(program, isa).run()) {
  const bool has_columns = program.spaces.size() > 1;
  bool reduces = false;
  std::vector<int> order;
  for (VmOp& op : ops) {
    order.push_back(static_cast<int>(order.size()));
    widest_element = std::max(widest_element, op.element_bytes);
    if (has_columns && op.space == dvm::kRowSpace) op.row_register = row_registers++;
    reduces |= op.kind == Kind::kReduce;
    is_nested |= op.kind == Kind::kReduce && op.space != dvm::kRowSpace;
  }
  whole = make_pass(*this, dvm::kRowSpace, order);
  if (reduces) schedule_streaming(*this);
}

}  // namespace npurt::cpu
