// A few figures that stand for an output.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "apps/run/top.h"

namespace npurt {

struct Summary {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  std::string first_elements;
  int64_t nans = 0;
  // Over the elements that are not NaN. Where there is none, `argmax` is -1 and the rest mean nothing.
  int64_t argmax = -1;  // A row-major index; the first among equals.
  double min = 0;
  double max = 0;
  double mean = 0;
  std::optional<std::vector<Ranking>> top;  // It takes the place of the first elements.
};

// An element that is an index into `labels` is shown as that label.
Summary summarise(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels);
std::string summary_text(const Summary& summary);

// Integers in full, floats to that many digits.
std::string element_text(const Tensor& tensor, int64_t index, int digits = 6);

}  // namespace npurt
