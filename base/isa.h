// Run-time choice among the instruction sets that Highway kernels are compiled for.
#pragma once

#include <string_view>
#include <vector>

namespace npurt {

// kBaseline is SSSE3 on x86-64 and NEON on aarch64. The last three add a dot product of bytes to one of the
// first three, and share its other kernels.
enum class Isa { kBaseline, kAvx2, kAvx512, kNeonDot, kAvx2Vnni, kAvx512Vnni };

constexpr Isa without_byte_dot(Isa isa) {
  if (isa == Isa::kAvx512Vnni) return Isa::kAvx512;
  if (isa == Isa::kAvx2Vnni) return Isa::kAvx2;
  return isa == Isa::kNeonDot ? Isa::kBaseline : isa;
}

constexpr bool has_byte_dot(Isa isa) { return isa != without_byte_dot(isa); }

std::string_view isa_name(Isa isa);

// Those that this processor runs, the best last.
std::vector<Isa> supported_isas();

// The best supported one, or the one that the environment variable NPURT_ISA names.
Isa default_isa();

}  // namespace npurt

// The version of a per-target function or table for `isa`. Use it under `#if HWY_ONCE`, in the
// namespace that encloses HWY_NAMESPACE.
#if defined(__x86_64__)
#define NPURT_FOR_ISA(isa, name)                                          \
  (::npurt::without_byte_dot(isa) == ::npurt::Isa::kAvx512 ? N_AVX3::name \
   : ::npurt::without_byte_dot(isa) == ::npurt::Isa::kAvx2 ? N_AVX2::name \
                                                           : HWY_STATIC_DISPATCH(name))
#else
#define NPURT_FOR_ISA(isa, name) ((void)(isa), HWY_STATIC_DISPATCH(name))
#endif
