#include "apps/run/summary.h"

#include <fmt/core.h>

#include <cmath>

#include "apps/common/printable.h"
#include "formats/element.h"

namespace npurt {
namespace {

std::string top_text(const std::vector<Ranking>& rows) {
  std::string text;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows.size() > 1) text += fmt::format("\n  row {}", row);
    for (const RankedClass& entry : rows[row]) {
      text += fmt::format("\n{:>8} {:>12g}", entry.index, entry.score);
      if (!entry.label.empty()) text += "  " + printable(entry.label);
    }
  }
  return text;
}

std::string label_or_number(const Tensor& tensor, int64_t index, const std::vector<std::string>& labels) {
  const double value = load_double(tensor.dtype, tensor.data, index);
  const bool is_label =
      value >= 0 && value < static_cast<double>(labels.size()) && value == std::floor(value);
  return is_label ? "'" + printable(labels[static_cast<size_t>(value)]) + "'" : element_text(tensor, index);
}

}  // namespace

Summary summarise(const std::string& name, const Tensor& tensor, const std::vector<std::string>& labels) {
  constexpr int64_t kShown = 10;
  Summary summary{name, tensor.dtype, tensor.shape};
  const int64_t count = tensor.count();
  double sum = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (index <= kShown)
      summary.first_elements += index < kShown ? " " + label_or_number(tensor, index, labels) : " ...";
    const double value = load_double(tensor.dtype, tensor.data, index);
    if (std::isnan(value)) {
      ++summary.nans;
      continue;
    }
    if (summary.argmax < 0 || value < summary.min) summary.min = value;
    if (summary.argmax < 0 || value > summary.max) {
      summary.max = value;
      summary.argmax = index;
    }
    sum += value;
  }
  if (summary.argmax >= 0) summary.mean = sum / static_cast<double>(count - summary.nans);
  return summary;
}

std::string summary_text(const Summary& summary) {
  std::string text =
      fmt::format("{}: {} {}", printable(summary.name), dtype_name(summary.dtype), shape_text(summary.shape));
  if (summary.argmax >= 0) {
    text += fmt::format(", min {:g}, max {:g}, mean {:g}, argmax {}", summary.min, summary.max, summary.mean,
                        summary.argmax);
  }
  if (summary.nans > 0) text += fmt::format(", {} NaN", summary.nans);
  if (summary.top) return text + top_text(*summary.top);
  return summary.first_elements.empty() ? text : text + "\n " + summary.first_elements;
}

std::string element_text(const Tensor& tensor, int64_t index, int digits) {
  if (is_float(tensor.dtype))
    return fmt::format("{:.{}g}", load_double(tensor.dtype, tensor.data, index), digits);
  const int64_t value = load_int(tensor.dtype, tensor.data, index);
  return tensor.dtype == DType::kU64 ? std::to_string(static_cast<uint64_t>(value)) : std::to_string(value);
}

}  // namespace npurt
