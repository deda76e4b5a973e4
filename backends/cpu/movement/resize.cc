// Resize of the spatial axes of a plain or blocked image. Each source row is interpolated along its length
// once, into a ring in the task's scratch, and a row of the result is a weighted sum of rows of the ring.
#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/resize_axes.h"
#include "backends/cpu/movement/simd/resampling.h"
#include "backends/cpu/vm/epilogue.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/op_def.h"
#include "graph/ops/nn/resize_map.h"

namespace npurt::cpu {
namespace {

// A band of results waits for its epilogue in the first-level cache.
constexpr int64_t kBandFloats = int64_t{1} << 12;

// Adding -0 changes no number, not even the sign of a zero.
constexpr std::array<float, kBlock> kNothing = [] {
  std::array<float, kBlock> zeros{};
  zeros.fill(-0.0F);
  return zeros;
}();

// The product of the maps of all spatial axes but the last.
struct RowMap {
  struct Tap {
    int64_t source = 0;
    int64_t slot = 0;  // In the ring. Two sources of one row of the result never share one.
    double weight = 1;
  };

  // The sources of one position are neighbours, so they differ modulo the number of taps.
  void add_axis(const ResizeMap& map, const ResizeAxis& axis) {
    std::vector<Tap> more;
    for (int64_t row = 0; row < rows * axis.output_size; ++row) {
      for (int64_t tap = 0; tap < taps * map.taps; ++tap) {
        const Tap& outer = entries[row / axis.output_size * taps + tap / map.taps];
        const int64_t inner = row % axis.output_size * map.taps + tap % map.taps;
        more.push_back({outer.source * axis.input_size + map.sources[inner],
                        outer.slot * map.taps + map.sources[inner] % map.taps,
                        outer.weight * map.weights[inner]});
      }
    }
    entries = std::move(more);
    source_rows *= axis.input_size;
    rows *= axis.output_size;
    taps *= map.taps;
  }

  int64_t source_rows = 1;
  int64_t rows = 1;
  int64_t taps = 1;
  std::vector<Tap> entries{1};  // [rows][taps]
};

// The map of the last axis, as RowTaps lays it out.
struct ColumnMap {
  ColumnMap(const ResizeMap& map, int64_t columns, int64_t padded)
      : taps(map.taps), count(padded), sources(checked_mul(taps, count)), weights(sources.size()) {
    for (int64_t entry = 0; entry < columns * taps; ++entry) {
      sources[entry % taps * count + entry / taps] = static_cast<int32_t>(map.sources[entry]);
      weights[entry % taps * count + entry / taps] = static_cast<float>(map.weights[entry]);
    }
  }

  int64_t taps;
  int64_t count;
  std::vector<int32_t> sources;
  std::vector<float> weights;
};

class BoundResize : public BoundKernel {
 public:
  BoundResize(const PreparedStep& step, const BindContext& context, RowMap rows, const ResizeMap& columns,
              const ResizeAxis& width)
      : x_(step.input(0, context)),
        blocked_(step.is_blocked(0)),
        resample_(blocked_ ? resampling_kernels(step.isa).blocked : resampling_kernels(step.isa).plain),
        kernels_(panel_kernels(step.isa)),
        pieces_(blocked_ ? width.output_size : ceil_div(width.output_size, kBlock)),
        source_row_floats_(width.input_size * (blocked_ ? kBlock : 1)),
        rows_(std::move(rows)),
        columns_(columns, width.output_size, blocked_ ? pieces_ : pieces_ * kBlock),
        epilogue_(*step.schedule, context.symbols,
                  blocked_ ? Epilogue::Geometry{rows_.rows * pieces_, x_.sizes[1], true}
                           : Epilogue::Geometry{rows_.rows, pieces_, false}),
        band_rows_(std::clamp<int64_t>(kBandFloats / (pieces_ * kBlock), 1, rows_.rows)),
        bands_(ceil_div(rows_.rows, band_rows_)),
        units_(x_.sizes[0] * x_.sizes[1] * bands_) {
    Walk walk;
    walk.push(pieces_, kBlock);
    piece_offsets_ = walk.offsets(pieces_);
    for (const RowMap::Tap& tap : rows_.entries) {
      slot_offsets_.push_back(tap.slot * pieces_ * kBlock);
      row_weights_.insert(row_weights_.end(), kBlock, static_cast<float>(tap.weight));
    }
    const int64_t floats = checked_mul(units_, band_rows_ * pieces_ * kBlock);
    flops = checked_mul(floats, 2 * rows_.taps);
    // Each task starts with an empty ring.
    work_ = Workload::copied(byte_size(DType::kF32, floats)).coarse(context.threads);
    const Epilogue::Region largest = region(0, 0, band_rows_);
    epilogue_bytes_ = epilogue_.scratch_bytes(largest.rows, largest.panels);
    ring_bytes_ = byte_size(DType::kF32, checked_mul(rows_.taps, pieces_ * kBlock));
    scratch_bytes = epilogue_bytes_ + ring_bytes_ + byte_size(DType::kI64, rows_.taps);
  }

  void run(const RunContext& context) override {
    share_ranges(context, units_, work_, [&](Range units, std::byte* scratch) {
      const Ring ring{reinterpret_cast<float*>(scratch + epilogue_bytes_),
                      reinterpret_cast<int64_t*>(scratch + epilogue_bytes_ + ring_bytes_)};
      std::fill_n(ring.held, rows_.taps, -1);
      for (int64_t unit = units.begin; unit < units.end; ++unit)
        run_band(unit / bands_, unit % bands_ * band_rows_, ring, context.buffers, scratch);
    });
  }

 private:
  struct Ring {
    float* rows;
    int64_t* held;  // For each slot, the source row that it holds, counted over all planes.
  };

  Epilogue::Region region(int64_t plane, int64_t first_row, int64_t rows) const {
    if (!blocked_) return {plane, first_row, rows, 0, pieces_};
    return {plane / x_.sizes[1], first_row * pieces_, rows * pieces_, plane % x_.sizes[1], 1};
  }

  // One row of a band, as a column of pieces.
  PanelOutput row_output(const PanelOutput& band, int64_t row) const {
    if (blocked_) return band.at(row * pieces_, 0);
    PanelOutput out = band.at(row, 0);
    out.target.row_stride = out.target.panel_stride;
    for (Panels<const float>& addend : out.addends) addend.row_stride = addend.panel_stride;
    return out;
  }

  void run_band(int64_t plane, int64_t first_row, const Ring& ring, std::byte* const* buffers,
                std::byte* scratch) const {
    const int64_t rows = std::min(band_rows_, rows_.rows - first_row);
    const Epilogue::Region band = region(plane, first_row, rows);
    const PanelOutput out = epilogue_.output(band, buffers, scratch);
    const RowTaps columns{columns_.taps, columns_.count, columns_.sources.data(), columns_.weights.data()};
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first_tap = (first_row + row) * rows_.taps;
      for (int64_t tap = first_tap; tap < first_tap + rows_.taps; ++tap) {
        const int64_t source = plane * rows_.source_rows + rows_.entries[tap].source;
        if (std::exchange(ring.held[rows_.entries[tap].slot], source) != source)
          resample_(columns, x_.data(buffers) + source * source_row_floats_, ring.rows + slot_offsets_[tap]);
      }
      kernels_.window({.op = WindowOp::kWeightedSum,
                       .image = ring.rows,
                       .pixels = piece_offsets_.data(),
                       .pixel_count = pieces_,
                       .taps = &slot_offsets_[first_tap],
                       .tap_count = rows_.taps,
                       .weights = &row_weights_[first_tap * kBlock],
                       .bias = kNothing.data(),
                       .out = row_output(out, row)});
    }
    epilogue_.finish(band, buffers, scratch);
  }

  BoundInput x_;
  bool blocked_;
  ResampleRow resample_;
  PanelKernels kernels_;
  int64_t pieces_;  // Of 16 floats in a row of the result: blocked pixels, or runs of plain ones.
  int64_t source_row_floats_;
  RowMap rows_;
  ColumnMap columns_;
  Epilogue epilogue_;
  int64_t band_rows_;
  int64_t bands_;
  int64_t units_;  // Bands of all planes.
  Workload work_{};
  int64_t epilogue_bytes_;
  int64_t ring_bytes_;
  Shape piece_offsets_;
  Shape slot_offsets_;              // [rows][taps]
  std::vector<float> row_weights_;  // [rows][taps][16]
};

bool takes_resize(const Graph& graph, const Node& node) {
  return graph.dtype(node.inputs[0]) == DType::kF32 && graph.dims(node.inputs[0]).size() >= 3 &&
         resize_keeps(graph, node, 0) && resize_keeps(graph, node, 1) && !resize_crops(node);
}

Bound bind_resize(const PreparedStep& step, const BindContext& context) {
  const Node& node = step.node();
  const ResizeSettings settings = read_resize_settings(node.attributes);
  const Shape input = step.base_sizes(node.inputs[0], context);
  if (input.back() > std::numeric_limits<int32_t>::max()) {
    fail(ErrorCode::kUnsupported, "{}: rows of {} pixels are too long for the cpu; use the reference device",
         node_label(node), input.back());
  }
  const auto axis = [&](size_t i) { return bound_resize_axis(step, context, i); };
  RowMap rows;
  for (size_t i = 2; i + 1 < input.size(); ++i) rows.add_axis(map_axis(settings, axis(i)), axis(i));
  const ResizeAxis width = axis(input.size() - 1);
  return std::make_unique<BoundResize>(step, context, std::move(rows), map_axis(settings, width), width);
}

}  // namespace

extern constexpr TunedKernel kResizeKernel{
    .traits = {.name = "resize", .input = KernelTraits::Input::kAsOutput, .epilogue = true},
    .takes = takes_resize,
    .bind = bind_resize};

}  // namespace npurt::cpu
