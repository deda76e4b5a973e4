#include "backends/cpu/conv/simd/narrow_filters.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/narrow_filters.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// How each lane of a vector gets the k-th input of its own group.
enum class Spread {
  kBroadcast,  // The vector lies within a group.
  kInQuads,    // No input leaves its 128 bits, within which AVX2 shuffles quickly.
  kAnyLanes,
};

template <Spread kSpread, int kPixels>
HWY_INLINE void groups_tile(const WindowArgs& args, const NarrowGroups& groups, const int32_t* lanes,
                            int64_t first) {
  const hn::RebindToSigned<D> ints;
  Tile<kPixels, kPerPanel> tile;
  if (args.bias != nullptr) {
    tile.load({args.bias}, 0);
  } else {
    tile.fill(0);
  }
  const float* pixels[kPixels];
  NPURT_UNROLLED for (int p = 0; p < kPixels; ++p) pixels[p] = args.image + args.pixels[first + p];
  const float* weights = args.weights;
  for (int32_t k = 0; k < groups.inputs; ++k) {
    int64_t offsets[kPerPanel];
    hn::Vec<decltype(ints)> indices[kPerPanel];
    NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v) {
      const int32_t lane = lanes[v * kLanes];
      offsets[v] = kSpread == Spread::kBroadcast ? lane + k : lane / kLanes * kLanes;
      indices[v] = hn::Add(hn::LoadU(ints, lanes + v * kLanes), hn::Set(ints, k));
      indices[v] = hn::And(indices[v], hn::Set(ints, kSpread == Spread::kInQuads ? 3 : kLanes - 1));
      if constexpr (kSpread == Spread::kInQuads) {
        offsets[v] = v * kLanes;
        indices[v] = v > 0
                         ? indices[0]
                         : hn::Add(hn::Mul(indices[v], hn::Set(ints, 0x04040404)), hn::Set(ints, 0x03020100));
      }
    }
    for (const int64_t* tap = args.taps; tap != args.taps + args.tap_count; ++tap, weights += 16) {
      NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v) {
        const V weight = hn::LoadU(D(), weights + v * kLanes);
        const int64_t offset = *tap + offsets[v];
        NPURT_UNROLLED for (int p = 0; p < kPixels; ++p) {
          V input;
          if constexpr (kSpread == Spread::kBroadcast) {
            input = hn::Set(D(), pixels[p][offset]);
          } else if constexpr (kSpread == Spread::kInQuads) {
            input = as_floats(hn::TableLookupBytes(as_ints(hn::LoadU(D(), pixels[p] + offset)), indices[v]));
          } else {
            input =
                hn::TableLookupLanes(hn::LoadU(D(), pixels[p] + offset), hn::IndicesFromVec(D(), indices[v]));
          }
          tile.sums[p][v] = hn::MulAdd(input, weight, tile.sums[p][v]);
        }
      }
    }
  }
  tile.finish(args.out, first);
}

template <Spread kSpread>
HWY_NOINLINE void groups_pixels(const WindowArgs& shared, NarrowGroups groups) {
  const WindowArgs args = shared;  // A local copy, which the stores cannot alias.
  int32_t lanes[16];               // Of each filter's first input.
  for (int32_t filter = 0; filter < 16; ++filter) {
    lanes[filter] = static_cast<int32_t>(groups.first_lane +
                                         filter / static_cast<int32_t>(groups.filters) * groups.inputs);
  }
  cover_rows<kMaxRows>(args.pixel_count, [&]<int kPixels>(int64_t first) HWY_ATTR {
    groups_tile<kSpread, kPixels>(args, groups, lanes, first);
  });
}

void sum_groups(const WindowArgs& window, NarrowGroups groups) {
  if constexpr (kLanes <= 8) {
    if (groups.filters >= kLanes) return groups_pixels<Spread::kBroadcast>(window, groups);
  }
  if constexpr (kLanes == 8) {
    if (groups.inputs == groups.filters) return groups_pixels<Spread::kInQuads>(window, groups);
  }
  groups_pixels<Spread::kAnyLanes>(window, groups);
}

// A block's padding may hold anything, so the last one is masked.
template <int kPixels, int kFilters, bool kIsMasked>
HWY_INLINE void dot_block(const DotArgs& args, int64_t first, int64_t block, V (&sums)[kPixels][kFilters]) {
  const int64_t pixel = first * args.pixel_stride + block * args.block_stride;
  const float* weights = args.weights + block * args.weight_block_stride;
  const int64_t lanes = kIsMasked ? args.channels - block * 16 : 16;
  for (const DotTap& tap : args.taps) {
    for (int64_t lane = 0; lane < lanes; lane += kLanes) {
      V filters[kFilters];
      NPURT_UNROLLED for (int64_t f = 0; f < kFilters; ++f) filters[f] =
          hn::LoadU(D(), weights + tap.weights + f * 16 + lane);
      const float* input = args.image + (pixel + tap.input + lane);
      NPURT_UNROLLED for (int p = 0; p < kPixels; ++p) {
        V x = hn::LoadU(D(), input + p * args.pixel_stride);
        if constexpr (kIsMasked) x = hn::IfThenElseZero(hn::FirstN(D(), lanes - lane), x);
        NPURT_UNROLLED for (int f = 0; f < kFilters; ++f) sums[p][f] = hn::MulAdd(x, filters[f], sums[p][f]);
      }
    }
  }
}

template <int kPixels, int kFilters>
HWY_INLINE void dot_tile(const DotArgs& args, int64_t first, float* results) {
  V sums[kPixels][kFilters];
  NPURT_UNROLLED for (int i = 0; i < kPixels * kFilters; ++i) sums[i / kFilters][i % kFilters] =
      hn::Zero(D());
  const int64_t blocks = args.channels / 16;
  for (int64_t block = 0; block < blocks; ++block)
    dot_block<kPixels, kFilters, false>(args, first, block, sums);
  if (args.channels % 16 != 0) dot_block<kPixels, kFilters, true>(args, first, blocks, sums);
  NPURT_UNROLLED for (int64_t i = 0; i < int64_t{kPixels} * kFilters; ++i) {
    results[i / kFilters * 16 + i % kFilters] =
        hn::GetLane(hn::SumOfLanes(D(), sums[i / kFilters][i % kFilters]));
  }
}

template <int kFilters>
void dot_pixels(const DotArgs& shared) {
  // The results wait in memory, since a vector that is loaded just after its lanes were stored stalls.
  constexpr int64_t kWaiting = 48;
  constexpr int kPixels = std::min({8, kAccumulators / kFilters, kFilters == 4 && kLanes == 8 ? 2 : 8});
  const DotArgs args = shared;  // A local copy, which the stores cannot alias.
  HWY_ALIGN float results[kWaiting * 16];
  std::fill_n(results, std::min(kWaiting, args.pixels) * 16, 0.0F);
  for (int64_t start = 0; start < args.pixels; start += kWaiting) {
    const int64_t count = std::min(kWaiting, args.pixels - start);
    cover_rows<kPixels>(count, [&]<int kRows>(int64_t first) HWY_ATTR {
      dot_tile<kRows, kFilters>(args, start + first, results + first * 16);
    });
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      Tile<1, kPerPanel> tile;
      tile.load({results + pixel * 16}, 0);
      if (args.bias != nullptr) tile.add({args.bias}, 0);
      tile.finish(args.out, start + pixel);
    }
  }
}

void sum_dots(const DotArgs& args) {
  constexpr void (*kByFilters[kMostDotFilters])(const DotArgs&){dot_pixels<1>, dot_pixels<2>, dot_pixels<3>,
                                                                dot_pixels<4>};
  kByFilters[args.filters - 1](args);
}

}  // namespace

constexpr NarrowFilterKernels kNarrowFilterKernels{sum_groups, sum_dots};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

NarrowFilterKernels narrow_filter_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kNarrowFilterKernels); }

}  // namespace npurt::cpu
#endif
