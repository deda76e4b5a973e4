// Lets a conversion keep finished weights out of private memory, so that it needs room for few at a time.
#pragma once

#include <functional>

#include "base/current.h"
#include "formats/stored_tensor.h"

namespace npurt {

struct Offload {
  // Gives the same tensor, with its elements wherever it likes. Any thread may call it.
  std::function<StoredTensor(const StoredTensor&)> move_out;
};

// It does nothing unless an Offload is Current, or is given.
inline StoredTensor offloaded(StoredTensor weight, const Offload* offload = Current<const Offload>::get()) {
  return offload != nullptr ? offload->move_out(weight) : std::move(weight);
}

}  // namespace npurt
