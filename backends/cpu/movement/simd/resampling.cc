#include "backends/cpu/movement/simd/resampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/movement/simd/resampling.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr int64_t kLanes = hn::MaxLanes(D());

// Sums start from -0, so that a single tap of weight 1 copies even the sign of a zero.

void resample_plain(const RowTaps& shared, const float* row, float* out) {
  const RowTaps taps = shared;  // A local copy, which the stores cannot alias.
  const D d;
  const hn::RebindToSigned<D> di;
  for (int64_t pixel = 0; pixel < taps.count; pixel += kLanes) {
    V sum = hn::Set(d, -0.0F);
    for (int64_t entry = pixel; entry < taps.taps * taps.count; entry += taps.count) {
      sum = hn::MulAdd(hn::GatherIndex(d, row, hn::LoadU(di, taps.sources + entry)),
                       hn::LoadU(d, taps.weights + entry), sum);
    }
    hn::StoreU(sum, d, out + pixel);
  }
}

void resample_blocked(const RowTaps& shared, const float* row, float* out) {
  const RowTaps taps = shared;
  const D d;
  for (int64_t pixel = 0; pixel < taps.count; ++pixel) {
    for (int64_t lane = 0; lane < 16; lane += kLanes) {
      V sum = hn::Set(d, -0.0F);
      for (int64_t entry = pixel; entry < taps.taps * taps.count; entry += taps.count) {
        sum = hn::MulAdd(hn::LoadU(d, row + int64_t{16} * taps.sources[entry] + lane),
                         hn::Set(d, taps.weights[entry]), sum);
      }
      hn::StoreU(sum, d, out + 16 * pixel + lane);
    }
  }
}

}  // namespace

constexpr ResamplingKernels kResamplingKernels{resample_plain, resample_blocked};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ResamplingKernels resampling_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kResamplingKernels); }

}  // namespace npurt::cpu
#endif
