#include "apps/run/top.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/os/mapped_file.h"
#include "formats/element.h"
#include "importers/text_file.h"

namespace npurt {
namespace {

std::string read_text(const std::string& path) {
  const MappedFile file(path);
  auto [text, is_whole] =
      decode_text({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
  if (const size_t end = text.find('\0'); !is_whole || end != text.npos) {
    fail(ErrorCode::kInvalidArgument, "cannot read line {} of '{}' as text; save the file as UTF-8",
         1 + std::ranges::count(text.substr(0, end), '\n'), path);
  }
  return text;
}

}  // namespace

int64_t class_count(const Shape& shape) {
  if (shape.empty()) return 1;
  size_t axis = shape.size() - 1;
  while (axis > 1 && shape[axis] == 1) --axis;
  return shape[axis];
}

std::vector<Ranking> rank_classes(const Tensor& scores, int64_t most,
                                  const std::vector<std::string>& labels) {
  const std::vector<double> values = to_doubles(scores);
  const int64_t classes = class_count(scores.shape);
  std::vector<Ranking> rankings;
  for (size_t start = 0; start < values.size(); start += classes) {
    const double* row = &values[start];
    const auto place = [&](int64_t i) {
      return std::tuple(std::isnan(row[i]), std::isnan(row[i]) ? 0 : -row[i], i);
    };
    std::vector<int64_t> order(classes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::partial_sort(order, order.begin() + std::min(most, classes), {}, place);
    order.resize(std::min(most, classes));
    Ranking& ranking = rankings.emplace_back();
    for (const int64_t index : order)
      ranking.push_back({index, row[index], std::ssize(labels) == classes ? labels[index] : ""});
  }
  return rankings;
}

std::vector<std::string> read_labels(const std::string& path) {
  const std::string text = read_text(path);
  std::vector<std::string> labels;
  for (const std::string_view line : trimmed_lines(text)) {
    if (!line.empty()) labels.emplace_back(line);
  }
  return labels;
}

}  // namespace npurt
