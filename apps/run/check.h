// Compares a model's outputs with a folder in ONNX's test layout.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace npurt {

// The test_data_set_K folders, by ascending K. There is at least one.
std::vector<std::filesystem::path> find_data_sets(const std::string& folder);

std::vector<Tensor> read_data_set_inputs(const std::filesystem::path& data_set, const Model& model);

// Adds a line for each output of the session's last run that differs from the data set's. Shapes, dtypes,
// integers and bools must be equal, and so must NaNs and infinities. Other floats may be off by
// 1e-4 * max(1, the output's largest finite magnitude) + 1e-3 * |expected|.
void compare_outputs(const std::filesystem::path& data_set, const Session& session,
                     std::vector<std::string>& mismatches);

}  // namespace npurt
