// Resize of two neighbouring axes of a plain tensor, which is seen as [images, rows, columns, channels]. That
// serves NHWC, and bytes in either layout. Nearest mode copies pixels, of any dtype.
#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/movement/resize_axes.h"
#include "backends/cpu/movement/simd/pixel_rows.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/dvm/registry.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// The first axis that may change, unless that is the last.
size_t resized_rows_axis(const Graph& graph, const Node& node) {
  size_t axis = 0;
  while (axis + 2 < graph.dims(node.inputs[0]).size() && resize_keeps(graph, node, axis)) ++axis;
  return axis;
}

// With kBytes known, each copy is a few moves and no call.
template <int64_t kBytes>
void pick_pixels(const int64_t* sources, int64_t count, int64_t bytes, const std::byte* row, std::byte* out) {
  if (kBytes > 0) bytes = kBytes;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * bytes, row + sources[i] * bytes, bytes);
}

auto pixel_picker(int64_t bytes) {
  if (bytes == 1) return pick_pixels<1>;
  if (bytes == 2) return pick_pixels<2>;
  if (bytes == 3) return pick_pixels<3>;
  if (bytes == 4) return pick_pixels<4>;
  if (bytes == 8) return pick_pixels<8>;
  return bytes == 12 ? pick_pixels<12> : pick_pixels<0>;
}

class BoundPixelResize : public BoundKernel {
 public:
  BoundPixelResize(const PreparedStep& step, const BindContext& context)
      : x_(step.input(0, context)), output_(step.node().outputs[0]), dtype_(step.plan.graph.dtype(output_)) {
    const ResizeSettings settings = read_resize_settings(step.node().attributes);
    const size_t axis = resized_rows_axis(step.plan.graph, step.node());
    height_ = bound_resize_axis(step, context, axis);
    width_ = bound_resize_axis(step, context, axis + 1);
    channels_ = element_count(std::span(x_.sizes).subspan(axis + 2));
    // A row that stays as it is counts as one pixel.
    if (width_.is_identity()) channels_ *= std::exchange(width_, {1, 1, 1, 1}).input_size;
    rows_ = element_count(std::span(x_.sizes).first(axis)) * height_.output_size;
    row_map_ = map_axis(settings, height_);

    const ResizeMap columns = map_axis(settings, width_);
    column_taps_ = columns.taps;
    padded_width_ = round_up(width_.output_size, kBlock);
    column_sources_.resize(checked_mul(column_taps_, padded_width_));
    column_weights_.resize(column_sources_.size());
    for (int64_t entry = 0; entry < width_.output_size * column_taps_; ++entry) {
      const int64_t place = entry % column_taps_ * padded_width_ + entry / column_taps_;
      column_sources_[place] = columns.sources[entry];
      column_weights_[place] = columns.weights[entry];
    }

    const int64_t results = rows_ * width_.output_size * channels_;
    // A result of any dtype takes as long as a float.
    work_ = Workload::copied(byte_size(DType::kF32, results)).coarse(context.threads);
    if (settings.mode == ResizeMode::kNearest) return;
    interpolate_ = interpolate_row_function(dtype_, step.isa);
    scratch_bytes = byte_size(DType::kF64, round_up(width_.input_size * channels_ + kBlock, kBlock));
    flops = checked_mul(results, 2 * (row_map_.taps + column_taps_));
  }

  void run(const RunContext& context) override {
    const int64_t pixel_bytes = byte_size(dtype_, channels_);
    const int64_t source_row_bytes = width_.input_size * pixel_bytes;
    const int64_t row_bytes = width_.output_size * pixel_bytes;
    const std::byte* x = context.buffers[x_.buffer] + byte_size(dtype_, x_.offset);
    share_ranges(context, rows_, work_, [&](Range rows, std::byte* scratch) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t y = row % height_.output_size;
        const std::byte* image = x + row / height_.output_size * height_.input_size * source_row_bytes;
        std::byte* out = context.buffers[output_] + row * row_bytes;
        if (interpolate_ != nullptr) {
          interpolate(image, y, scratch, out);
        } else if (row > rows.begin && y > 0 && row_map_.sources[y] == row_map_.sources[y - 1]) {
          std::memcpy(out, out - row_bytes, row_bytes);
        } else {
          pixel_picker(pixel_bytes)(column_sources_.data(), width_.output_size, pixel_bytes,
                                    image + row_map_.sources[y] * source_row_bytes, out);
        }
      }
    });
  }

 private:
  void interpolate(const std::byte* image, int64_t y, std::byte* scratch, std::byte* out) const {
    interpolate_({.image = image,
                  .channels = channels_,
                  .source_width = width_.input_size,
                  .width = width_.output_size,
                  .row_taps = row_map_.taps,
                  .row_sources = &row_map_.sources[y * row_map_.taps],
                  .row_weights = &row_map_.weights[y * row_map_.taps],
                  .column_taps = column_taps_,
                  .padded_width = padded_width_,
                  .column_sources = column_sources_.data(),
                  .column_weights = column_weights_.data(),
                  .scratch = scratch,
                  .out = out});
  }

  BoundInput x_;
  ValueId output_;
  DType dtype_;
  ResizeAxis height_;
  ResizeAxis width_;
  int64_t channels_;
  int64_t rows_;  // Of all the images of the result.
  ResizeMap row_map_;
  int64_t column_taps_;
  int64_t padded_width_;
  Shape column_sources_;
  std::vector<double> column_weights_;
  InterpolateRow interpolate_ = nullptr;  // Null in nearest mode.
  Workload work_{};
};

bool takes_pixel_resize(const Graph& graph, const Node& node) {
  const size_t rank = graph.dims(node.inputs[0]).size();
  if (rank < 2 || resize_crops(node)) return false;
  const size_t rows = resized_rows_axis(graph, node);
  for (size_t axis = rows + 2; axis < rank; ++axis) {
    if (!resize_keeps(graph, node, axis)) return false;
  }
  const DType dtype = graph.dtype(node.inputs[0]);
  if (read_resize_settings(node.attributes).mode == ResizeMode::kNearest) return dvm::is_addressable(dtype);
  return dtype == DType::kF32 || dtype == DType::kU8 || dtype == DType::kI8;
}

}  // namespace

extern constexpr TunedKernel kPixelResizeKernel{
    .traits = {.name = "pixel_resize"}, .takes = takes_pixel_resize, .bind = bind_as<BoundPixelResize>};

}  // namespace npurt::cpu
