#include "base/isa.h"

#include <string>

#include "base/error.h"
#include "base/os/process.h"
#include "base/os/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace npurt {
namespace {

#if defined(__x86_64__)
constexpr std::string_view kBaselineName = "ssse3";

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

void add_extensions(std::vector<Isa>& isas) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2"))
    return;
  isas.push_back(Isa::kAvx2);
  if (has_avx_vnni()) isas.push_back(Isa::kAvx2Vnni);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512bw"))
    return;
  isas.push_back(Isa::kAvx512);
  if (__builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::kAvx512Vnni);
}
#else
constexpr std::string_view kBaselineName = "neon";

void add_extensions(std::vector<Isa>& isas) {
  if (has_arm_dot_product()) isas.push_back(Isa::kNeonDot);
}
#endif

}  // namespace

std::string_view isa_name(Isa isa) {
  switch (isa) {
    case Isa::kAvx2:
      return "avx2";
    case Isa::kAvx512:
      return "avx512";
    case Isa::kNeonDot:
      return "neon_dot";
    case Isa::kAvx2Vnni:
      return "avx2_vnni";
    case Isa::kAvx512Vnni:
      return "avx512_vnni";
    default:
      return kBaselineName;
  }
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kBaseline};
  add_extensions(isas);
  return isas;
}

Isa default_isa() {
  const std::vector<Isa> isas = supported_isas();
  const std::string_view wanted = environment_variable("NPURT_ISA");
  if (wanted.empty()) return isas.back();
  std::string names;
  for (const Isa isa : isas) {
    if (isa_name(isa) == wanted) return isa;
    names += fmt::format(" {}", isa_name(isa));
  }
  fail(ErrorCode::kInvalidArgument, "NPURT_ISA is '{}', but this processor runs only:{}", wanted, names);
}

}  // namespace npurt
