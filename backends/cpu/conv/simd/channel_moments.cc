#include "backends/cpu/conv/simd/channel_moments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/conv/simd/channel_moments.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// Four sums side by side hide the additions' latency.
template <typename Add>
HWY_INLINE void in_fours(int64_t count, const Add& add) {
  int64_t pixel = 0;
  for (; pixel + 4 <= count; pixel += 4)
    add(0, pixel), add(1, pixel + 1), add(2, pixel + 2), add(3, pixel + 3);
  for (; pixel < count; ++pixel) add(0, pixel);
}

HWY_INLINE V total(const V (&sums)[4]) {
  return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
}

void measure(const float* pixels, int64_t count, ChannelMoments& moments) {
  const V zero = hn::Zero(D());
  for (int64_t lane = 0; lane < 16; lane += kLanes) {
    const auto load = [&](int64_t pixel) HWY_ATTR { return hn::LoadU(D(), pixels + pixel * 16 + lane); };
    V sums[4]{zero, zero, zero, zero};
    in_fours(count, [&](int part, int64_t pixel) HWY_ATTR { sums[part] = hn::Add(sums[part], load(pixel)); });
    const V centre = hn::Div(total(sums), hn::Set(D(), static_cast<float>(count)));
    V deviations[4]{zero, zero, zero, zero};
    V squares[4]{zero, zero, zero, zero};
    in_fours(count, [&](int part, int64_t pixel) HWY_ATTR {
      const V deviation = hn::Sub(load(pixel), centre);
      deviations[part] = hn::Add(deviations[part], deviation);
      squares[part] = hn::MulAdd(deviation, deviation, squares[part]);
    });
    hn::StoreU(centre, D(), moments.centres.data() + lane);
    hn::StoreU(total(deviations), D(), moments.deviations.data() + lane);
    hn::StoreU(total(squares), D(), moments.squares.data() + lane);
  }
}

void normalize(const float* pixels, int64_t count, const float* means, const float* factors, float* out,
               int64_t out_stride) {
  for (int64_t pixel = 0; pixel < count; ++pixel, pixels += 16, out += out_stride) {
    for (int64_t lane = 0; lane < 16; lane += kLanes) {
      const V deviation = hn::Sub(hn::LoadU(D(), pixels + lane), hn::LoadU(D(), means + lane));
      hn::StoreU(hn::Mul(deviation, hn::LoadU(D(), factors + lane)), D(), out + lane);
    }
  }
}

}  // namespace

constexpr MomentKernels kMomentKernels{measure, normalize};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

MomentKernels moment_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kMomentKernels); }

}  // namespace npurt::cpu
#endif
