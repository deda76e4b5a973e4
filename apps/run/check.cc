#include "apps/run/check.h"

#include <algorithm>
#include <cmath>

#include "apps/run/summary.h"
#include "base/error.h"
#include "formats/element.h"
#include "importers/onnx/tensor_proto.h"

namespace npurt {
namespace {

namespace fs = std::filesystem;

std::vector<Tensor> read_numbered(const fs::path& data_set, std::string_view stem, size_t count) {
  const auto file = [&](size_t index) { return data_set / fmt::format("{}_{}.pb", stem, index); };
  if (fs::exists(file(count))) {
    fail(ErrorCode::kInvalidArgument, "'{}' is one too many: the model has {} {}(s)", file(count).string(),
         count, stem);
  }
  std::vector<Tensor> tensors;
  for (size_t index = 0; index < count; ++index) tensors.push_back(read_tensor_proto(file(index)));
  return tensors;
}

struct Tolerance {
  double absolute = 1e-4;
  double relative = 1e-3;
};

// A half type gets four of its last places. Narrower floats are codes, of which a neighbour is already wrong.
Tolerance tolerance_of(DType dtype) {
  if (dtype == DType::kF16) return {0x1p-8, 0x1p-8};
  return dtype == DType::kBF16 ? Tolerance{0x1p-5, 0x1p-5} : Tolerance{};
}

double absolute_tolerance(const Tensor& expected) {
  double largest = 1;
  for (int64_t index = 0, count = expected.count(); index < count; ++index) {
    const double value = load_double(expected.dtype, expected.data, index);
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return tolerance_of(expected.dtype).absolute * largest;
}

bool agrees(const Tensor& got, const Tensor& expected, int64_t index, double tolerance) {
  if (!is_float(got.dtype)) {
    return load_int(got.dtype, got.data, index) == load_int(got.dtype, expected.data, index);
  }
  const double value = load_double(got.dtype, got.data, index);
  const double wanted = load_double(got.dtype, expected.data, index);
  if (std::isnan(wanted)) return std::isnan(value);
  if (std::isinf(wanted)) return value == wanted;
  return std::abs(value - wanted) <= tolerance + tolerance_of(got.dtype).relative * std::abs(wanted);
}

// Empty where they agree.
std::string difference(const Tensor& got, const Tensor& expected) {
  if (got.dtype != expected.dtype || got.shape != expected.shape) {
    return fmt::format("got {} {}, expected {} {}", dtype_name(got.dtype), shape_text(got.shape),
                       dtype_name(expected.dtype), shape_text(expected.shape));
  }
  const double tolerance = absolute_tolerance(expected);
  const int64_t count = got.count();
  int64_t wrong = 0;
  int64_t first = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (!agrees(got, expected, index, tolerance) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return {};
  return fmt::format("{} of {} elements differ; element {} is {}, expected {}", wrong, count, first,
                     element_text(got, first), element_text(expected, first));
}

}  // namespace

std::vector<fs::path> find_data_sets(const std::string& folder) {
  std::error_code problem;
  std::vector<fs::path> data_sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
    if (entry.is_directory() && entry.path().filename().string().starts_with("test_data_set_")) {
      data_sets.push_back(entry.path());
    }
  }
  if (problem) fail(ErrorCode::kIo, "cannot read the folder '{}': {}", folder, problem.message());
  if (data_sets.empty()) fail(ErrorCode::kInvalidArgument, "'{}' holds no test_data_set_* folder", folder);
  // Shorter names first, so that 10 follows 9.
  std::sort(data_sets.begin(), data_sets.end(), [](const fs::path& a, const fs::path& b) {
    return a.native().size() != b.native().size() ? a.native().size() < b.native().size() : a < b;
  });
  return data_sets;
}

std::vector<Tensor> read_data_set_inputs(const fs::path& data_set, const Model& model) {
  return read_numbered(data_set, "input", model.inputs().size());
}

void compare_outputs(const fs::path& data_set, const Session& session, std::vector<std::string>& mismatches) {
  const std::vector<Port>& ports = session.model().outputs();
  const std::vector<Tensor> expected = read_numbered(data_set, "output", ports.size());
  for (size_t index = 0; index < ports.size(); ++index) {
    if (const std::string text = difference(session.output(index), expected[index]); !text.empty()) {
      mismatches.push_back(fmt::format("{}, output {} '{}': {}", data_set.filename().string(), index,
                                       ports[index].name, text));
    }
  }
}

}  // namespace npurt
