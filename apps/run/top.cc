#include "apps/run/top.h"

#include <iconv.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/os/mapped_file.h"
#include "formats/element.h"

namespace npurt {
namespace {

std::string read_text(const std::string& path) {
  const MappedFile file(path);
  std::string bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  const bool is_wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  if (iconv_t decoder = iconv_open("UTF-8", is_wide ? "UTF-16" : "UTF-8");
      reinterpret_cast<intptr_t>(decoder) != -1) {
    iconv(decoder, &from, &unread, &to, &room);
    iconv_close(decoder);
  }
  text.resize(text.size() - room);
  if (const size_t end = text.find('\0'); unread > 0 || end != text.npos) {
    fail(ErrorCode::kInvalidArgument, "cannot read line {} of '{}' as text; save the file as UTF-8",
         1 + std::ranges::count(text.substr(0, end), '\n'), path);
  }
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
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
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(" \t\r\n", end)) != text.npos;) {
    end = text.find_first_of("\r\n", start);
    labels.push_back(text.substr(start, text.find_last_not_of(" \t\r\n", end) + 1 - start));
  }
  return labels;
}

}  // namespace npurt
