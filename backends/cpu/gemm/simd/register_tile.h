// What a SIMD file tells the table of micro-kernels of its inner loop.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/dtype.h"

namespace npurt::cpu {

struct ActivationRows;
struct HalfPanels;
struct Int8ProductArgs;
struct PanelOutput;
struct ProductArgs;
struct QuantizedPanel;
struct SegmentKernels;

struct RegisterTile {
  // The sums that stay in registers. The functions take any number of rows.
  int64_t rows;
  int64_t panels;

  // b is in panels [depth / packed_depths][16 columns][packed_depths].
  int64_t packed_depths = 1;
  // Where it is not null, int8 rows must have passed through it. `count` is a multiple of 64.
  void (*reorder_row)(uint8_t* bytes, int64_t count) = nullptr;
  // Of a tile on blocks, whose int8 rows are packed as [tile][run][row][so many bytes]. It writes one row's.
  int64_t packed_run_bytes = 0;
  void (*pack_row)(const int8_t* values, const float* scales, int64_t runs, std::byte* packed,
                   int64_t run_stride) = nullptr;
  // Null unless it copies its rows.
  int64_t (*scratch_bytes)(int64_t rows, int64_t depth) = nullptr;

  // It has one of the four.
  void (*float_product)(const ProductArgs&) = nullptr;
  void (*int8_product)(const Int8ProductArgs&) = nullptr;
  void (*weight_only_product)(const ActivationRows&, const QuantizedPanel&, const PanelOutput&) = nullptr;
  // It takes b from the panels, and none of ProductArgs' hints.
  void (*half_product)(const ProductArgs&, const HalfPanels&, std::byte* scratch) = nullptr;

  // Of int8_product: whether it takes DotForm::kInstruction, and a quicker way for kPairs, if there is one.
  bool has_dot_instruction = false;
  const SegmentKernels* segments = nullptr;
  // What weight_only_product adds to each weight in order to change its signedness.
  float level_offset = 0;

  // How many of the panels that are left to give int8_product. A tile that copies its rows does so in each
  // call.
  int64_t panels_at_once(int64_t left) const {
    return left >= panels ? panels : (scratch_bytes != nullptr ? left : 1);
  }
};

}  // namespace npurt::cpu
