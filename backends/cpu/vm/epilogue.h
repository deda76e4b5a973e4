// Takes a tuned kernel's results, tile by tile while they are in the cache, through its bytecode to memory.
//
// The result is a matrix whose columns are its last axis. Where the bytecode only adds operands and clamps,
// the kernel does that in its registers and stores straight to the output. Requantizing takes a few tight
// passes.
#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/gemm/simd/requantize.h"
#include "backends/cpu/vm/interpreter.h"

namespace npurt::cpu {

class Epilogue {
 public:
  // How a kernel's rows and panels lie in the result. It has items of `rows` each. In a blocked result
  // each item's panels follow one another down the rows; in a plain one they lie side by side.
  struct Geometry {
    int64_t rows;
    int64_t panels;
    bool blocked;
  };
  struct Region {
    int64_t item;
    int64_t first_row;
    int64_t rows;
    int64_t first_panel;
    int64_t panels;
  };

  Epilogue(const Schedule& schedule, std::span<const int64_t> symbols, Geometry geometry,
           bool may_be_direct = true);

  // For regions up to this size; a multiple of the alignment.
  int64_t scratch_bytes(int64_t rows, int64_t panels) const;

  // Where the kernel is to put a region. Afterwards it calls finish() with the same scratch.
  PanelOutput output(const Region& region, std::byte* const* buffers, std::byte* scratch) const;
  void finish(const Region& region, std::byte* const* buffers, std::byte* scratch) const;

  // In place of those two, for int32 sums. It takes the region's panels in order, one in each call. Without
  // scales, the sums are the result.
  void finish_sums(const Region& region, const ScaledSums& sums, std::byte* const* buffers,
                   std::byte* scratch, int64_t panel = 0) const;

 private:
  // Ops of the schedule, or -1.
  struct Direct {
    std::array<int, 2> addends{-1, -1};
    int store = -1;
    PanelOutput bounds;
    // A leaky ReLU that follows, in place. Its slopes are loaded, or else are these.
    bool is_leaky = false;
    int loaded_slopes = -1;
    std::array<float, 16> slopes{};
  };

  // An address of a requantizing program, in bytes.
  struct Operand {
    int address = -1;  // In the loop nest.
    ValueId buffer = kNoValue;
    int64_t element = 0;
    int64_t offset = 0;
    int64_t row_stride = 0;
    int64_t panel_stride = 0;
  };

  std::optional<Direct> match_direct() const;
  int peel_leaky_relu(int value, Direct& direct) const;
  void apply_leaky_relu(const Region& region, std::byte* const* buffers) const;
  std::vector<Operand> requantizing_operands() const;
  // One panel, from `sums` or else from the staged floats.
  void requantize(const Region& region, int64_t panel, const ScaledSums* sums, std::byte* const* buffers,
                  std::byte* scratch) const;
  bool has_panel_strides(int op) const;
  int64_t result_row(int64_t item, int64_t panel, int64_t row) const;
  int64_t panel_stride(const LoopNest::Address& address) const;
  int64_t item_offset(const LoopNest::Address& address, int64_t item) const;
  Panels<float> locate(int op, const Region& region, std::byte* const* buffers) const;
  Panels<float> staging(const Region& region, std::byte* scratch) const;

  const Schedule& schedule_;
  LoopNest nest_;
  Geometry geometry_;
  TileShape shape_;
  int64_t interpreter_bytes_;
  std::optional<Direct> direct_;
  RequantizeKernels kernels_;
  std::vector<Operand> operands_;    // By address. There are none unless it requantizes.
  std::array<int, 2> cold_{-1, -1};  // Loads and stores that are worth prefetching.
};

}  // namespace npurt::cpu
