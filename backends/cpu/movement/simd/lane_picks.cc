#include "backends/cpu/movement/simd/lane_picks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement/simd/lane_picks.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

template <int kPixels>
HWY_INLINE void pick_tile(const LanePickArgs& args, int64_t first) {
  const hn::RebindToSigned<D> ints;
  Tile<kPixels, kPerPanel> tile;
  tile.fill(0);
  size_t next = 0;
  NPURT_UNROLLED for (int v = 0; v < kPerPanel; ++v) {
    for (; next < args.picks.size() && args.picks[next].vector == v; ++next) {
      const auto lanes = hn::LoadU(ints, args.picks[next].lanes.data());
      const auto skips = hn::RebindMask(D(), hn::Lt(lanes, hn::Zero(ints)));
      const float* source = args.sources[next] + first * 16;
      const auto merge = [&](const auto& arrange) HWY_ATTR {
        NPURT_UNROLLED for (int64_t p = 0; p < kPixels; ++p) tile.sums[p][v] =
            hn::IfThenElse(skips, tile.sums[p][v], arrange(hn::LoadU(D(), source + p * 16)));
      };
      if (args.picks[next].keeps_lanes) {
        merge([](V x) HWY_ATTR { return x; });
      } else {
        const auto indices = hn::IndicesFromVec(D(), hn::And(lanes, hn::Set(ints, kLanes - 1)));
        merge([&](V x) HWY_ATTR { return hn::TableLookupLanes(x, indices); });
      }
    }
  }
  tile.finish(args.out, first);
}

void pick_lanes(const LanePickArgs& shared) {
  const LanePickArgs args = shared;  // A local copy, which the stores cannot alias.
  cover_rows<kMaxRows>(args.pixels,
                       [&]<int kPixels>(int64_t first) HWY_ATTR { pick_tile<kPixels>(args, first); });
}

template <class Tag>
HWY_INLINE int64_t pick_bytes_from(Tag d, int64_t first, const BytePick& pick, const uint8_t* source,
                                   int64_t end, bool adds, uint8_t* out) {
  constexpr int64_t kBytes = hn::MaxLanes(Tag());
  const auto lanes = hn::LoadDup128(d, pick.data());
  for (; first + kBytes <= end; first += kBytes) {
    const auto picked = hn::TableLookupBytesOr0(hn::LoadU(d, source + first), lanes);
    hn::StoreU(adds ? hn::Or(picked, hn::LoadU(d, out + first)) : picked, d, out + first);
  }
  return first;
}

void pick_bytes(const BytePick& pick, const uint8_t* source, int64_t pixels, bool adds, uint8_t* out) {
  const int64_t done = pick_bytes_from(hn::ScalableTag<uint8_t>(), 0, pick, source, pixels * 16, adds, out);
  pick_bytes_from(hn::FixedTag<uint8_t, 16>(), done, pick, source, pixels * 16, adds, out);
}

}  // namespace

constexpr LanePicker kLanePicker{kLanes, pick_lanes, pick_bytes};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

LanePicker lane_picker(Isa isa) { return NPURT_FOR_ISA(isa, kLanePicker); }

}  // namespace npurt::cpu
#endif
