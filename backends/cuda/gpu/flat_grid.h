// A grid with a thread for each item, or for several where there are very many.
#pragma once

#include "backends/simt/machine.h"

namespace npurt::cuda {

inline constexpr int kFlatThreads = 256;

inline unsigned flat_blocks(simt::Long items) {
  const simt::Long blocks = (items + kFlatThreads - 1) / kFlatThreads;
  return static_cast<unsigned>(blocks < (1 << 22) ? blocks : 1 << 22);
}

template <typename Body>
NPURT_SIMT void for_each_item(simt::Long items, const Body& body) {
  for (simt::Long item = blockIdx.x * kFlatThreads + threadIdx.x; item < items;
       item += gridDim.x * kFlatThreads)
    body(item);
}

// Takes the fastest digit off `index`. A division of 64 bits costs several of 32.
NPURT_SIMT simt::Long take_digit(simt::Long& index, simt::Long size) {
  const simt::Long rest =
      ((index | size) >> 32) == 0 ? static_cast<unsigned>(index) / static_cast<unsigned>(size) : index / size;
  const simt::Long digit = index - rest * size;
  index = rest;
  return digit;
}

}  // namespace npurt::cuda
