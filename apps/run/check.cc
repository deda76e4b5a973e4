#include "apps/run/check.h"

#include <algorithm>

#include "apps/run/difference.h"
#include "base/error.h"
#include "importers/tensor_proto.h"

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

size_t count_input_files(const fs::path& data_set) {
  size_t count = 0;
  while (fs::exists(data_set / fmt::format("input_{}.pb", count))) ++count;
  return count;
}

std::vector<Tensor> read_data_set_inputs(const fs::path& data_set, const Model& model) {
  const size_t given =
      std::clamp(count_input_files(data_set), model.required_input_count(), model.inputs().size());
  std::vector<Tensor> inputs = read_numbered(data_set, "input", given);
  while (inputs.size() < model.inputs().size()) inputs.push_back(*model.default_of(inputs.size()));
  return inputs;
}

void compare_outputs(const fs::path& data_set, const Session& session, size_t count,
                     std::optional<double> tolerance, std::vector<std::string>& mismatches) {
  const std::vector<Port>& ports = session.model().outputs();
  const std::vector<Tensor> expected = read_numbered(data_set, "output", count);
  for (size_t index = 0; index < count; ++index) {
    if (const std::string text = difference(session.output(index), expected[index], tolerance);
        !text.empty()) {
      mismatches.push_back(fmt::format("{}, output {} '{}': {}", data_set.filename().string(), index,
                                       ports[index].name, text));
    }
  }
}

}  // namespace npurt
