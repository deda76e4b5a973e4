#include "backends/cpu/gemm/simd/requantize.h"

#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/requantize.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using DI = hn::RebindToSigned<D>;
using V = hn::Vec<D>;
using Residual = Requantization::Residual;
constexpr int64_t kLanes = hn::MaxLanes(D());

HWY_INLINE hn::Vec<DI> to_level(V x, const ByteRounding& rounding) {
  const V bounded = hn::Min(hn::Max(x, splat(x, rounding.lowest)), splat(x, rounding.highest));
  const auto level = hn::Sub(as_ints(hn::Add(bounded, splat(x, kRounder))),
                             as_ints(splat(x, kRounder - rounding.zero_point)));
  return hn::IfThenZeroElse(hn::RebindMask(DI(), hn::IsNaN(x)), level);
}

HWY_INLINE V widen(V x, const Dequantization& widening) {
  return hn::Mul(hn::Sub(x, splat(x, widening.zero_point)), splat(x, widening.scale));
}

template <typename T>
HWY_INLINE V load_residual(const std::byte* row, int64_t lane) {
  const auto numbers = hn::LoadU(hn::Rebind<T, D>(), reinterpret_cast<const T*>(row) + lane);
  if constexpr (hwy::IsFloat<T>()) {
    return numbers;
  } else {
    return hn::ConvertTo(D(), hn::PromoteTo(DI(), numbers));
  }
}

// Without kHasAll, there is only a residual and the last rounding. T is void where there is no residual.
template <typename T, bool kHasAll>
void requantize_rows(const RequantizeArgs& shared) {
  // Local copies, which the stores cannot alias.
  const RequantizeArgs args = shared;
  const Requantization steps = shared.steps;
  const hn::Rebind<uint8_t, D> d8;
  for (int64_t row = 0; row < args.rows; ++row) {
    std::byte* target = args.target.data + row * args.target.row_stride;
    NPURT_UNROLLED for (int64_t lane = 0; lane < 16; lane += kLanes) {
      V x = hn::LoadU(D(), args.results.data + row * args.results.row_stride + lane);
      if (kHasAll) x = hn::Mul(x, splat(x, steps.factor));
      if (kHasAll && steps.first_rounding)
        x = widen(hn::ConvertTo(D(), to_level(x, *steps.first_rounding)), steps.widening);
      if constexpr (!std::is_void_v<T>)
        x = hn::Add(x, widen(load_residual<T>(args.residual.data + row * args.residual.row_stride, lane),
                             steps.residual_widening));
      if (kHasAll && steps.divisor != 1) x = hn::Div(x, splat(x, steps.divisor));
      if (kHasAll && !steps.last_rounding) {
        hn::StoreU(x, D(), reinterpret_cast<float*>(target) + lane);
      } else {
        const auto level = hn::BitCast(hn::RebindToUnsigned<D>(), to_level(x, *steps.last_rounding));
        hn::StoreU(hn::TruncateTo(d8, level), d8, reinterpret_cast<uint8_t*>(target) + lane);
      }
    }
  }
}

template <typename T>
void requantize_with(const RequantizeArgs& args) {
  const Requantization& steps = args.steps;
  const bool is_short =
      steps.factor == 1 && !steps.first_rounding && steps.divisor == 1 && steps.last_rounding;
  is_short ? requantize_rows<T, false>(args) : requantize_rows<T, true>(args);
}

}  // namespace

void requantize(const RequantizeArgs& args) {
  if (args.steps.residual == Residual::kNone) requantize_with<void>(args);
  if (args.steps.residual == Residual::kFloats) requantize_with<float>(args);
  if (args.steps.residual == Residual::kUnsigned) requantize_with<uint8_t>(args);
  if (args.steps.residual == Residual::kSigned) requantize_with<int8_t>(args);
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

RequantizeFunction requantize_function(Isa isa) { return NPURT_FOR_ISA(isa, requantize); }

}  // namespace npurt::cpu
#endif
