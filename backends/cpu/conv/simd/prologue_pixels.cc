#include "backends/cpu/conv/simd/prologue_pixels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/prologue_pixels.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/float_tile.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

// It rounds twice, as the bytecode does.
template <typename Activate>
HWY_INLINE void map_pixels(const PrologueArgs& args, const Activate& activate) {
  V scales[kPerPanel];
  V shifts[kPerPanel];
  NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v) {
    scales[v] = args.scales != nullptr ? hn::LoadU(D(), args.scales + v * kLanes) : hn::Set(D(), 1);
    // Adding -0 changes no number.
    shifts[v] = args.shifts != nullptr ? hn::LoadU(D(), args.shifts + v * kLanes) : hn::Set(D(), -0.0F);
  }
  float* to = args.to;
  for (const float *from = args.from, *end = from + args.pixels * 16; from != end; from += 16, to += 16) {
    NPURT_UNROLLED for (int64_t v = 0; v < kPerPanel; ++v) {
      hn::StoreU(activate(hn::Add(hn::Mul(hn::LoadU(D(), from + v * kLanes), scales[v]), shifts[v])), D(),
                 to + v * kLanes);
    }
  }
}

void prologue_pixels(const PrologueArgs& args) {
  const V lowest = hn::Set(D(), args.activation.lowest);
  const V highest = hn::Set(D(), args.activation.highest);
  if (!args.activation.slope)
    return map_pixels(args, [&](V x) HWY_ATTR { return at_most(at_least(x, lowest), highest); });
  const V slope = hn::Set(D(), *args.activation.slope);
  map_pixels(args,
             [&](V x) HWY_ATTR { return hn::IfThenElse(hn::Lt(x, hn::Zero(D())), hn::Mul(x, slope), x); });
}

}  // namespace

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

PrologueFunction prologue_function(Isa isa) { return NPURT_FOR_ISA(isa, prologue_pixels); }

}  // namespace npurt::cpu
#endif
