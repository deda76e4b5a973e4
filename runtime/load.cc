#include "runtime/load.h"

#include "base/aligned_buffer.h"
#include "base/error.h"
#include "fusion/rewrite.h"
#include "fusion/weight_layouts.h"
#include "runtime/model_file.h"

namespace npurt {
namespace {

bool holds_model_file(std::span<const std::byte> bytes, const std::string& name) {
  if (bytes.size() < kModelFileHeaderBytes)
    fail(ErrorCode::kInvalidModel, "'{}' is cut short: {} bytes cannot hold a model", name, bytes.size());
  return is_model_file(bytes);
}

// Where it always throws, nothing after it is linked: neither the importer nor the rewrites.
void require_importer([[maybe_unused]] const std::string& name) {
#ifdef NPURT_NO_IMPORTER
  fail(
      ErrorCode::kUnsupported,
      "'{}' is not a converted model, and this build has no ONNX importer; use npu-convert from a full build",
      name);
#endif
}

Graph convert(Graph imported, bool rewrites = true) {
  if (rewrites) imported = rewrite(std::move(imported));
  pack_weights(imported);
  return imported;
}

}  // namespace

std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name,
                                        const ModelOptions& options) {
  // Mistakes in the option are the caller's, not the file's.
  if (!options.state.empty()) parse_ties(file.graph, options.state);
  try {
    return std::make_shared<const Model>(std::move(file.graph), options, std::move(file.ties));
  } catch (const Error& error) {
    fail_to_load(name, error);
  }
}

Graph convert_onnx(const std::string& path, const ConvertOptions& options) {
  require_importer(path);
  Graph graph = import_onnx(path, options.import);
  if (options.after_import) options.after_import(graph);
  return convert(std::move(graph), options.rewrite);
}

bool holds_model_file(const std::string& path) { return holds_model_file(MappedFile(path).bytes(), path); }

Graph load_graph(const std::string& path, bool verify_weights) {
  return holds_model_file(path) ? read_model_file(path, verify_weights).graph : convert_onnx(path);
}

std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options,
                                        bool verify_weights) {
  if (holds_model_file(path)) return make_model(read_model_file(path, verify_weights), path, options);
  return make_model({convert_onnx(path, {{.custom_ops = options.custom_ops}})}, path, options);
}

std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options, bool verify_weights) {
  if (!holds_model_file(bytes.bytes, name)) {
    require_importer(name);
    return make_model({convert(import_onnx(std::move(bytes), name, {.custom_ops = options.custom_ops}))},
                      name, options);
  }
  if (options.log && reinterpret_cast<uintptr_t>(bytes.bytes.data()) % kAlignment != 0) {
    options.log(LogLevel::kWarning,
                fmt::format("the model's {} bytes are copied, as they are not aligned to {}",
                            bytes.bytes.size(), kAlignment));
  }
  return make_model(read_model_file(std::move(bytes), name, verify_weights), name, options);
}

}  // namespace npurt
