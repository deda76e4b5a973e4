// How a kernel reports an index that is out of range.
#pragma once

#include "backends/cuda/gpu/problem.h"

namespace npurt::cuda {

NPURT_SIMT void record_first(IndexFault& record, const IndexFault& fault) {
  using Word = unsigned long long;
  if (record.node == nullptr &&
      atomicCAS(reinterpret_cast<Word*>(&record.node), 0, reinterpret_cast<Word>(fault.node)) == 0)
    record = fault;
}

}  // namespace npurt::cuda
