#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/sampling/resample.h"

namespace npurt::cuda {
namespace {

using namespace simt;

// Where one thread works.
struct Position {
  NPURT_SIMT Position(const ResampleProblem& problem, Long item) {
    for (int index = 0; index < problem.axis_count; ++index) {
      const ResampleProblem::Axis& axis = problem.axes[index];
      const Long digit = index + 1 < problem.axis_count ? take_digit(item, axis.size) : item;
      if (index == problem.channel_axis) group = digit;
      y += digit * axis.y_stride;
      NPURT_UNROLL for (int blend = 0; blend < kMaxBlendedAxes; ++blend) {
        if (axis.blend == blend) first_taps[blend] = static_cast<int>(digit) * problem.blends[blend].taps;
      }
      if (axis.blend >= 0) continue;
      const Long source = axis.taps != nullptr ? axis.taps[digit].source : digit;
      is_outside |= source < 0;
      x += source * axis.x_stride;
    }
  }

  Long x = 0;  // Without the blended axes.
  Long y = 0;
  Long group = 0;
  int first_taps[kMaxBlendedAxes] = {};
  bool is_outside = false;
};

NPURT_SIMT Lanes fill_lanes(const ResampleProblem& problem, const Position& position) {
  Lanes lanes{};
  if (problem.fill == nullptr) return lanes;
  NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    const Long word = problem.is_wide ? (position.y + lane * problem.channels.y.stride) & 1 : 0;
    lanes.words[lane] = load_element(problem.fill_type, problem.fill + 4 * word);
  }
  return lanes;
}

__global__ void pick_kernel(const __grid_constant__ ResampleProblem problem, Long items) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    const Position position(problem, item);
    const ChannelGroup group(problem.channels, position.group);
    group.store(problem.y, position.y,
                position.is_outside ? fill_lanes(problem, position) : group.load(problem.x, position.x));
  });
}

NPURT_SIMT Tap tap_at(const ResampleProblem::Blend& blend, int entry) {
  return blend.table != nullptr ? blend.table[entry] : Tap{0, 1};
}

// Each blended axis has an even number of taps, so two loads can be under way at once.
__global__ void blend_kernel(const __grid_constant__ ResampleProblem problem, Long items) {
  begin_kernel();
  const ResampleProblem::Blend* blends = problem.blends;
  for_each_item(items, [&](Long item) {
    const Position position(problem, item);
    const ChannelGroup group(problem.channels, position.group);
    Lanes sums{};
    for (int i = 0; i < blends[2].taps; ++i) {
      const Tap plane = tap_at(blends[2], position.first_taps[2] + i);
      for (int j = 0; j < blends[1].taps; ++j) {
        const Tap row = tap_at(blends[1], position.first_taps[1] + j);
        const Long start = position.x + plane.source * blends[2].x_stride + row.source * blends[1].x_stride;
        for (int k = 0; k < blends[0].taps; k += 2) {
          const Tap left = blends[0].table[position.first_taps[0] + k];
          const Tap right = blends[0].table[position.first_taps[0] + k + 1];
          const Lanes first = group.load(problem.x, start + left.source * blends[0].x_stride);
          const Lanes second = group.load(problem.x, start + right.source * blends[0].x_stride);
          add_weighted(sums, plane.weight * row.weight * left.weight, first);
          add_weighted(sums, plane.weight * row.weight * right.weight, second);
        }
      }
    }
    group.store(problem.y, position.y, sums);
  });
}

// Adds to `sums` the blend along the axes from kBlend down, in the reference's order.
template <int kBlend>
NPURT_SIMT void blend_exactly(const ResampleProblem& problem, const Position& position,
                              const ChannelGroup& group, Long start, double (&sums)[kLanes]) {
  if constexpr (kBlend < 0) {
    const Lanes lanes = group.load(problem.x, start);
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) sums[lane] = static_cast<int>(lanes.words[lane]);
  } else {
    const ResampleProblem::Blend& blend = problem.blends[kBlend];
    for (int entry = position.first_taps[kBlend]; entry < position.first_taps[kBlend] + blend.taps; ++entry) {
      double terms[kLanes] = {};
      blend_exactly<kBlend - 1>(problem, position, group,
                                start + tap_at(blend, entry).source * blend.x_stride, terms);
      const double weight = blend.table != nullptr ? blend.exact_weights[entry] : 1;
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) sums[lane] += weight * terms[lane];
    }
  }
}

__global__ void blend_bytes_kernel(const __grid_constant__ ResampleProblem problem, Long items) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    const Position position(problem, item);
    const ChannelGroup group(problem.channels, position.group);
    double sums[kLanes] = {};
    blend_exactly<kMaxBlendedAxes - 1>(problem, position, group, position.x, sums);
    Lanes lanes;
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) lanes.words[lane] =
        saturate_to(problem.channels.y.type, static_cast<float>(rint(sums[lane])));
    group.store(problem.y, position.y, lanes);
  });
}

}  // namespace

cudaError_t resample(const ResampleProblem& problem, cudaStream_t stream) {
  Long items = 1;
  for (int axis = 0; axis < problem.axis_count; ++axis) items *= problem.axes[axis].size;
  const auto kernel = problem.blend_count == 0
                          ? pick_kernel
                          : (problem.blends[0].exact_weights != nullptr ? blend_bytes_kernel : blend_kernel);
  return launch(kernel, {flat_blocks(items), kFlatThreads}, stream, problem, items);
}

}  // namespace npurt::cuda
