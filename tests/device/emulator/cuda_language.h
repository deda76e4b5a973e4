// CUDA's keywords and built-in functions for a host compiler. Blocks have one axis, and all lanes of a warp
// take part in each of its operations, whatever the mask says.
#pragma once

#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "device/emulator/threads.h"

#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#undef __noinline__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)
#define threadIdx std::as_const(npurt::emulator::g_position.thread)
#define blockIdx std::as_const(npurt::emulator::g_position.block)
#define blockDim std::as_const(npurt::emulator::g_position.threads)
#define gridDim std::as_const(npurt::emulator::g_position.blocks)

using std::isfinite;
using std::isinf;
using std::isnan;

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) {
  return std::min<std::common_type_t<A, B>>(a, b);
}

template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) {
  return std::max<std::common_type_t<A, B>>(a, b);
}

inline void __syncthreads() { npurt::emulator::block_barrier(false); }
inline int __syncthreads_count(int vote) { return npurt::emulator::block_barrier(vote != 0); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline void __syncwarp(unsigned /*mask*/ = ~0U) { npurt::emulator::from_lanes(0); }
inline void __threadfence() {}

template <typename Value>
Value __shfl_sync(unsigned /*mask*/, Value value, unsigned lane, unsigned width = 32) {
  return npurt::emulator::from_lanes(value)(npurt::emulator::own_lane() / width * width + lane % width);
}

template <typename Value>
Value __shfl_xor_sync(unsigned mask, Value value, unsigned bits) {
  return __shfl_sync(mask, value, npurt::emulator::own_lane() ^ bits);
}

template <typename Value>
Value __shfl_up_sync(unsigned mask, Value value, unsigned distance) {
  const unsigned lane = npurt::emulator::own_lane();
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}

template <typename Value>
Value __shfl_down_sync(unsigned mask, Value value, unsigned distance) {
  const unsigned lane = npurt::emulator::own_lane();
  return __shfl_sync(mask, value, lane + distance < 32 ? lane + distance : lane);
}

inline unsigned __ballot_sync(unsigned /*mask*/, int vote) {
  const auto of_lane = npurt::emulator::from_lanes(vote);
  unsigned bits = 0;
  for (unsigned lane = 0; lane < 32; ++lane) bits |= unsigned{of_lane(lane) != 0} << lane;
  return bits;
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

#define NPURT_ATOMIC(name, result)                                \
  template <typename Value>                                       \
  Value name(Value* place, std::type_identity_t<Value> operand) { \
    const Value old = *place;                                     \
    *place = (result);                                            \
    return old;                                                   \
  }
NPURT_ATOMIC(atomicAdd, old + operand)
NPURT_ATOMIC(atomicMax, std::max(old, operand))
NPURT_ATOMIC(atomicMin, std::min(old, operand))
NPURT_ATOMIC(atomicOr, old | operand)
NPURT_ATOMIC(atomicExch, operand)
NPURT_ATOMIC(atomicInc, old >= operand ? 0 : old + 1)
#undef NPURT_ATOMIC

template <typename Value>
Value atomicCAS(Value* place, std::type_identity_t<Value> expected, std::type_identity_t<Value> value) {
  return std::exchange(*place, *place == expected ? value : *place);
}

// A GPU faults where a load is not aligned to its size.
template <typename Value>
Value load_aligned(const Value* place) {
  if (reinterpret_cast<size_t>(place) % sizeof(Value) != 0) std::abort();
  return *place;
}
#define __ldcg load_aligned
#define __ldcs load_aligned
#define __ldcv load_aligned

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(unsigned long long bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selectors >> 4 * i & 7) * 8 & 255) << 8 * i;
  return result;
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<signed char>(a >> shift) * static_cast<signed char>(b >> shift);
  return sum;
}
