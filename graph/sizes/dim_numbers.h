// Numbers distinct sizes in the order in which they first appear.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/sizes/dim.h"

namespace npurt {

class DimNumbers {
 public:
  int number(const Dim& dim) {
    for (int index = 0; index < std::ssize(dims_) && index < kSearched; ++index) {
      if (dims_[index] == dim) return index;
    }
    const auto [entry, is_new] = by_text_.try_emplace(dim.text(), static_cast<int>(dims_.size()));
    if (is_new) dims_.push_back(dim);
    return entry->second;
  }

  const Dims& dims() const { return dims_; }

 private:
  // Most models have no more than these, and comparing with them costs less than spelling a size out.
  static constexpr int kSearched = 64;

  Dims dims_;
  std::unordered_map<std::string, int> by_text_;
};

}  // namespace npurt
