// Compares a model's outputs with a folder in ONNX's test layout.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace npurt {

// The test_data_set_K folders, by ascending K. There is at least one.
std::vector<std::filesystem::path> find_data_sets(const std::string& folder);

size_t count_input_files(const std::filesystem::path& data_set);
// The optional inputs after the last file take their default values.
std::vector<Tensor> read_data_set_inputs(const std::filesystem::path& data_set, const Model& model);

// Adds a line for each of the first `count` outputs of the session's last run that differs from the data
// set's. `tolerance` is as for difference().
void compare_outputs(const std::filesystem::path& data_set, const Session& session, size_t count,
                     std::optional<double> tolerance, std::vector<std::string>& mismatches);

}  // namespace npurt
