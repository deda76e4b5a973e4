// check_folders DEVICE FOLDER...: prints a line "FOLDER: problem" for each ONNX test folder that fails.
#include <algorithm>

#include "apps/run/check.h"
#include "base/error.h"
#include "runtime/load.h"

namespace npurt {
namespace {

std::string problem_of(const std::string& device, const std::string& folder) try {
  Session session(load_model(folder + "/model.onnx", {device}), 1);
  std::vector<std::string> mismatches;
  for (const std::filesystem::path& data_set : find_data_sets(folder)) {
    const std::vector<Tensor> inputs = read_data_set_inputs(data_set, session.model());
    // The second run is the replayed one.
    for (int run = 0; run < 2; ++run) {
      session.run(inputs);
      compare_outputs(data_set, session, session.model().graph().outputs.size(), std::nullopt, mismatches);
    }
  }
  return mismatches.empty() ? "" : mismatches[0];
} catch (const Error& error) {
  return error.what();
}

}  // namespace
}  // namespace npurt

int main(int argc, char** argv) {
  for (int folder = 2; folder < argc; ++folder) {
    std::string problem = npurt::problem_of(argv[1], argv[folder]);
    std::ranges::replace(problem, '\n', ' ');
    if (!problem.empty()) fmt::print("{}: {}\n", argv[folder], problem);
  }
}
