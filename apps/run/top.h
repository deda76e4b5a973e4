// The best classes of an output, and their labels.
#pragma once

#include <string>
#include <vector>

#include "formats/tensor.h"

namespace npurt {

struct RankedClass {
  int64_t index = 0;
  double score = 0;
  std::string label;  // Empty without labels.
};

using Ranking = std::vector<RankedClass>;

// The classes lie along the last axis that is longer than 1, as in [batch,1000,1,1], but never along a batch.
int64_t class_count(const Shape& shape);

// One ranking for each row of classes. The first among equals wins, and NaN comes last. Labels are used only
// if there is one for each class.
std::vector<Ranking> rank_classes(const Tensor& scores, int64_t most, const std::vector<std::string>& labels);

// A label for each line that is not blank. The file is UTF-8, or UTF-16 with a byte order mark.
std::vector<std::string> read_labels(const std::string& path);

}  // namespace npurt
