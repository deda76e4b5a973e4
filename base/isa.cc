#include "base/isa.h"

#include <array>
#include <string>

#include "base/error.h"
#include "base/os/process.h"
#include "base/os/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace npurt {
namespace {

struct Feature {
  std::string_view name;
  Isa bit;
  Isa builds_on;
  bool (*is_present)();

  Isa set() const { return bit | builds_on; }
};

#if defined(__x86_64__)
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}

bool has_avx512_vnni() { return __builtin_cpu_supports("avx512vnni"); }

struct CpuidWords {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// For what Clang 14's __builtin_cpu_supports lacks. A virtual machine traps CPUID, so it is asked once.
template <unsigned kSubleaf>
const CpuidWords& extended_features() {
  static const CpuidWords kWords = [] {
    CpuidWords words;
    __get_cpuid_count(7, kSubleaf, &words.eax, &words.ebx, &words.ecx, &words.edx);
    return words;
  }();
  return kWords;
}

bool has_avx_vnni() { return (extended_features<1>().eax & (1U << 4)) != 0; }

bool has_avx512_bf16() { return (extended_features<1>().eax & (1U << 5)) != 0; }

bool has_amx() {
  constexpr unsigned kBf16TileAndInt8 = (1U << 22) | (1U << 24) | (1U << 25);
  return (extended_features<0>().edx & kBf16TileAndInt8) == kBf16TileAndInt8 && system_offers_amx();
}

constexpr Isa kUpToVnni = Isa::kAvx2 | Isa::kAvx512 | Isa::kAvx512Vnni;

constexpr std::string_view kBaselineName = "ssse3";

// The best last, and each after those that it builds on.
constexpr std::array kFeatures{
    Feature{"avx2", Isa::kAvx2, Isa::kBaseline, has_avx2},
    Feature{"avx2_vnni", Isa::kAvxVnni, Isa::kAvx2, has_avx_vnni},
    Feature{"avx512", Isa::kAvx512, Isa::kAvx2, has_avx512},
    Feature{"avx512_vnni", Isa::kAvx512Vnni, Isa::kAvx2 | Isa::kAvx512, has_avx512_vnni},
    Feature{"avx512_bf16", Isa::kAvx512Bf16, kUpToVnni, has_avx512_bf16},
    Feature{"amx", Isa::kAmx, kUpToVnni | Isa::kAvx512Bf16, has_amx},
};
#else
constexpr std::string_view kBaselineName = "neon";

constexpr std::array kFeatures{
    Feature{"neon_dot", Isa::kNeonDot, Isa::kBaseline, has_arm_dot_product},
    Feature{"neon_fp16", Isa::kNeonFp16, Isa::kNeonDot, has_arm_fp16},
    Feature{"neon_i8mm", Isa::kNeonI8mm, Isa::kNeonDot | Isa::kNeonFp16, has_arm_i8mm},
    Feature{"neon_bf16", Isa::kNeonBf16, Isa::kNeonDot | Isa::kNeonFp16 | Isa::kNeonI8mm, has_arm_bf16},
};
#endif

Isa processor_features() {
  Isa found = Isa::kBaseline;
  for (const Feature& feature : kFeatures) {
    if (has_features(found, feature.builds_on) && feature.is_present()) found = found | feature.bit;
  }
  return found;
}

}  // namespace

std::string_view isa_name(Isa isa) {
  std::string_view name = kBaselineName;
  for (const Feature& feature : kFeatures) {
    if (has_features(isa, feature.set())) name = feature.name;
  }
  return name;
}

std::vector<Isa> supported_isas() {
  const Isa present = processor_features();
  std::vector<Isa> isas{Isa::kBaseline};
  for (const Feature& feature : kFeatures) {
    if (has_features(present, feature.bit)) isas.push_back(feature.set());
  }
  return isas;
}

Isa default_isa() {
  const std::string_view wanted = environment_variable("NPURT_ISA");
  if (wanted.empty()) return processor_features();
  std::string names;
  for (const Isa isa : supported_isas()) {
    if (isa_name(isa) == wanted) return isa;
    names += fmt::format(" {}", isa_name(isa));
  }
  fail(ErrorCode::kInvalidArgument, "NPURT_ISA is '{}', but this processor runs only:{}", wanted, names);
}

}  // namespace npurt
