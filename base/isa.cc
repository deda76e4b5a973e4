#include "base/isa.h"

#include <cstdlib>
#include <string>

#include "base/error.h"

namespace npurt {

std::string_view isa_name(Isa isa) {
  if (isa == Isa::kAvx512) return "avx512";
  if (isa == Isa::kAvx2) return "avx2";
#if defined(__x86_64__)
  return "ssse3";
#else
  return "neon";
#endif
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::kBaseline};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return isas;
  }
  isas.push_back(Isa::kAvx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    isas.push_back(Isa::kAvx512);
  }
#endif
  return isas;
}

Isa default_isa() {
  const std::vector<Isa> isas = supported_isas();
  const char* wanted = std::getenv("NPURT_ISA");
  if (wanted == nullptr || *wanted == '\0') return isas.back();
  std::string names;
  for (const Isa isa : isas) {
    if (isa_name(isa) == wanted) return isa;
    names += fmt::format(" {}", isa_name(isa));
  }
  fail(ErrorCode::kInvalidArgument, "NPURT_ISA is '{}', but this processor runs only:{}", wanted, names);
}

}  // namespace npurt
