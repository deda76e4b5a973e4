#include "backends/cpu/recurrent/simd/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent/simd/gates.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

HWY_INLINE V load(const float* data) { return hn::LoadU(D(), data); }
HWY_INLINE void store(V value, float* data) { hn::StoreU(value, D(), data); }

// The functions below take one vector of units, at which `at` points.

HWY_INLINE V gate(const GateArgs& at, int64_t index) {
  return hn::Add(load(at.input + index * at.size), load(at.recurrent + index * at.size));
}

HWY_INLINE void rnn_tanh(const GateArgs& at) { store(tanh(gate(at, 0)), at.hidden); }

HWY_INLINE void rnn_relu(const GateArgs& at) { store(at_least(gate(at, 0), hn::Zero(D())), at.hidden); }

HWY_INLINE V between(V x, float least, float most) {
  return at_most(at_least(x, splat(x, least)), splat(x, most));
}

HWY_INLINE V on_grid(V x, const StateLimits::Grid& grid) {
  if (grid.step == 0) return x;
  const V step = splat(x, grid.step);
  return hn::Mul(between(hn::Round(hn::Div(x, step)), grid.least, grid.most), step);
}

template <bool kIsLimited>
HWY_INLINE V lstm_gate(const GateArgs& at, int64_t index) {
  const V sum = gate(at, index);
  return kIsLimited ? between(sum, -at.limits->gate_clip, at.limits->gate_clip) : sum;
}

template <bool kIsLimited>
HWY_INLINE void lstm(const GateArgs& at) {
  const V admitted = hn::Mul(sigmoid(lstm_gate<kIsLimited>(at, 0)), tanh(lstm_gate<kIsLimited>(at, 3)));
  V cell = hn::MulAdd(sigmoid(lstm_gate<kIsLimited>(at, 2)), load(at.other), admitted);
  if (kIsLimited) cell = between(cell, -at.limits->cell_clip, at.limits->cell_clip);
  const V hidden = hn::Mul(sigmoid(lstm_gate<kIsLimited>(at, 1)), tanh(cell));
  store(kIsLimited ? on_grid(cell, at.limits->cell) : cell, at.other);
  store(kIsLimited ? on_grid(hidden, at.limits->hidden) : hidden, at.hidden);
}

HWY_INLINE void gru_update(const GateArgs& at, V kept, V candidate) {
  const V admitted = hn::Mul(hn::Sub(splat(kept, 1), kept), tanh(candidate));
  store(hn::MulAdd(kept, load(at.hidden), admitted), at.hidden);
}

HWY_INLINE void gru_linear_before_reset(const GateArgs& at) {
  gru_update(
      at, sigmoid(gate(at, 0)),
      hn::MulAdd(sigmoid(gate(at, 1)), load(at.recurrent + 2 * at.size), load(at.input + 2 * at.size)));
}

HWY_INLINE void gru_reset(const GateArgs& at) {
  store(hn::Mul(sigmoid(gate(at, 1)), load(at.hidden)), at.other);
  store(sigmoid(gate(at, 0)), at.update);
}

HWY_INLINE void gru_after_reset(const GateArgs& at) { gru_update(at, load(at.update), gate(at, 2)); }

template <GateFunction kStep>
void for_all_units(const GateArgs& shared) {
  const GateArgs args = shared;  // A local copy, which the stores cannot alias.
  for (int64_t i = 0; i < args.size; i += hn::MaxLanes(D()))
    kStep({args.size, args.input + i, args.recurrent + i, args.hidden + i, args.other + i, args.update + i,
           args.limits});
}

}  // namespace

constexpr GateKernels kGateKernels{for_all_units<rnn_tanh>,
                                   for_all_units<rnn_relu>,
                                   for_all_units<lstm<false>>,
                                   for_all_units<lstm<true>>,
                                   for_all_units<gru_linear_before_reset>,
                                   for_all_units<gru_reset>,
                                   for_all_units<gru_after_reset>};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

GateKernels gate_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kGateKernels); }

}  // namespace npurt::cpu
#endif
