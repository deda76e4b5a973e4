#include "backends/cpu/vm/schedule.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/vm/link_idioms.h"
#include "backends/cpu/vm/passes.h"
#include "formats/element.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;
using Kind = VmOp::Kind;

// The type that arithmetic on `dtype` runs in. It holds every value exactly.
DType wide_type(DType dtype) {
  if (dtype == DType::kF16 || dtype == DType::kBF16) return DType::kF32;
  return dtype == DType::kBool ? DType::kI32 : dtype;
}

class Lowering {
 public:
  Lowering(const dvm::Program& program, Isa isa) : program_(program), isa_(isa) {}

  std::vector<VmOp> run() && {
    for (const dvm::Instruction& instruction : program_.code) forms_.push_back(lower(instruction));
    link_idioms(ops_);
    return std::move(ops_);
  }

 private:
  // The ops that hold an instruction's value as it lies in memory and as arithmetic takes it.
  struct Forms {
    int stored = -1;
    int wide = -1;
  };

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
    return dtype == DType::kBool ? Forms{.wide = result} : Forms{.stored = result};
  }

  // A sum squares as it goes, so that the squares are never stored.
  Forms lower_reduction(const dvm::Instruction& instruction) {
    int terms = instruction.operands[0];
    const dvm::Instruction& term = program_.code[terms];
    const bool adds = instruction.opcode == Opcode::kReduceSum || instruction.opcode == Opcode::kReduceMean;
    SumOf sum = instruction.immediate == dvm::kCentre ? SumOf::kDifferences : SumOf::kTerms;
    if (adds && sum == SumOf::kTerms && term.opcode == Opcode::kMul && term.dtype == DType::kF32 &&
        term.operands[0] == term.operands[1] && program_.code[term.operands[0]].space == term.space) {
      sum = SumOf::kSquares;
      terms = term.operands[0];
    }
    return computed({.kind = Kind::kReduce,
                     .space = instruction.space,
                     .in = {wide(terms), -1, -1},
                     .reduction = {instruction.opcode, wide_type(instruction.dtype), sum, isa_}},
                    instruction.dtype);
  }

  // Bools are compared as integers, and their logic is in chains.
  bool is_integer_map(const dvm::Instruction& instruction) const {
    const DType first = program_.code[instruction.operands[0]].dtype;
    return is_integer(instruction.dtype) || is_integer(first) ||
           (instruction.opcode == Opcode::kEqual && first == DType::kBool);
  }

  Forms lower_integer_map(const dvm::Instruction& instruction) {
    const auto [a, b, c] = instruction.operands;
    Opcode opcode = instruction.opcode;
    VmOp op{
        .space = instruction.space,
        .dtype = instruction.dtype,
        .in = {opcode == Opcode::kSelect ? stored(a) : wide(a), b < 0 ? b : wide(b), c < 0 ? c : wide(c)}};
    if (opcode == Opcode::kGreater || opcode == Opcode::kGreaterEqual) {
      std::swap(op.in[0], op.in[1]);
      opcode = opcode == Opcode::kGreater ? Opcode::kLess : Opcode::kLessEqual;
    }
    if (const dvm::Instruction& first = program_.code[a];
        opcode == Opcode::kMinimum && first.opcode == Opcode::kMaximum && first.space == instruction.space) {
      op.in = {wide(first.operands[0]), wide(first.operands[1]), wide(b)};
      op.map = integer_clamp(op.dtype, isa_);
      return {.stored = add(op)};
    }
    op.map = integer_map(opcode, ops_[op.in[b < 0 ? 0 : 1]].dtype, isa_);
    return {.stored = add(op)};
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
        return {.stored = cast(wide(first), instruction.dtype)};
      default:
        break;
    }
    if (dvm::is_reduction(instruction.opcode)) return lower_reduction(instruction);
    if (is_integer_map(instruction)) return lower_integer_map(instruction);
    for (size_t i = 0; i < op.in.size() && instruction.operands[i] >= 0; ++i)
      op.in[i] = wide(instruction.operands[i]);
    if (op.map = map_function(instruction.opcode, isa_); op.map == nullptr) {
      op.kind = Kind::kLink;
      op.link = {instruction.opcode,
                 instruction.immediate == dvm::kSoftmaxWeight ? Idiom::kSoftmaxWeight : Idiom::kNone};
    }
    return computed(op, instruction.dtype);
  }

  const dvm::Program& program_;
  Isa isa_;
  std::vector<VmOp> ops_;
  std::vector<Forms> forms_;
};

// Those that lead to a store, in order.
std::vector<int> live_ops(const std::vector<VmOp>& ops) {
  std::vector<bool> is_read(ops.size());
  std::vector<int> live;
  for (int op = static_cast<int>(ops.size()) - 1; op >= 0; --op) {
    if (!is_read[op] && ops[op].kind != Kind::kStore) continue;
    live.push_back(op);
    for (const int operand : ops[op].in) {
      if (operand >= 0) is_read[operand] = true;
    }
  }
  std::ranges::reverse(live);
  return live;
}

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

void schedule_streaming(Schedule& schedule, const std::vector<int>& live) {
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
    for (const int op : live) {
      if (ops[op].space == dvm::kRowSpace && ops[op].kind != Kind::kReduce && levels[op] == level)
        row_ops.push_back(op);
    }
    schedule.streamed.push_back(make_pass(schedule, dvm::kRowSpace, row_ops, false));
    for (int space = 1; space < std::ssize(schedule.program.spaces); ++space) {
      const std::vector<int> order = column_pass(schedule, levels, space, level);
      if (order.empty()) continue;
      schedule.streamed.push_back(make_pass(schedule, space, order, false));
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
  for (VmOp& op : ops) {
    widest_element = std::max(widest_element, op.element_bytes);
    if (has_columns && op.space == dvm::kRowSpace) op.row_register = row_registers++;
    if (op.kind == Kind::kReduce) op.totals = reductions++;
    is_nested |= op.kind == Kind::kReduce && op.space != dvm::kRowSpace;
  }
  const std::vector<int> live = live_ops(ops);
  whole = make_pass(*this, dvm::kRowSpace, live, true);
  if (reductions > 0) schedule_streaming(*this, live);
}

}  // namespace npurt::cpu
