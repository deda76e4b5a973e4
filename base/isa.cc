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

// Clang 14's __builtin_cpu_supports lacks this one. A virtual machine traps CPUID, so it is asked once.
bool has_avx_vnni() {
  static const bool found = [] {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 4)) != 0;
  }();
  return found;
}

constexpr std::string_view kBaselineName = "ssse3";

// The best last, and each after those that it builds on.
constexpr std::array kFeatures{
    Feature{"avx2", Isa::kAvx2, Isa::kBaseline, has_avx2},
    Feature{"avx2_vnni", Isa::kAvxVnni, Isa::kAvx2, has_avx_vnni},
    Feature{"avx512", Isa::kAvx512, Isa::kAvx2, has_avx512},
    Feature{"avx512_vnni", Isa::kAvx512Vnni, Isa::kAvx2 | Isa::kAvx512, has_avx512_vnni},
};
#else
constexpr std::string_view kBaselineName = "neon";

constexpr std::array kFeatures{
    Feature{"neon_dot", Isa::kNeonDot, Isa::kBaseline, has_arm_dot_product},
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
