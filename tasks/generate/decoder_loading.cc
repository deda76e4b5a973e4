#include "tasks/generate/decoder_loading.h"

#include <filesystem>
#include <string_view>

#include "base/error.h"
#include "npurt_tasks.h"
#include "tasks/assets/assets.h"

namespace npurt::tasks {
namespace {

// Optimum and onnxruntime-genai both write a folder with model.onnx.
std::string decoder_within(const std::filesystem::path& path) {
  const auto holds = [&](const char* name) {
    std::error_code problem;
    return std::filesystem::exists(path / name, problem);
  };
  const bool is_export =
      holds("model.onnx") && !holds("model.safetensors") && !holds("model.safetensors.index.json");
  return is_export ? path / "model.onnx" : path;
}

}  // namespace

LoadedDecoder load_decoder(const std::string& path, const npurt_options* options, ModelLoader load) {
  npurt_options* copy = nullptr;
  npu::check(options != nullptr ? npurt_options_copy(options, &copy) : npurt_options_create(&copy));
  const npu::detail::Owned<npurt_options> tied(copy);
  npu::check(npurt_options_set(copy, "state", NPURT_DECODER_STATE));
  try {
    return {load(decoder_within(path), copy), folder_beside(path)};
  } catch (const std::runtime_error& error) {
    // The caller has never heard of these ties.
    if (std::string_view(error.what()).find(NPURT_DECODER_STATE) == std::string_view::npos) throw;
    fail(ErrorCode::kUnsupported, "'{}' is not a language model with a KV cache, so it cannot generate: {}",
         path, error.what());
  }
}

}  // namespace npurt::tasks
