// Mistakes in the name of a file to write, found before the work that leads to it.
#pragma once

#include <filesystem>
#include <string>

#include "base/error.h"

namespace npurt {

inline void check_spares(const std::string& output, const std::string& input) {
  if (std::error_code absent; std::filesystem::equivalent(input, output, absent))
    fail(ErrorCode::kInvalidArgument, "the output '{}' is the input; choose another name", output);
}

inline void check_output(const std::string& output, const std::string& input) {
  if (output == "-") fail(ErrorCode::kInvalidArgument, "'-' is not the standard output here; name a file");
  check_spares(output, input);
}

}  // namespace npurt
