#include "backends/cpu/vm/loop_nest.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "backends/cpu/vm/schedule.h"
#include "base/checked.h"

namespace npurt::cpu {
namespace {

constexpr int64_t kCachedBytes = int64_t{1} << 17;
constexpr int64_t kTinyTile = 256;
// What a core can count on. The size that the system reports is that of all a package's caches together.
constexpr int64_t kLastLevelBytes = int64_t{24} << 20;

class NestBuilder {
 public:
  NestBuilder(const Schedule& schedule, std::span<const int64_t> symbols)
      : schedule_(schedule),
        program_(schedule.program),
        symbols_(symbols),
        sizes_(evaluate(program_.axes, symbols)) {
    strides_.reserve(program_.addresses.size() * sizes_.size());
    for (const dvm::Address& address : program_.addresses) {
      for (const Dim& stride : address.strides) strides_.push_back(stride.evaluate(symbols));
    }
    for (int axis = 0; axis < program_.row_axes; ++axis) {
      if (sizes_[axis] != 1) rows_.push_back(axis);
    }
  }

  LoopNest run(bool is_epilogue) && {
    if (!is_epilogue) order_rows();
    merge_rows();
    std::vector<int> promoted;
    if (!is_epilogue && program_.spaces.size() == 1 && !rows_.empty()) {
      promoted.push_back(rows_.back());
      rows_.pop_back();
      tile_across_transposition(promoted[0]);
    }
    const auto columns_of = [&](size_t space) -> const std::vector<int>& {
      return space == dvm::kRowSpace ? promoted : program_.spaces[space];
    };

    nest_.columns.assign(program_.spaces.size(), 1);
    for (size_t space = 0; space < program_.spaces.size(); ++space) {
      for (const int axis : columns_of(space))
        nest_.columns[space] = checked_mul(nest_.columns[space], sizes_[axis]);
    }
    if (!is_epilogue) avoid_tiny_tiles();
    for (const int axis : rows_) nest_.rows = checked_mul(nest_.rows, nest_.inner_rows = sizes_[axis]);
    for (size_t space = 0; schedule_.is_nested && space < program_.spaces.size(); ++space)
      nest_.scales.push_back(nest_.columns[space] / nest_.columns[schedule_.chunked_by[space]]);
    nest_.address_of.reserve(schedule_.ops.size());
    nest_.addresses.reserve(program_.addresses.size());
    for (const VmOp& op : schedule_.ops) {
      nest_.address_of.push_back(static_cast<int>(nest_.addresses.size()));
      if (op.address >= 0) add_address(op, columns_of(op.space));
    }
    nest_.overflows_cache = !is_epilogue && moved_bytes_ >= kLastLevelBytes;
    return std::move(nest_);
  }

 private:
  int64_t stride(size_t address, int axis) const { return strides_[address * sizes_.size() + axis]; }

  // The elements that a load or store touches. Other spaces' axes have no stride in it.
  int64_t reach(const VmOp& op) const {
    int64_t count = op.address < 0 ? 0 : 1;
    for (int axis = 0; count > 0 && axis < std::ssize(sizes_); ++axis)
      count *= stride(op.address, axis) != 0 ? sizes_[axis] : 1;
    return count;
  }

  // In the order of the largest address, and of a store among equals.
  void order_rows() {
    if (rows_.size() < 2) return;
    const auto weight = [&](const VmOp& op) { return std::pair(reach(op), op.kind == VmOp::Kind::kStore); };
    const int leader =
        std::max_element(schedule_.ops.begin(), schedule_.ops.end(), [&](const VmOp& a, const VmOp& b) {
          return weight(a) < weight(b);
        })->address;
    const auto distance = [&](int axis) { return static_cast<uint64_t>(std::abs(stride(leader, axis))) - 1; };
    std::stable_sort(rows_.begin(), rows_.end(), [&](int a, int b) { return distance(a) > distance(b); });
  }

  void merge_rows() {
    for (auto inner = std::ssize(rows_) - 1; inner > 0; --inner) {
      bool merges = true;
      for (size_t address = 0; address < program_.addresses.size(); ++address) {
        merges &= stride(address, rows_[inner - 1]) == stride(address, rows_[inner]) * sizes_[rows_[inner]];
      }
      if (!merges) continue;
      sizes_[rows_[inner]] *= std::exchange(sizes_[rows_[inner - 1]], 1);
      rows_.erase(rows_.begin() + inner - 1);
    }
  }

  // Where an operand is contiguous along another axis than the columns, tiles span both.
  void tile_across_transposition(int column) {
    for (size_t address = 0; address < program_.addresses.size(); ++address) {
      if (std::abs(stride(address, column)) <= 1) continue;
      const auto contiguous =
          std::find_if(rows_.begin(), rows_.end(), [&](int axis) { return stride(address, axis) == 1; });
      if (contiguous == rows_.end()) continue;
      std::rotate(contiguous, contiguous + 1, rows_.end());
      nest_.prefers_square_tiles = true;
      return;
    }
  }

  // A tile spans one row axis. Where the innermost would leave it a few elements, the longest takes its
  // place.
  void avoid_tiny_tiles() {
    if (rows_.empty() || sizes_[rows_.back()] * std::ranges::max(nest_.columns) >= kTinyTile) return;
    const auto longest = std::ranges::max_element(rows_, {}, [&](int axis) { return sizes_[axis]; });
    if (sizes_[*longest] >= 4 * sizes_[rows_.back()]) std::rotate(longest, longest + 1, rows_.end());
  }

  void add_address(const VmOp& op, const std::vector<int>& columns) {
    const dvm::Address& source = program_.addresses[op.address];
    LoopNest::Address& address = nest_.addresses.emplace_back();
    address.buffer = source.buffer;
    address.offset = source.offset.evaluate(symbols_);
    const int64_t bytes = reach(op) * op.element_bytes;
    address.is_large = bytes > kCachedBytes;
    moved_bytes_ += bytes;
    int64_t rows_within = nest_.rows;
    for (const int axis : rows_) {
      address.rows.push(sizes_[axis], address.row_stride = stride(op.address, axis));
      rows_within /= sizes_[axis];
      if (op.kind == VmOp::Kind::kStore)
        address.repeats.push(sizes_[axis], address.row_stride == 0 ? rows_within : 0);
    }
    for (const int axis : columns) address.columns.push(sizes_[axis], stride(op.address, axis));
  }

  const Schedule& schedule_;
  const dvm::Program& program_;
  std::span<const int64_t> symbols_;
  Shape sizes_;
  Shape strides_;  // [address][axis]
  std::vector<int> rows_;
  int64_t moved_bytes_ = 0;
  LoopNest nest_;
};

}  // namespace

LoopNest make_loop_nest(const Schedule& schedule, std::span<const int64_t> symbols, bool is_epilogue) {
  return NestBuilder(schedule, symbols).run(is_epilogue);
}

}  // namespace npurt::cpu
