// Loads a model as a decoder, however the caller loads models.
#pragma once

#include <string>

#include "base/function_ref.h"
#include "npurt.hpp"

namespace npurt::tasks {

using OwnedModel = npu::detail::Owned<npurt_model>;
using ModelLoader = FunctionRef<OwnedModel(const std::string& path, const npurt_options* options)>;

struct LoadedDecoder {
  OwnedModel model;
  std::string folder;  // For the files that the model does not hold.
};

// Calls `load` with options that tie the caches. `path` may also be a folder with an ONNX export. `options`
// may be null.
LoadedDecoder load_decoder(const std::string& path, const npurt_options* options, ModelLoader load);

}  // namespace npurt::tasks
