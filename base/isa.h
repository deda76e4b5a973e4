// The processor's features, and the run-time choice among the code that is compiled for them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace npurt {

// A set of features, one bit for each. isa.cc has a row for each bit.
enum class Isa : uint32_t {
  kBaseline = 0,      // SSSE3 on x86-64, and NEON on aarch64.
  kAvx2 = 1U << 0,    // With FMA and BMI2.
  kAvx512 = 1U << 1,  // F, VL, DQ and BW.
  kAvxVnni = 1U << 2,
  kAvx512Vnni = 1U << 3,
  kNeonDot = 1U << 4,
  kAvx512Bf16 = 1U << 5,
  kAmx = 1U << 6,  // TILE, INT8 and BF16. A kernel must still ask for them: see base/os/processor.h.
  kNeonFp16 = 1U << 7,
  kNeonI8mm = 1U << 8,
  kNeonBf16 = 1U << 9,
};

constexpr Isa operator|(Isa a, Isa b) { return Isa{static_cast<uint32_t>(a) | static_cast<uint32_t>(b)}; }
constexpr bool has_features(Isa isa, Isa wanted) { return (isa | wanted) == isa; }

// Each feature's name stands for the set of it and those that it builds on. This gives the best name in
// `isa`.
std::string_view isa_name(Isa isa);

// The named sets that this processor runs, the best last.
std::vector<Isa> supported_isas();

// All the features of this processor, or the set that the environment variable NPURT_ISA names.
Isa default_isa();

}  // namespace npurt

// The version of a per-target function or table for `isa`. Use it under `#if HWY_ONCE`, in the
// namespace that encloses HWY_NAMESPACE.
#if defined(__x86_64__)
#define NPURT_FOR_ISA(isa, name)                                    \
  (::npurt::has_features(isa, ::npurt::Isa::kAvx512) ? N_AVX3::name \
   : ::npurt::has_features(isa, ::npurt::Isa::kAvx2) ? N_AVX2::name \
                                                     : HWY_STATIC_DISPATCH(name))
#else
#define NPURT_FOR_ISA(isa, name) ((void)(isa), HWY_STATIC_DISPATCH(name))
#endif
