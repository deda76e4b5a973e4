#include "backends/cpu/vm/epilogue.h"

#include <algorithm>
#include <cmath>

#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

constexpr int64_t kMaxTileColumns = 128;

}  // namespace

Epilogue::Epilogue(const Schedule& schedule, std::span<const int64_t> symbols, Geometry geometry,
                   bool may_be_direct)
    : schedule_(schedule), nest_(make_loop_nest(schedule, symbols, true)), geometry_(geometry) {
  shape_.columns = std::min(nest_.columns.back(), kMaxTileColumns);
  shape_.rows = tile_capacity(schedule) / shape_.columns / 4 * 4;
  interpreter_bytes_ = Interpreter::scratch_bytes(schedule, shape_);
  if (may_be_direct) direct_ = match_direct();
  if (!direct_) requantizing_ = match_requantizing();
  // A blocked result is written in sequence, which the hardware prefetches well.
  auto* cold = cold_.begin();
  for (int op = static_cast<int>(schedule.ops.size()) - 1;
       op >= 0 && cold != cold_.end() && !geometry.blocked; --op) {
    const VmOp& transfer = schedule.ops[op];
    if (transfer.address >= 0 && transfer.dtype == DType::kF32 &&
        nest_.addresses[nest_.address_of[op]].is_large && has_panel_strides(op))
      *cold++ = op;
  }
}

int64_t Epilogue::result_row(int64_t item, int64_t panel, int64_t row) const {
  return (geometry_.blocked ? item * geometry_.panels + panel : item) * geometry_.rows + row;
}

// Whether one stride leads from row to row of an item, and one from panel to panel.
bool Epilogue::has_panel_strides(int op) const {
  const LoopNest::Address& address = nest_.addresses[nest_.address_of[op]];
  if (!address.columns.is_linear() || address.columns.inner_stride() != 1 ||
      nest_.inner_rows % geometry_.rows != 0)
    return false;
  for (int64_t panel = 2; geometry_.blocked && panel < geometry_.panels; ++panel) {
    if (address.rows.offset(panel * geometry_.rows) != panel * address.rows.offset(geometry_.rows))
      return false;
  }
  return true;
}

// store(min(max(result + a + b, lowest), highest)), where each part is optional. On f32 alone, the
// schedule's ops are the program's instructions.
std::optional<Epilogue::Direct> Epilogue::match_direct() const {
  const std::vector<dvm::Instruction>& code = schedule_.program.code;
  const auto is_other = [](const dvm::Instruction& instruction) { return instruction.dtype != DType::kF32; };
  const auto is_store = [](const dvm::Instruction& instruction) {
    return instruction.opcode == Opcode::kStore;
  };
  Direct direct{.store = static_cast<int>(code.size()) - 1};
  if (nest_.columns.back() % kBlock != 0 || std::any_of(code.begin(), code.end(), is_other) ||
      std::count_if(code.begin(), code.end(), is_store) != 1 || !has_panel_strides(direct.store)) {
    return std::nullopt;
  }
  int value = code.back().operands[0];
  // If `value` is `opcode` with an operand of the kind `side`, steps to the other operand and returns that
  // one.
  const auto peel = [&](Opcode opcode, Opcode side) {
    if (code[value].opcode != opcode) return -1;
    const auto [a, b, none] = code[value].operands;
    if (code[a].opcode != side && code[b].opcode != side) return -1;
    value = code[b].opcode == side ? a : b;
    return code[b].opcode == side ? b : a;
  };
  if (const int bound = peel(Opcode::kMinimum, Opcode::kFull); bound >= 0)
    direct.bounds.highest = static_cast<float>(code[bound].immediate);
  if (const int bound = peel(Opcode::kMaximum, Opcode::kFull); bound >= 0)
    direct.bounds.lowest = static_cast<float>(code[bound].immediate);
  direct.addends[1] = peel(Opcode::kAdd, Opcode::kLoad);
  direct.addends[0] = peel(Opcode::kAdd, Opcode::kLoad);
  const bool fits = std::all_of(direct.addends.begin(), direct.addends.end(),
                                [&](int op) { return op < 0 || has_panel_strides(op); });
  if (!fits || code[value].opcode != Opcode::kResult || std::isnan(direct.bounds.lowest) ||
      std::isnan(direct.bounds.highest))
    return std::nullopt;
  return direct;
}

std::optional<Epilogue::Requantizing> Epilogue::match_requantizing() const {
  const std::optional<RequantizingProgram>& found = schedule_.requantizing;
  if (!found || nest_.columns.back() % kBlock != 0) return std::nullopt;
  const auto op_at = [&](int address) {
    return address < 0 ? -1
                       : static_cast<int>(std::ranges::find(schedule_.ops, address, &VmOp::address) -
                                          schedule_.ops.begin());
  };
  const Requantizing made{found->steps, requantize_function(schedule_.isa), op_at(found->residual),
                          op_at(found->target)};
  const bool fits = has_panel_strides(made.store) && (made.residual < 0 || has_panel_strides(made.residual));
  return fits ? std::optional(made) : std::nullopt;
}

int64_t Epilogue::scratch_bytes(int64_t rows, int64_t panels) const {
  return direct_ ? 0 : interpreter_bytes_ + rows * panels * kBlock * int64_t{sizeof(float)};
}

template <typename T>
Panels<T> Epilogue::locate(int op, const Region& region, std::byte* const* buffers) const {
  if (op < 0) return {};
  const LoopNest::Address& address = nest_.addresses[nest_.address_of[op]];
  const int64_t unit = schedule_.ops[op].element_bytes / int64_t{sizeof(T)};
  T* item = reinterpret_cast<T*>(buffers[address.buffer]) +
            (address.offset + address.rows.offset(result_row(region.item, 0, 0))) * unit;
  const Panels<T> panels{item, address.row_stride * unit,
                         (geometry_.blocked ? address.rows.offset(geometry_.rows) : kBlock) * unit};
  return panels.at(region.first_row, region.first_panel);
}

Panels<float> Epilogue::staging(const Region& region, std::byte* scratch) const {
  auto* data = reinterpret_cast<float*>(scratch + interpreter_bytes_);
  return geometry_.blocked ? Panels<float>{data, kBlock, region.rows * kBlock}
                           : Panels<float>{data, region.panels * kBlock, kBlock};
}

PanelOutput Epilogue::output(const Region& region, std::byte* const* buffers, std::byte* scratch) const {
  const auto to_read = [&](int op) -> Panels<const float> {
    const Panels<float> panels = locate(op, region, buffers);
    return {panels.data, panels.row_stride, panels.panel_stride};
  };
  PanelOutput output = direct_ ? direct_->bounds : PanelOutput{};
  output.target = direct_ ? locate(direct_->store, region, buffers) : staging(region, scratch);
  if (direct_) output.addends = {to_read(direct_->addends[0]), to_read(direct_->addends[1])};
  output.cold = {to_read(cold_[0]), to_read(cold_[1])};
  return output;
}

void Epilogue::requantize(const Region& region, std::byte* const* buffers, std::byte* scratch) const {
  const Panels<std::byte> residual = locate<std::byte>(requantizing_->residual, region, buffers);
  const Panels<std::byte> target = locate<std::byte>(requantizing_->store, region, buffers);
  for (int64_t panel = 0; panel < region.panels; ++panel) {
    requantizing_->function({requantizing_->steps, region.rows, staging(region, scratch).at(0, panel),
                             residual.at(0, panel), target.at(0, panel)});
  }
}

void Epilogue::finish(const Region& region, std::byte* const* buffers, std::byte* scratch) const {
  if (direct_) return;
  if (requantizing_) return requantize(region, buffers, scratch);
  Interpreter interpreter(schedule_, nest_, shape_, buffers, scratch);
  const Panels<float> staged = staging(region, scratch);
  const int64_t first_column = geometry_.blocked ? 0 : region.first_panel * kBlock;
  const int64_t end_column = std::min(nest_.columns.back(), first_column + region.panels * kBlock);
  for (int64_t panel = 0; panel < (geometry_.blocked ? region.panels : 1); ++panel) {
    const int64_t first_row = result_row(region.item, region.first_panel + panel, region.first_row);
    Tile tile;
    for (int64_t row = 0; row < region.rows; row += tile.rows) {
      tile.first_row = first_row + row;
      tile.rows =
          std::min({shape_.rows, region.rows - row, nest_.inner_rows - tile.first_row % nest_.inner_rows});
      for (tile.first_column = first_column; tile.first_column < end_column;
           tile.first_column += tile.columns) {
        tile.columns = std::min(shape_.columns, end_column - tile.first_column);
        tile.result = {
            reinterpret_cast<const std::byte*>(staged.at(row, panel).data + tile.first_column - first_column),
            staged.row_stride, 1};
        interpreter.run(schedule_.whole, tile);
      }
    }
  }
}

}  // namespace npurt::cpu
