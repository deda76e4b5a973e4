// A warp's tile of a product on tensor cores, whose operands both have their depth last in memory.
//
// Each lane loads 16 neighbouring bytes of a few rows and columns straight into registers. That is not the
// order of depths which the instructions name, but it is the same for both operands. Several warps may share
// the depth.
#pragma once

#include "backends/cuda/gpu/intrinsics.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

using Fragment = simt::Chunk<4>;

inline constexpr int kTileColumns = 32;
inline constexpr int kColumnLoads = kTileColumns / 8;
inline constexpr int kStepBytes = 4 * sizeof(Fragment);  // Of the depth.

// Within the tile: what this lane loads, and the first of the kLanes columns whose sums it gets.
NPURT_SIMT int own_row(int load) { return 8 * load + threadIdx.x % kWarp / 4; }
NPURT_SIMT int own_column(int load) { return threadIdx.x % kWarp / 8 * 8 + 2 * load + threadIdx.x / 4 % 2; }
NPURT_SIMT int own_depth_byte() { return threadIdx.x % 4 * sizeof(Fragment); }
NPURT_SIMT int own_result_column() { return threadIdx.x % 4 * simt::kLanes; }

// On the host: how many of a block's warps share the depth of a tile, so that the GPU has enough to do.
inline int choose_depth_parts(simt::Long tiles, simt::Long depth_bytes, int warps) {
  constexpr simt::Long kBusyWarps = 2048;
  int parts = 1;
  while (parts < warps && tiles * parts < kBusyWarps && 2 * parts * kStepBytes <= depth_bytes) parts *= 2;
  return parts;
}

template <typename Sum, int kRows>
struct WarpProduct {
  static constexpr int kRowLoads = kRows / 8;
  static constexpr int kSharedBytes = kRows * kTileColumns * sizeof(Sum);  // Dynamic ones, for each warp.

  // `instruction` is multiply() or multiply_bytes().
  template <typename Instruction>
  NPURT_SIMT void add_step(const Fragment (&left)[kRowLoads], const Fragment (&right)[kColumnLoads],
                           const Instruction& instruction) {
    NPURT_UNROLL for (int word = 0; word < 4; word += 2) {
      NPURT_UNROLL for (int i = 0; i < kRowLoads; i += 2) {
        const Word rows[4] = {left[i].words[word], left[i + 1].words[word], left[i].words[word + 1],
                              left[i + 1].words[word + 1]};
        NPURT_UNROLL for (int j = 0; j < kColumnLoads; ++j)
            instruction(sums[i / 2][j], rows, right[j].words + word);
      }
    }
  }

  NPURT_SIMT Sum& at(int load, int lane) { return sums[load / 2][lane / 2][load % 2 * 2 + lane % 2]; }

  // Adds up the tiles of `parts` neighbouring warps in order, and shares their rows out among them. All
  // threads of the block call it. `visit` gets a row of the tile and kLanes sums.
  template <typename Total, typename Visit>
  NPURT_SIMT void for_each_row(int parts, const Visit& visit) {
    struct alignas(16) Four {
      Total values[4];
    };
    const int part = threadIdx.x / kWarp % parts;
    constexpr int kOfWarp = 2 * kRowLoads * kWarp;
    Four* const own = dynamic_shared<Four>() + threadIdx.x / kWarp * kOfWarp + threadIdx.x % kWarp;
    NPURT_UNROLL for (int i = 0; i < 2 * kRowLoads; ++i) {
      Four four;
      NPURT_UNROLL for (int j = 0; j < 4; ++j) four.values[j] = static_cast<Total>(at(i / 2, i % 2 * 4 + j));
      own[i * kWarp] = four;
    }
    if (parts > 1) __syncthreads();
#pragma unroll 1
    for (int load = part; load < kRowLoads; load += parts) {
      Total totals[simt::kLanes] = {};
#pragma unroll 1
      for (int other = 0; other < parts; ++other) {
        NPURT_UNROLL for (int half = 0; half < 2; ++half) {
          const Four four = own[(other - part) * kOfWarp + (2 * load + half) * kWarp];
          NPURT_UNROLL for (int j = 0; j < 4; ++j) totals[4 * half + j] += four.values[j];
        }
      }
      visit(own_row(load), totals);
    }
  }

  Sum sums[kRows / 16][kColumnLoads][4] = {};
};

}  // namespace npurt::cuda
