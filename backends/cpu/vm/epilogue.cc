#include "backends/cpu/vm/epilogue.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/vm/match_leaky_relu.h"
#include "backends/cpu/vm/simd/channel_map.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

constexpr int64_t kMaxTileColumns = 128;

}  // namespace

Epilogue::Epilogue(const Schedule& schedule, std::span<const int64_t> symbols, Geometry geometry,
                   bool may_be_direct)
    : schedule_(schedule),
      nest_(make_loop_nest(schedule, symbols, true)),
      geometry_(geometry),
      kernels_(requantize_kernels(schedule.isa)) {
  shape_.columns = std::min(nest_.columns.back(), kMaxTileColumns);
  shape_.rows = tile_capacity(schedule) / shape_.columns / 4 * 4;
  interpreter_bytes_ = Interpreter::scratch_bytes(schedule, shape_);
  if (may_be_direct) direct_ = match_direct();
  operands_ = requantizing_operands();
  if (!operands_.empty()) interpreter_bytes_ = 0;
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
  if (address.columns.inner_stride() != 1 || nest_.inner_rows % geometry_.rows != 0) return false;
  if (!address.columns.is_linear()) {
    // A plain result may meet a blocked image, whose channels are its columns.
    if (geometry_.blocked || address.columns.inner_size() != kBlock) return false;
    for (int64_t panel = 2; panel < geometry_.panels; ++panel) {
      if (address.columns.offset(panel * kBlock) != panel * panel_stride(address)) return false;
    }
  }
  for (int64_t panel = 2; geometry_.blocked && panel < geometry_.panels; ++panel) {
    if (address.rows.offset(panel * geometry_.rows) != panel * address.rows.offset(geometry_.rows))
      return false;
  }
  return true;
}

// Returns its argument, or `value` if that is none. On blocks it is quicker to let the kernel write to memory
// as it computes, and then to pass over those lines again, than to wait for them in the interpreter.
int Epilogue::peel_leaky_relu(int value, Direct& direct) const {
  const std::vector<dvm::Instruction>& code = schedule_.program.code;
  const auto row_stride = [&](int op) { return nest_.addresses[nest_.address_of[op]].row_stride; };
  const std::optional<LeakyRelu> leaky = match_leaky_relu(code, value);
  if (!leaky || row_stride(direct.store) != kBlock) return value;
  if (const dvm::Instruction& slope = code[leaky->slope]; slope.opcode == Opcode::kFull) {
    direct.slopes.fill(static_cast<float>(slope.immediate));
  } else if (slope.opcode == Opcode::kLoad && has_panel_strides(leaky->slope) &&
             row_stride(leaky->slope) == 0) {
    direct.loaded_slopes = leaky->slope;
  } else {
    return value;
  }
  direct.is_leaky = true;
  return leaky->x;
}

void Epilogue::apply_leaky_relu(const Region& region, std::byte* const* buffers) const {
  const Panels<float> stored = locate(direct_->store, region, buffers);
  const Panels<float> loaded = locate(direct_->loaded_slopes, region, buffers);
  for (int64_t panel = 0; panel < region.panels; ++panel) {
    float* pixels = stored.at(0, panel).data;
    channel_map(schedule_.isa)(
        {.from = pixels,
         .to = pixels,
         .pixels = region.rows,
         .slopes = loaded.data != nullptr ? loaded.at(0, panel).data : direct_->slopes.data()});
  }
}

// store(min(max(result + a + b, lowest), highest)), perhaps through a leaky ReLU. Each part is optional. On
// f32 alone, the schedule's ops are the program's instructions.
std::optional<Epilogue::Direct> Epilogue::match_direct() const {
  const std::vector<dvm::Instruction>& code = schedule_.program.code;
  const auto is_other = [](const dvm::Instruction& instruction) {
    return instruction.dtype != DType::kF32 && instruction.opcode != Opcode::kLess;
  };
  const auto is_store = [](const dvm::Instruction& instruction) {
    return instruction.opcode == Opcode::kStore;
  };
  Direct direct{.store = static_cast<int>(code.size()) - 1};
  if (nest_.columns.back() % kBlock != 0 || std::any_of(code.begin(), code.end(), is_other) ||
      std::count_if(code.begin(), code.end(), is_store) != 1 || !has_panel_strides(direct.store)) {
    return std::nullopt;
  }
  int value = peel_leaky_relu(code.back().operands[0], direct);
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

std::vector<Epilogue::Operand> Epilogue::requantizing_operands() const {
  if (!schedule_.requantizing || nest_.columns.back() % kBlock != 0) return {};
  std::vector<Operand> operands(schedule_.program.addresses.size());
  for (int op = 0; op < std::ssize(schedule_.ops); ++op) {
    const VmOp& transfer = schedule_.ops[op];
    if (transfer.address < 0) continue;
    const LoopNest::Address& address = nest_.addresses[nest_.address_of[op]];
    if (!has_panel_strides(op) || !address.repeats.is_linear() || address.repeats.inner_stride() != 0)
      return {};
    const int64_t element = transfer.element_bytes;
    operands[transfer.address] = {.address = nest_.address_of[op],
                                  .buffer = address.buffer,
                                  .element = element,
                                  .offset = address.offset * element,
                                  .row_stride = address.row_stride * element,
                                  .panel_stride = panel_stride(address) * element};
  }
  return operands;
}

// The interpreter's registers, the staged floats, and the slots of a requantization.
int64_t Epilogue::scratch_bytes(int64_t rows, int64_t panels) const {
  if (direct_) return 0;
  const int64_t slots = operands_.empty() ? 0 : schedule_.requantizing->slots;
  return interpreter_bytes_ + rows * panels * kBlock * int64_t{sizeof(float)} +
         slots * round_up(rows * kBlock, kAlignment);
}

int64_t Epilogue::panel_stride(const LoopNest::Address& address) const {
  return geometry_.blocked ? address.rows.offset(geometry_.rows)
                           : (address.columns.is_linear() ? kBlock : address.columns.offset(kBlock));
}

int64_t Epilogue::item_offset(const LoopNest::Address& address, int64_t item) const {
  return address.offset + (item == 0 ? 0 : address.rows.offset(result_row(item, 0, 0)));
}

Panels<float> Epilogue::locate(int op, const Region& region, std::byte* const* buffers) const {
  if (op < 0) return {};
  const LoopNest::Address& address = nest_.addresses[nest_.address_of[op]];
  float* item = reinterpret_cast<float*>(buffers[address.buffer]) + item_offset(address, region.item);
  return Panels<float>{item, address.row_stride, panel_stride(address)}.at(region.first_row,
                                                                           region.first_panel);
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

void Epilogue::requantize(const Region& region, int64_t panel, const ScaledSums* sums,
                          std::byte* const* buffers, std::byte* scratch) const {
  std::byte* slots =
      scratch + (sums != nullptr ? 0 : region.rows * region.panels * kBlock * int64_t{sizeof(float)});
  const auto find = [&](RequantizingProgram::Place place) -> Panels<std::byte> {
    if (place.slot >= 0) return {slots + place.slot * round_up(region.rows * kBlock, kAlignment), kBlock};
    const Operand& operand = operands_[place.address];
    int64_t offset = operand.offset + region.first_row * operand.row_stride +
                     (region.first_panel + panel) * operand.panel_stride;
    if (region.item != 0)
      offset += nest_.addresses[operand.address].rows.offset(result_row(region.item, 0, 0)) * operand.element;
    return {buffers[operand.buffer] + offset, operand.row_stride};
  };
  const Panels<float> staged = staging(region, scratch).at(0, panel);
  const Panels<std::byte> result{reinterpret_cast<std::byte*>(staged.data),
                                 staged.row_stride * int64_t{sizeof(float)}};
  for (const RequantizingProgram::Pass& pass : schedule_.requantizing->passes) {
    const PassArgs args{.rows = region.rows,
                        .sums = pass.source.is_result() ? sums : nullptr,
                        .source = pass.source.is_result() ? result : find(pass.source),
                        .operand = pass.operand.is_result() ? result : find(pass.operand),
                        .target = find(pass.target),
                        .table = pass.table.empty() ? nullptr : pass.table.data()};
    pass.steps ? kernels_.requantize(*pass.steps, args) : kernels_.look_up(args);
  }
}

// A blocked result leaves panel by panel, and a plain one waits for longer rows.
void Epilogue::finish_sums(const Region& region, const ScaledSums& sums, std::byte* const* buffers,
                           std::byte* scratch, int64_t panel) const {
  if (!operands_.empty()) return requantize(region, panel, &sums, buffers, scratch);
  const Region part = geometry_.blocked
                          ? Region{region.item, region.first_row, region.rows, region.first_panel + panel, 1}
                          : region;
  const int64_t within = geometry_.blocked ? 0 : panel;
  const PanelOutput out = output(part, buffers, scratch).at(0, within);
  if (sums.scales != nullptr) {
    kernels_.scale(sums, region.rows, out);
  } else {
    copy_tile(sizeof(int32_t), region.rows, kBlock,
              {reinterpret_cast<const std::byte*>(sums.sums), kBlock, 1},
              {reinterpret_cast<std::byte*>(out.target.data), out.target.row_stride, 1});
  }
  if (within + 1 == part.panels) finish(part, buffers, scratch);
}

void Epilogue::finish(const Region& region, std::byte* const* buffers, std::byte* scratch) const {
  if (direct_ && direct_->is_leaky) apply_leaky_relu(region, buffers);
  if (direct_) return;
  if (!operands_.empty()) {
    for (int64_t panel = 0; panel < region.panels; ++panel)
      requantize(region, panel, nullptr, buffers, scratch);
    return;
  }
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
