#include "apps/run/difference.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/run/summary.h"
#include "formats/element.h"

namespace npurt {
namespace {

struct Tolerance {
  double absolute = 1e-4;
  double relative = 1e-3;
};

// A half type gets four of its last places. Narrower floats are codes, of which a neighbour is already wrong.
// A float64 gets little less than a float32, as it is often a cast of one.
Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::kF64) return {1e-5, 1e-5};
  if (dtype == DType::kF16) return {0x1p-8, 0x1p-8};
  return dtype == DType::kBF16 ? Tolerance{0x1p-5, 0x1p-5} : Tolerance{};
}

double scale_of(const Tensor& expected) {
  double largest = 1;
  for (int64_t index = 0, count = expected.count(); index < count; ++index) {
    const double value = load_double(expected.dtype, expected.data, index);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

bool agrees(const Tensor& got, const Tensor& expected, int64_t index, Tolerance tolerance) {
  if (!is_float(got.dtype)) {
    return load_int(got.dtype, got.data, index) == load_int(got.dtype, expected.data, index);
  }
  const double value = load_double(got.dtype, got.data, index);
  const double wanted = load_double(got.dtype, expected.data, index);
  if (std::isnan(wanted)) return std::isnan(value);
  if (std::isinf(wanted)) return value == wanted;
  return std::abs(value - wanted) <= tolerance.absolute + tolerance.relative * std::abs(wanted);
}

}  // namespace

std::string difference(const Tensor& got, const Tensor& expected, std::optional<double> tolerance) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) {
    return fmt::format("got {} {}, expected {} {}", dtype_name(got.dtype), shape_text(got.shape),
                       dtype_name(expected.dtype), shape_text(expected.shape));
  }
  Tolerance allowed = tolerance ? Tolerance{*tolerance, *tolerance} : tolerance_of(got.dtype);
  allowed.absolute *= scale_of(expected);
  const int64_t count = got.count();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (!agrees(got, expected, index, allowed) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return {};
  // Six digits may not tell the two apart.
  const int digits = element_text(got, first) == element_text(expected, first) ? 17 : 6;
  return fmt::format("{} of {} elements differ; element {} is {}, expected {}", wrong, count, first,
                     element_text(got, first, digits), element_text(expected, first, digits));
}

}  // namespace npurt
