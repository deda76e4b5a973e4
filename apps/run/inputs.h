// Where npu-run's inputs come from, unless it checks a folder.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "apps/image/input.h"

namespace npurt {

// Each argument is [NAME=]FILE; unnamed ones fill the remaining inputs in order. Files are told apart by
// content. Floats are rounded to a float input's dtype, and integers and bools become any other kind of those
// that holds them. The last ports have the `defaults`.
std::vector<Tensor> read_inputs(const std::vector<Port>& ports, const std::vector<std::string>& arguments,
                                const ImageOptions& images, std::span<const Tensor> defaults = {});

// The file that read_inputs() takes for each port, if any.
std::vector<std::optional<std::string>> assign_files(const std::vector<Port>& ports,
                                                     const std::vector<std::string>& arguments);

// The same in every run. An open size that `shapes` does not give follows one of the same name that it does,
// or else is 1. Floats lie in [0, 1); the rest are 0 or 1, which suits indices and masks alike.
std::vector<Tensor> random_inputs(const std::vector<Port>& ports, const std::map<std::string, Shape>& shapes);

}  // namespace npurt
