#include "backends/cpu/vm/vector_kernel.h"

#include <hwy/cache_control.h>

#include <algorithm>

#include "backends/cpu/vm/interpreter.h"
#include "backends/cpu/vm/softmax_kernel.h"
#include "backends/cpu/work_sharing.h"
#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt::cpu {
namespace {

// Rows up to this long are computed once and kept, in the second-level cache if need be.
constexpr int64_t kMaxWholeRow = int64_t{1} << 14;
// Shorter than this, columns would not fill a line of a chain.
constexpr int64_t kShortRow = 16;
constexpr int64_t kSquareSide = 64;
constexpr int64_t kSharedTileTasks = 4;
// Fewer come from the caches, where prefetching them costs more than it saves.
constexpr int64_t kPrefetchedElements = int64_t{1} << 20;

// Whether memory is contiguous along the rows rather than the columns, for most of what the kernel moves.
bool runs_along_rows(const LoopNest& nest) {
  int votes = 0;
  for (const LoopNest::Address& address : nest.addresses) {
    const int64_t column_stride = address.columns.inner_stride();
    if (column_stride != 0 && address.row_stride != 0)
      votes += column_stride == 1 ? -1 : (address.row_stride == 1 ? 1 : 0);
  }
  return votes > 0;
}

// The same number of pieces, of even size. All but the last are multiples of `unit`, if `most` allows that.
int64_t even_piece(int64_t total, int64_t most, int64_t unit = 16) {
  if (total <= most) return total;
  const int64_t even = ceil_div(total, ceil_div(total, most));
  return most < unit ? even : std::min(most / unit * unit, round_up(even, unit));
}

class BoundVector : public BoundKernel {
 public:
  BoundVector(const Schedule& schedule, const BindContext& context)
      : schedule_(schedule), nest_(make_loop_nest(schedule, context.symbols, false)) {
    const int64_t columns = *std::max_element(nest_.columns.begin(), nest_.columns.end());
    choose_tiles(columns);
    make_room_for_reductions();
    // A single chain streams steadily, which the hardware prefetches. Reductions read in bursts.
    looks_ahead_ = has_columns() && nest_.rows * columns >= kPrefetchedElements &&
                   std::any_of(nest_.addresses.begin(), nest_.addresses.end(),
                               [](const LoopNest::Address& address) { return address.is_large; });
    row_tiles_ = ceil_div(nest_.inner_rows, shape_.rows);
    column_tiles_ = has_columns() ? 1 : ceil_div(columns, shape_.columns);
    tiles_ = nest_.rows / nest_.inner_rows * row_tiles_ * column_tiles_;
    flops = checked_mul(nest_.rows * columns, std::ssize(schedule.ops));
    // An instruction also stores its result, which doubles its cost.
    work_ = Workload::streamed(checked_mul(2, flops)).fine(context.threads);
    scratch_bytes = Interpreter::scratch_bytes(schedule, shape_);
    if (schedule.spilled)
      spill_bytes_ = round_up(schedule.spilled->bytes.evaluate(context.symbols), kAlignment);
    workspace_bytes = spill_bytes_;
    // Where there are too few tiles to keep the threads even, and each is worth several tasks.
    shares_tiles_ =
        is_streamed_ && tiles_ < 2 * context.threads - 1 && work_.tasks >= kSharedTileTasks * tiles_;
    if (shares_tiles_) workspace_bytes += scratch_bytes;
  }

  void run(const RunContext& context) override {
    if (!shares_tiles_)
      return run_tasks(context, tiles_,
                       [&](Interpreter& interpreter, int64_t tile) { run_tile(interpreter, tile); });
    for (int64_t tile = 0; tile < tiles_; ++tile) share_tile(context, tile_at(tile));
  }

 private:
  void run_tasks(const RunContext& context, int64_t count,
                 FunctionRef<void(Interpreter&, int64_t)> body) const {
    share_ranges(context, count, work_, [&](Range range, std::byte* scratch) {
      Interpreter interpreter(schedule_, nest_, shape_, context.buffers, scratch, context.workspace);
      for (int64_t index = range.begin; index < range.end; ++index) body(interpreter, index);
      if (nest_.overflows_cache) hwy::FlushStream();
    });
  }

  bool has_columns() const { return nest_.columns.size() > 1; }

  // No choice here changes the order of a sum; see row_reduction.h.
  void choose_tiles(int64_t columns) {
    // Spilling into the second-level cache costs less than starting twice as many tiles.
    int64_t capacity = 2 * tile_capacity(schedule_);
    const bool is_short = columns < kShortRow && nest_.inner_rows > columns;
    shape_.rows_inside = !schedule_.is_nested && (is_short || (has_columns() && runs_along_rows(nest_)));
    const bool is_square = nest_.prefers_square_tiles || shape_.rows_inside;
    // As many bytes as a tile of floats has, where all elements are narrower.
    const int widest = std::ranges::max(schedule_.ops, {}, &VmOp::element_bytes).element_bytes;
    if (!is_square && widest < 4) capacity *= 4 / widest;
    const int64_t least_rows =
        is_square ? std::min(nest_.inner_rows, shape_.rows_inside ? kSquareSide : kSquareSide / 2) : 1;

    const bool keeps_rows =
        (schedule_.is_nested || schedule_.column_passes > 1) && columns * least_rows <= kMaxWholeRow;
    const int64_t unit = schedule_.reductions > 0 ? kBlockTerms : 16;
    shape_.columns = keeps_rows ? columns : even_piece(columns, std::max(unit, capacity / least_rows), unit);
    for (const int64_t scale : nest_.scales) shape_.columns = std::max(shape_.columns, scale);
    shape_.rows = even_piece(nest_.inner_rows, std::max(least_rows, capacity / shape_.columns));
    is_streamed_ = has_columns() && shape_.columns < columns;
  }

  void make_room_for_reductions() {
    for (const VmOp& op : schedule_.ops) {
      if (op.kind != VmOp::Kind::kReduce) continue;
      const int space = schedule_.ops[op.in[0]].space;
      const int64_t length = nest_.columns[space] / nest_.columns[op.space];
      const int64_t results = op.space == dvm::kRowSpace ? shape_.rows : ceil_div(shape_.columns, length);
      shape_.totals = std::max(shape_.totals, results * RowReduction::totals_for(length));
    }
    int64_t longest = 0;
    bool cuts_blocks = false;
    for (const VmPass& pass : schedule_.streamed) {
      for (const VmStep& step : pass.steps) {
        const VmOp& op = schedule_.ops[step.op];
        if (!is_streamed_ || op.kind != VmOp::Kind::kReduce || op.space != dvm::kRowSpace) continue;
        const int space = schedule_.ops[op.in[0]].space;
        longest = std::max(longest, nest_.columns[space]);
        cuts_blocks |= chunks_of(pass) > 1 && chunk_columns(pass) * nest_.scale(space) % kBlockTerms != 0;
      }
    }
    if (cuts_blocks) shape_.gathered = checked_mul(shape_.rows, longest);
  }

  Tile tile_at(int64_t index) const {
    const int64_t row_tile = index / column_tiles_;
    const int64_t inner_row = row_tile % row_tiles_ * shape_.rows;
    Tile tile{row_tile / row_tiles_ * nest_.inner_rows + inner_row,
              std::min(shape_.rows, nest_.inner_rows - inner_row)};
    if (!has_columns()) {
      tile.first_column = index % column_tiles_ * shape_.columns;
      tile.columns = std::min(shape_.columns, nest_.columns[0] - tile.first_column);
    }
    return tile;
  }

  void run_tile(Interpreter& interpreter, int64_t index) const {
    const Tile tile = tile_at(index);
    if (!is_streamed_) {
      if (looks_ahead_ && index + 1 < tiles_) interpreter.look_ahead(schedule_.whole, tile_at(index + 1));
      return interpreter.run(schedule_.whole, tile);
    }
    for (const VmPass& pass : schedule_.streamed) {
      for (int64_t chunk = 0, chunks = chunks_of(pass); chunk < chunks; ++chunk)
        interpreter.run(pass, chunk_at(pass, tile, chunk));
    }
  }

  // The threads take chunks of one tile's rows.
  void share_tile(const RunContext& context, const Tile& tile) const {
    Interpreter owner(schedule_, nest_, shape_, context.buffers, context.workspace + spill_bytes_);
    for (const VmPass& pass : schedule_.streamed) {
      if (pass.space == dvm::kRowSpace) {
        owner.run(pass, chunk_at(pass, tile, 0));
        continue;
      }
      run_tasks(context, chunks_of(pass), [&](Interpreter& interpreter, int64_t chunk) {
        interpreter.run_part(owner, pass, chunk_at(pass, tile, chunk));
      });
      owner.finish_parts(pass, tile);
    }
  }

  int64_t chunk_columns(const VmPass& pass) const {
    int64_t scale = 1;
    for (size_t space = 0; space < nest_.scales.size(); ++space) {
      if (schedule_.chunked_by[space] == pass.space) scale = std::max(scale, nest_.scales[space]);
    }
    const int64_t most = shape_.columns / scale;
    return most < kBlockTerms ? most : most / kBlockTerms * kBlockTerms;
  }

  int64_t chunks_of(const VmPass& pass) const {
    return ceil_div(nest_.columns[pass.space], chunk_columns(pass));
  }

  Tile chunk_at(const VmPass& pass, Tile tile, int64_t chunk) const {
    const int64_t columns = chunk_columns(pass);
    tile.first_column = chunk * columns;
    tile.columns = std::min(columns, nest_.columns[pass.space] - tile.first_column);
    return tile;
  }

  const Schedule& schedule_;
  LoopNest nest_;
  TileShape shape_;
  bool is_streamed_ = false;
  bool shares_tiles_ = false;
  bool looks_ahead_ = false;
  int64_t spill_bytes_ = 0;  // At the start of the workspace.
  int64_t row_tiles_ = 1;    // Along the innermost row axis.
  int64_t column_tiles_ = 1;
  int64_t tiles_ = 1;
  Workload work_{};
};

}  // namespace

std::unique_ptr<BoundKernel> bind_vector(const PreparedStep& step, const BindContext& context) {
  if (Bound softmax = bind_softmax(*step.schedule, context)) return softmax;
  return std::make_unique<BoundVector>(*step.schedule, context);
}

}  // namespace npurt::cpu
