// What a SIMD file tells the table of micro-kernels of its inner loop.
#pragma once

#include <cstdint>

#include "formats/dtype.h"

namespace npurt::cpu {

struct ActivationRows;
struct HalfKernels;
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

  // It has one of the four.
  void (*float_product)(const ProductArgs&) = nullptr;
  void (*int8_product)(const Int8ProductArgs&) = nullptr;
  void (*weight_only_product)(const ActivationRows&, const QuantizedPanel&, const PanelOutput&) = nullptr;
  const HalfKernels* half_product = nullptr;

  // Of int8_product: whether it takes DotForm::kInstruction, and a quicker way for kPairs, if there is one.
  bool has_dot_instruction = false;
  const SegmentKernels* segments = nullptr;
  // What weight_only_product adds to each weight in order to change its signedness.
  float level_offset = 0;
};

}  // namespace npurt::cpu
