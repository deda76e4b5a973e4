#include "backends/cpu/vm/interpreter.h"

#include <hwy/base.h>

#include <algorithm>

#include "backends/cpu/movement/tile_copy.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "base/os/processor.h"

namespace npurt::cpu {
namespace {

using Kind = VmOp::Kind;

// One value for each op, and then the operands of a chain.
int64_t values_bytes(const Schedule& schedule) {
  return round_up((std::ssize(schedule.ops) + kMaxChainOperands) * int64_t{sizeof(TileOperand)}, kAlignment);
}

int64_t register_bytes(const Schedule& schedule, int64_t elements) {
  return round_up(checked_mul(elements, schedule.widest_element), kAlignment);
}

int64_t totals_bytes(const Schedule& schedule, const TileShape& shape) {
  return register_bytes(schedule, shape.totals + shape.gathered);
}

// An axis of one element has no stride, so that "varies" and "has a stride" are the same.
TileOperand operand_at(const std::byte* data, int64_t outer, int64_t stride, int64_t inner, int64_t step) {
  return {data, outer == 1 ? 0 : stride, inner == 1 ? 0 : step};
}

// Field by field: a copy of the whole would be a vector load, which stalls where the fields were just stored.
HWY_INLINE void assign(TileOperand& to, const TileOperand& from) {
  to.data = from.data;
  to.stride = from.stride;
  to.step = from.step;
}

}  // namespace

int64_t tile_capacity(const Schedule& schedule) {
  static const int64_t cache_bytes = std::max<int64_t>(l1_cache_bytes(), 32 << 10);
  const int64_t elements = cache_bytes / (int64_t{schedule.hot_registers + 1} * schedule.widest_element);
  return std::clamp<int64_t>(elements / 256 * 256, 512, 4096);
}

int64_t Interpreter::scratch_bytes(const Schedule& schedule, const TileShape& shape) {
  return values_bytes(schedule) + schedule.row_registers * register_bytes(schedule, shape.rows) +
         checked_mul(schedule.tile_registers, register_bytes(schedule, shape.rows * shape.columns)) +
         checked_mul(schedule.reductions, totals_bytes(schedule, shape));
}

Interpreter::Interpreter(const Schedule& schedule, const LoopNest& nest, const TileShape& shape,
                         std::byte* const* buffers, std::byte* scratch, std::byte* spills)
    : schedule_(schedule),
      nest_(nest),
      shape_(shape),
      buffers_(buffers),
      spills_(spills),
      values_(reinterpret_cast<TileOperand*>(scratch)),
      row_registers_(scratch + values_bytes(schedule)),
      row_register_bytes_(register_bytes(schedule, shape.rows)),
      tile_register_bytes_(register_bytes(schedule, shape.rows * shape.columns)) {
  tile_registers_ = row_registers_ + schedule.row_registers * row_register_bytes_;
  totals_ = tile_registers_ + schedule.tile_registers * tile_register_bytes_;
}

void Interpreter::run(const VmPass& pass, const Tile& tile) {
  tile_ = &tile;
  for (const VmStep& step : pass.steps) {
    const VmOp& op = schedule_.ops[step.op];
    TileOperand& value = values_[step.op];
    switch (op.kind) {
      case Kind::kLoad:
        assign(value, load(step));
        break;
      case Kind::kStore:
        store(step.op);
        break;
      case Kind::kResult:
        assign(value, result(step));
        break;
      case Kind::kConstant:
        value = {op.constant.data()};
        break;
      case Kind::kBroadcast:
        assign(value, broadcast(step));
        break;
      case Kind::kLink:
        chain(pass.chains[step.chain], op.space);
        break;
      case Kind::kMap:
        map(step);
        break;
      case Kind::kReduce:
        assign(value, reduce(step));
        break;
    }
  }
}

void Interpreter::run_part(const Interpreter& owner, const VmPass& pass, const Tile& tile) {
  std::copy_n(owner.values_, schedule_.ops.size(), values_);
  owner_totals_ = owner.totals_;
  run(pass, tile);
}

void Interpreter::finish_parts(const VmPass& pass, const Tile& tile) {
  tile_ = &tile;
  for (const VmStep& step : pass.steps) {
    const VmOp& op = schedule_.ops[step.op];
    if (op.kind == Kind::kReduce && op.space == dvm::kRowSpace) values_[step.op] = finish_chunks(step);
  }
}

int64_t Interpreter::columns_of(int space) const {
  return tile_->columns == 0 || nest_.columns[space] == 1 ? nest_.columns[space]
                                                          : tile_->columns * nest_.scale(space);
}

int64_t Interpreter::first_column_of(int op) const {
  return tile_->first_column * nest_.scale(schedule_.ops[op].space);
}

Interpreter::Extent Interpreter::extent_of(int space) const {
  return shape_.rows_inside ? Extent{columns_of(space), tile_->rows} : Extent{tile_->rows, columns_of(space)};
}

std::byte* Interpreter::register_of(const VmStep& step) const {
  const int row_register = schedule_.ops[step.op].row_register;
  return row_register >= 0 ? row_registers_ + row_register * row_register_bytes_
                           : tile_registers_ + step.tile_register * tile_register_bytes_;
}

// Where a load or store meets the tile's first row and the given one of its columns.
HWY_INLINE Interpreter::Place Interpreter::place_of(int op, int64_t column) const {
  const LoopNest::Address& address = nest_.addresses[nest_.address_of[op]];
  const int64_t offset = address.offset + address.rows.offset(tile_->first_row) +
                         address.columns.offset(first_column_of(op) + column);
  std::byte* data = (address.buffer == kNoValue ? spills_ : buffers_[address.buffer]) +
                    offset * schedule_.ops[op].element_bytes;
  const int64_t column_stride = address.columns.inner_stride();
  return shape_.rows_inside ? Place{data, column_stride, address.row_stride}
                            : Place{data, address.row_stride, column_stride};
}

// Whether another tile, perhaps on another thread, writes what this one would.
HWY_INLINE bool Interpreter::is_repeat(int store) const {
  const LoopNest::Address& address = nest_.addresses[nest_.address_of[store]];
  const bool shares_columns =
      address.columns.inner_size() > 1 && address.columns.is_linear() && address.columns.inner_stride() == 0;
  return address.repeats.offset(tile_->first_row) != 0 || (shares_columns && tile_->first_column != 0);
}

// Memory for a value that fills `extent`: the place where it is stored, if that will do, or else its
// register.
HWY_INLINE Interpreter::Place Interpreter::destination(const VmStep& step, const Extent& extent) const {
  if (step.store >= 0 && nest_.addresses[nest_.address_of[step.store]].columns.is_linear()) {
    const Place place = place_of(step.store, 0);
    const Extent whole = extent_of(schedule_.ops[step.store].space);
    if (place.inner == 1 && extent.inner > 1 && extent.inner == whole.inner && extent.outer == whole.outer &&
        (place.outer != 0 || extent.outer == 1) && !is_repeat(step.store)) {
      return place;
    }
  }
  return {register_of(step), extent.inner, 1};
}

HWY_INLINE TileOperand Interpreter::load(const VmStep& step) const {
  const VmOp& op = schedule_.ops[step.op];
  Extent extent = extent_of(op.space);
  if (!nest_.addresses[nest_.address_of[step.op]].columns.is_linear()) {
    const Place to = destination(step, extent);
    copy_runs(step.op, to, false);
    return operand_at(to.data, extent.outer, to.outer, extent.inner, 1);
  }
  const Place from = place_of(step.op, 0);
  const TileOperand in_place = operand_at(from.data, extent.outer, from.outer, extent.inner, from.inner);
  if (in_place.step == 1 || (in_place.step == 0 && (in_place.stride == 0 || in_place.stride == 1)))
    return in_place;

  extent = {in_place.stride == 0 ? 1 : extent.outer, in_place.step == 0 ? 1 : extent.inner};
  const Place to = destination(step, extent);
  copy_tile(op.element_bytes, extent.outer, extent.inner, {from.data, from.outer, from.inner},
            {to.data, to.outer, 1});
  return operand_at(to.data, extent.outer, to.outer, extent.inner, 1);
}

// A single column is gathered, since maps then run along the rows.
HWY_INLINE TileOperand Interpreter::result(const VmStep& step) const {
  const TileOperand& result = tile_->result;
  if (tile_->columns > 1) return operand_at(result.data, tile_->rows, result.stride, tile_->columns, 1);
  copy_tile(sizeof(float), tile_->rows, 1, {result.data, result.stride, 1}, {register_of(step), 1, 1});
  return operand_at(register_of(step), tile_->rows, 1, 1, 1);
}

void Interpreter::store(int op) const {
  if (is_repeat(op)) return;
  const VmOp& store = schedule_.ops[op];
  const TileOperand& value = values_[store.in[0]];
  if (!nest_.addresses[nest_.address_of[op]].columns.is_linear()) {
    return copy_runs(op, {const_cast<std::byte*>(value.data), value.stride, value.step}, true);
  }
  const Place to = place_of(op, 0);
  if (to.data == value.data) return;
  const Extent extent = extent_of(store.space);
  copy_tile(store.element_bytes, to.outer == 0 ? 1 : extent.outer, to.inner == 0 ? 1 : extent.inner,
            {value.data, value.stride, value.step}, {to.data, to.outer, to.inner});
}

// For columns that no one stride walks: a copy for each run of them.
void Interpreter::copy_runs(int op, const Place& tile, bool is_store) const {
  const int64_t run_length = nest_.addresses[nest_.address_of[op]].columns.inner_size();
  const int64_t bytes = schedule_.ops[op].element_bytes;
  const int64_t columns = columns_of(schedule_.ops[op].space);
  for (int64_t column = 0; column < columns;) {
    const int64_t run = std::min(columns - column, run_length - (first_column_of(op) + column) % run_length);
    const Extent extent = shape_.rows_inside ? Extent{run, tile_->rows} : Extent{tile_->rows, run};
    Place from = place_of(op, column);
    Place to{tile.data + column * (shape_.rows_inside ? tile.outer : tile.inner) * bytes, tile.outer,
             tile.inner};
    if (is_store) std::swap(from, to);
    copy_tile(bytes, extent.outer, extent.inner, {from.data, from.outer, from.inner},
              {to.data, to.outer, to.inner});
    column += run;
  }
}

// What an elementwise result fills: an axis along which no operand varies has one element.
Interpreter::Extent Interpreter::varying_extent(int space, std::span<const TileOperand> operands) const {
  const Extent whole = extent_of(space);
  Extent extent{1, 1};
  for (const TileOperand& operand : operands) {
    if (operand.stride != 0) extent.outer = whole.outer;
    if (operand.step != 0) extent.inner = whole.inner;
  }
  return extent;
}

HWY_INLINE TileOperand Interpreter::define(const VmStep& step, const Extent& extent) const {
  const Place to = destination(step, extent);
  const TileOperand value = operand_at(to.data, extent.outer, to.outer, extent.inner, 1);
  assign(values_[step.op], value);
  return value;
}

// Makes the tile one long row, where it is a column or every operand is one run or one element.
Interpreter::Extent Interpreter::flatten(const Extent& extent, std::span<TileOperand> operands) {
  if (extent.inner == 1) {
    for (TileOperand& operand : operands) operand.step = operand.stride;
  } else if (std::any_of(operands.begin(), operands.end(),
                         [&](const TileOperand& o) { return o.stride != o.step * extent.inner; })) {
    return extent;
  }
  return {1, extent.outer * extent.inner};
}

void Interpreter::map(const VmStep& step) const {
  const VmOp& op = schedule_.ops[step.op];
  std::array<TileOperand, 4> operands{};
  for (size_t k = 0; k < op.in.size() && op.in[k] >= 0; ++k) assign(operands[k], values_[op.in[k]]);
  const Extent extent = varying_extent(op.space, operands);
  operands[3] = define(step, extent);
  const Extent flat = flatten(extent, operands);
  op.map({{operands[0], operands[1], operands[2]},
          const_cast<std::byte*>(operands[3].data),
          operands[3].stride,
          flat.outer,
          flat.inner,
          schedule_.ops[op.in[0]].dtype,
          op.dtype});
}

void Interpreter::chain(const VmChain& chain, int space) {
  TileOperand* operands = values_ + schedule_.ops.size();
  size_t count = 0;
  for (const int input : chain.inputs) assign(operands[count++], values_[input]);
  const Extent extent = varying_extent(space, {operands, count});
  for (const VmStep& output : chain.outputs) assign(operands[count++], define(output, extent));
  const bool streams = nest_.overflows_cache && !chain.outputs.empty() &&
                       chain.outputs.back().is_only_stored &&
                       operands[count - 1].data != register_of(chain.outputs.back());
  const Extent flat = flatten(extent, {operands, count});
  schedule_.run_chain({chain.links,
                       {operands, count},
                       chain.inputs.size(),
                       flat.outer,
                       flat.inner,
                       lookahead_.count > 0 ? &lookahead_ : nullptr,
                       streams});
}

void Interpreter::look_ahead(const VmPass& pass, const Tile& next) {
  tile_ = &next;
  lookahead_.count = 0;
  int64_t bytes = 0;
  int64_t computed = 0;
  // The last range is fetched first.
  for (auto step = pass.steps.rbegin(); step != pass.steps.rend(); ++step) {
    const VmOp& op = schedule_.ops[step->op];
    const Extent extent = extent_of(op.space);
    if (step->chain >= 0) computed += extent.outer * extent.inner;
    if (op.address < 0 || !nest_.addresses[nest_.address_of[step->op]].is_large) continue;
    if (op.kind == Kind::kStore && nest_.overflows_cache) continue;
    const Place place = place_of(step->op, 0);
    const bool is_one_run = place.outer == extent.inner || extent.outer == 1;
    const int64_t run_bytes = (is_one_run ? extent.outer : 1) * extent.inner * op.element_bytes;
    for (int64_t run = 0; place.inner == 1 && run < (is_one_run ? 1 : extent.outer) &&
                          lookahead_.count < std::ssize(lookahead_.ranges);
         ++run) {
      const std::byte* first = place.data + run * place.outer * op.element_bytes;
      lookahead_.ranges[lookahead_.count++] = {first, first + run_bytes};
      bytes += run_bytes;
    }
  }
  lookahead_.lines_per_64 = static_cast<int>(ceil_div(bytes, std::max<int64_t>(computed, 1)));
}

TileOperand Interpreter::reduce(const VmStep& step) const {
  const VmOp& op = schedule_.ops[step.op];
  const TileOperand& in = values_[op.in[0]];
  const int space = schedule_.ops[op.in[0]].space;
  if (op.space != dvm::kRowSpace) {
    const int64_t kept = columns_of(op.space);
    const int64_t length = nest_.columns[space] / nest_.columns[op.space];
    for (int64_t row = 0; row < tile_->rows; ++row) {
      op.reduction.reduce(
          {in.data + row * in.stride * op.element_bytes, kept, in.step * length, length, in.step},
          totals_of(op, totals_), register_of(step) + row * kept * op.element_bytes);
    }
    return reduced(step);
  }
  const Terms terms{in.data, tile_->rows, shape_.rows_inside ? in.step : in.stride, columns_of(space),
                    shape_.rows_inside ? in.stride : in.step};
  if (owner_totals_ == nullptr && terms.length == nest_.columns[space]) {
    op.reduction.reduce(terms, totals_of(op, totals_), register_of(step));
    return reduced(step);
  }
  add_chunk(op, terms);
  const bool is_last = first_column_of(op.in[0]) + terms.length == nest_.columns[space];
  return owner_totals_ == nullptr && is_last ? finish_chunks(step) : TileOperand{};
}

std::byte* Interpreter::totals_of(const VmOp& op, std::byte* all) const {
  return all + op.totals * totals_bytes(schedule_, shape_);
}

void Interpreter::add_chunk(const VmOp& op, const Terms& terms) const {
  std::byte* totals = totals_of(op, owner_totals_ != nullptr ? owner_totals_ : totals_);
  const int64_t first = first_column_of(op.in[0]);
  if (shape_.gathered == 0) return op.reduction.add_chunk(terms, first, totals);
  copy_tile(
      op.element_bytes, terms.rows, terms.length, {terms.data, terms.row_stride, terms.step},
      {totals + (shape_.totals + first) * op.element_bytes, nest_.columns[schedule_.ops[op.in[0]].space], 1});
}

TileOperand Interpreter::finish_chunks(const VmStep& step) const {
  const VmOp& op = schedule_.ops[step.op];
  const int64_t length = nest_.columns[schedule_.ops[op.in[0]].space];
  std::byte* totals = totals_of(op, totals_);
  if (shape_.gathered == 0) {
    op.reduction.finish(tile_->rows, length, totals, register_of(step));
  } else {
    op.reduction.reduce({totals + shape_.totals * op.element_bytes, tile_->rows, length, length, 1}, totals,
                        register_of(step));
  }
  return reduced(step);
}

TileOperand Interpreter::reduced(const VmStep& step) const {
  const Extent result = extent_of(schedule_.ops[step.op].space);
  return operand_at(register_of(step), result.outer, result.inner, result.inner, 1);
}

TileOperand Interpreter::broadcast(const VmStep& step) const {
  const VmOp& op = schedule_.ops[step.op];
  const TileOperand& in = values_[op.in[0]];
  const int space = schedule_.ops[op.in[0]].space;
  if (space == dvm::kRowSpace) return in;
  const int64_t columns = columns_of(op.space);
  const int64_t kept = columns_of(space);
  std::byte* out = register_of(step);
  for (int64_t row = 0; row < tile_->rows; ++row) {
    copy_tile(op.element_bytes, kept, columns / kept,
              {in.data + row * in.stride * op.element_bytes, in.step, 0},
              {out + row * columns * op.element_bytes, columns / kept, 1});
  }
  return operand_at(out, tile_->rows, columns, columns, 1);
}

}  // namespace npurt::cpu
