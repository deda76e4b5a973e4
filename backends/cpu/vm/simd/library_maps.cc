#include <cmath>

#include "backends/cpu/vm/simd/maps.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

template <Opcode kOp>
void map_by_library(const MapArgs& args) {
  for (int64_t o = 0; o < args.outer; ++o) {
    float* out = reinterpret_cast<float*>(args.out) + o * args.out_stride;
    for (int64_t i = 0; i < args.inner; ++i) {
      const auto in = [&](int k) {
        return reinterpret_cast<const float*>(args.in[k].data)[o * args.in[k].stride + i * args.in[k].step];
      };
      out[i] = kOp == Opcode::kPow ? std::pow(in(0), in(1))
                                   : (kOp == Opcode::kSin ? std::sin(in(0)) : std::cos(in(0)));
    }
  }
}

}  // namespace

MapFunction library_function(Opcode opcode) {
  if (opcode == Opcode::kPow) return map_by_library<Opcode::kPow>;
  if (opcode == Opcode::kSin) return map_by_library<Opcode::kSin>;
  return opcode == Opcode::kCos ? map_by_library<Opcode::kCos> : nullptr;
}

}  // namespace npurt::cpu
