// The sample inputs of npu-convert --calibrate.
#pragma once

#include <string>
#include <vector>

#include "apps/image/input.h"

namespace npurt {

// The paths of a folder's samples, in order. Each is a folder with a file for every input, as ONNX's
// test_data_set_* are; or, where there is no such folder and the model has one input, a file.
std::vector<std::string> find_samples(const std::string& folder, const std::vector<Port>& ports);

// In a folder, input i is input_i.pb, input_i.npy, or NAME.npy. A file is whatever npu-run -i takes.
std::vector<Tensor> read_sample(const std::string& path, const std::vector<Port>& ports,
                                const ImageOptions& images);

}  // namespace npurt
