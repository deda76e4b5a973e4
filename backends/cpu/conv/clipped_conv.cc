#include "backends/cpu/conv/clipped_conv.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/carver.h"
#include "backends/cpu/conv/store_sums.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

// A band's slice of channels and its sums stay in the second-level cache.
constexpr int64_t kClippedBandPixels = 280;
constexpr int64_t kClippedChannels = 128;
constexpr int64_t kClippedPanels = 8;

// The positions on an axis at which a tap lies in the image.
Range positions_inside(const Window& window, size_t axis, int64_t tap, int64_t size, int64_t positions) {
  const int64_t first = tap * window.dilations[axis] - window.pads_begin[axis];
  const int64_t begin = std::clamp<int64_t>(-floor_div(first, window.strides[axis]), 0, positions);
  return {begin, std::clamp(floor_div(size - 1 - first, window.strides[axis]) + 1, begin, positions)};
}

}  // namespace

double ClippedConv::relative_cost(const Window& window, const Shape& input, const Shape& output) {
  // Shallow products, short lines and small images would not repay the calls and the copies of the weights.
  if (input.size() != 4 || input[1] < kClippedChannels / 2 || output[3] < 12 || output[2] < 8) return 1;
  double cost = 1.2;
  for (size_t axis = 0; axis < 2; ++axis) {
    int64_t inside = 0;
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap)
      inside += positions_inside(window, axis, tap, input[axis + 2], output[axis + 2]).size();
    cost *= static_cast<double>(inside) / static_cast<double>(window.kernel[axis] * output[axis + 2]);
  }
  return cost < 0.9 ? cost : 1;
}

ClippedConv::ClippedConv(Window window, Shape input, Shape output, const Epilogue& epilogue, Isa isa,
                         int threads)
    : epilogue_(epilogue),
      kernels_(panel_kernels(isa)),
      window_(std::move(window)),
      input_(std::move(input)),
      output_(std::move(output)),
      bands_(Cut::at_most(output_[2], std::max<int64_t>(kClippedBandPixels / output_[3], 1))),
      panels_(Cut::at_most(ceil_div(output_[1], kBlock), kClippedPanels)) {
  panels_ =
      Cut::into(panels_.length,
                std::max(panels_.blocks, ceil_div(balancing_tasks(threads), output_[0] * bands_.blocks)));
  for (int64_t pixel = 0; pixel < bands_.longest() * output_[3]; ++pixel)
    pixel_offsets_.push_back(pixel * kBlock);
  for (int64_t x = 0; x < output_[3]; ++x) line_offsets_.push_back(x * window_.strides[1] * kBlock);
  for (int64_t channel = 0; channel < kClippedChannels; ++channel)
    channel_offsets_.push_back(channel / kBlock * input_[2] * input_[3] * kBlock + channel % kBlock);
}

ClippedConv::Scratch ClippedConv::carve(std::byte* scratch) const {
  Carver carver(scratch);
  const int64_t pixels = std::ssize(pixel_offsets_);
  return {carver.take<float>(panels_.longest() * pixels * kBlock),
          carver.take<float>(kClippedChannels * kBlock),
          carver.take<std::byte>(epilogue_.scratch_bytes(pixels, 1)), carver.bytes()};
}

void ClippedConv::run(const BoundInput& image, const float* weights, const float* bias,
                      const RunContext& context) const {
  const int64_t taps = element_count(window_.kernel);
  const Workload work = Workload::tiled(checked_mul(element_count(output_), 2 * input_[1]));
  share(context, output_[0] * bands_.blocks * panels_.blocks, work, [&](int64_t task, std::byte* memory) {
    const Scratch scratch = carve(memory);
    const int64_t item = task / panels_.blocks / bands_.blocks;
    const Range rows = bands_.range(task / panels_.blocks % bands_.blocks);
    const Range panels = panels_.range(task % panels_.blocks);
    const int64_t pixels = rows.size() * output_[3];
    const auto sums_of = [&](int64_t panel) {
      return scratch.sums + (panel - panels.begin) * pixels * kBlock;
    };
    std::fill(scratch.sums, sums_of(panels.end), 0.0F);
    for (int64_t channel = 0; channel < input_[1]; channel += kClippedChannels) {
      const float* planes =
          image.data(context.buffers) + item * image.strides[0] + channel / kBlock * image.strides[1];
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
          add_tap(planes, weights + (panel * input_[1] + channel) * taps * kBlock,
                  std::min(kClippedChannels, input_[1] - channel), tap, rows, sums_of(panel),
                  scratch.weights);
        }
      }
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      store_sums(kernels_, sums_of(panel), pixel_offsets_.data(), bias, epilogue_,
                 {item, rows.begin * output_[3], pixels, panel, 1}, context.buffers, scratch.epilogue);
    }
  });
}

void ClippedConv::add_tap(const float* image, const float* weights, int64_t channels, int64_t tap, Range rows,
                          float* sums, float* packed) const {
  const int64_t tap_y = tap / window_.kernel[1];
  const int64_t tap_x = tap % window_.kernel[1];
  const Range down = positions_inside(window_, 0, tap_y, input_[2], output_[2]);
  const Range across = positions_inside(window_, 1, tap_x, input_[3], output_[3]);
  const Range lines{std::max(down.begin, rows.begin), std::min(down.end, rows.end)};
  if (lines.size() <= 0 || across.size() == 0) return;
  const int64_t taps = window_.kernel[0] * window_.kernel[1];
  for (int64_t channel = 0; channel < channels; ++channel)
    std::memcpy(packed + channel * kBlock, weights + (channel * taps + tap) * kBlock, kBlock * sizeof(float));
  ProductArgs args{.rows = line_offsets_.data(),
                   .row_count = across.size(),
                   .depths = channel_offsets_.data(),
                   .depth = channels,
                   .b = packed,
                   .panels = 1,
                   .depths_in_runs = true,
                   .rows_are_blocked = window_.strides[1] == 1};
  const int64_t left =
      across.begin * window_.strides[1] + tap_x * window_.dilations[1] - window_.pads_begin[1];
  for (int64_t y = lines.begin; y < lines.end; ++y) {
    const int64_t line = y * window_.strides[0] + tap_y * window_.dilations[0] - window_.pads_begin[0];
    args.a = image + (line * input_[3] + left) * kBlock;
    args.out.target = {sums + ((y - rows.begin) * output_[3] + across.begin) * kBlock, kBlock, 0};
    args.start = {args.out.target.data, kBlock, 0};
    kernels_.product(args);
  }
}

}  // namespace npurt::cpu
