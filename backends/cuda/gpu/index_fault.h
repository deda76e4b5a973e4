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

// For a fault that is no index: its length is -1, and `text` is the whole message.
NPURT_SIMT void record_message(IndexFault& record, const char* text) { record_first(record, {text, 0, -1}); }

}  // namespace npurt::cuda
