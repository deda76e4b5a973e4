#include "backends/cpu/vm/simd/channel_map.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/channel_map.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

template <typename Map>
HWY_INLINE void map_pixels(const ChannelMapArgs& args, const Map& map) {
  float* to = args.to;
  for (const float *from = args.from, *end = from + args.pixels * 16; from != end; from += 16, to += 16) {
    NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v)
        hn::StoreU(map(hn::LoadU(D(), from + v * kLanes), v), D(), to + v * kLanes);
  }
}

void map_channels(const ChannelMapArgs& args) {
  V scales[kPerPanel];
  V shifts[kPerPanel];
  V slopes[kPerPanel];
  NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v) {
    const auto lanes = [&](const float* given, float otherwise) HWY_ATTR {
      return given != nullptr ? hn::LoadU(D(), given + v * kLanes) : hn::Set(D(), otherwise);
    };
    scales[v] = lanes(args.scales, 1);
    shifts[v] = lanes(args.shifts, -0.0F);  // Adding it changes no number.
    slopes[v] = lanes(args.slopes, 1);
  }
  const V lowest = hn::Set(D(), args.lowest);
  const V highest = hn::Set(D(), args.highest);
  // It rounds twice, as the bytecode does.
  const auto affine = [&](V x, int64_t v) HWY_ATTR { return hn::Add(hn::Mul(x, scales[v]), shifts[v]); };
  const auto leaky = [&](V x, int64_t v) HWY_ATTR {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(D())), hn::Mul(x, slopes[v]), x);
  };
  if (args.slopes == nullptr) {
    map_pixels(args,
               [&](V x, int64_t v) HWY_ATTR { return at_most(at_least(affine(x, v), lowest), highest); });
  } else if (args.scales == nullptr && args.shifts == nullptr) {
    map_pixels(args, leaky);
  } else {
    map_pixels(args, [&](V x, int64_t v) HWY_ATTR { return leaky(affine(x, v), v); });
  }
}

}  // namespace

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ChannelMap channel_map(Isa isa) { return NPURT_FOR_ISA(isa, map_channels); }

}  // namespace npurt::cpu
#endif
