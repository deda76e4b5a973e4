// The loop that applies a function of vectors to a tile. Compiled once for each target, so it has no include
// guard.
#include <hwy/highway.h>

#include "backends/cpu/simd/maps.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Op, int kArity, class D, class In, class Out>
HWY_INLINE void map_vector(D d, const In* a, const In* b, const In* c, Out* out) {
  const hn::Rebind<In, D> in;
  const hn::Rebind<Out, D> result;
  (void)d;
  if constexpr (kArity == 1) {
    hn::StoreU(Op::apply(hn::LoadU(in, a)), result, out);
  } else if constexpr (kArity == 2) {
    hn::StoreU(Op::apply(hn::LoadU(in, a), hn::LoadU(in, b)), result, out);
  } else {
    hn::StoreU(Op::apply(hn::LoadU(in, a), hn::LoadU(in, b), hn::LoadU(in, c)), result, out);
  }
}

// An operand that is the same along a row is read from a buffer of copies that the loop does not advance in,
// so that one loop serves every mix of operands.
template <class Op, int kArity, class In, class Out, int kUnroll = 4>
void map_tile(const MapArgs& args) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t inner = args.inner;
  HWY_ALIGN In copies[kArity][kUnroll * kLanes];
  for (int64_t row = 0; row < args.outer; ++row) {
    const In* in[3] = {};
    int64_t steps[3] = {};
#pragma GCC unroll 3
    for (int k = 0; k < kArity; ++k) {
      in[k] = reinterpret_cast<const In*>(args.in[k].data) + row * args.in[k].stride;
      steps[k] = kArity == 1 ? 1 : args.in[k].step;
      if (steps[k] != 0) continue;
      const hn::Rebind<In, decltype(d)> din;
#pragma GCC unroll 4
      for (int u = 0; u < kUnroll; ++u) hn::StoreU(hn::Set(din, *in[k]), din, copies[k] + u * kLanes);
      in[k] = copies[k];
    }
    const In* a = in[0];
    const In* b = kArity > 1 ? in[1] : a;
    const In* c = kArity > 2 ? in[2] : a;
    Out* out = reinterpret_cast<Out*>(args.out) + row * args.out_stride;
    Out* const end = out + inner;
    const auto advance = [&](int64_t count) {
      a += count * steps[0];
      b += count * steps[1];
      c += count * steps[2];
      out += count;
    };
    if (inner < kLanes) {
      for (; out < end; advance(1)) map_vector<Op, kArity>(hn::CappedTag<float, 1>(), a, b, c, out);
      continue;
    }
    for (int64_t blocks = inner / (kUnroll * kLanes); blocks > 0; --blocks, advance(kUnroll * kLanes)) {
#pragma GCC unroll 4
      for (int u = 0; u < kUnroll; ++u)
        map_vector<Op, kArity>(d, a + u * kLanes, b + u * kLanes, c + u * kLanes, out + u * kLanes);
    }
    for (; out < end; advance(kLanes)) {
      // The last vector overlaps the one before it.
      if (end - out < kLanes) advance(end - out - kLanes);
      map_vector<Op, kArity>(d, a, b, c, out);
    }
  }
}

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
