// Opens either kind of model file.
#pragma once

#include <string>

#include "runtime/load.h"
#include "runtime/model_file.h"

namespace npurt {

// An ONNX file is converted in memory, with `options`, and has the format version 0.
inline ModelFile open_model(const std::string& path, bool verify_weights,
                            const ConvertOptions& options = {}) {
  if (holds_model_file(path)) return read_model_file(path, verify_weights);
  if (verify_weights)
    fail(ErrorCode::kInvalidArgument, "'{}' is not a .fb file, so it has no checksums to verify", path);
  return {convert_onnx(path, options)};
}

}  // namespace npurt
