#include "runtime/load.h"

#include "base/error.h"
#include "base/mapped_file.h"
#include "fusion/rewrite.h"
#include "fusion/weight_layouts.h"
#include "runtime/model_file.h"

namespace npurt {

Graph convert_onnx(const std::string& path, const ConvertOptions& options) {
  if (holds_model_file(path)) {
    fail(ErrorCode::kInvalidArgument, "'{}' is a converted model already; give the ONNX file", path);
  }
  Graph graph = import_onnx(path, options.import);
  if (options.rewrite) graph = rewrite(std::move(graph));
  pack_weights(graph);
  return graph;
}

bool holds_model_file(const std::string& path) {
  const MappedFile file(path);
  if (file.bytes().size() < kModelFileHeaderBytes) {
    fail(ErrorCode::kInvalidModel, "'{}' is cut short: {} bytes cannot hold a model", path,
         file.bytes().size());
  }
  return is_model_file(file.bytes());
}

Graph load_graph(const std::string& path, bool verify_weights) {
  return holds_model_file(path) ? read_model_file(path, verify_weights).graph : convert_onnx(path);
}

std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options,
                                        bool verify_weights) {
  ModelFile file =
      holds_model_file(path) ? read_model_file(path, verify_weights) : ModelFile{convert_onnx(path)};
  // Mistakes in the option are the caller's, not the file's.
  if (!options.state.empty()) parse_ties(file.graph, options.state);
  try {
    return std::make_shared<const Model>(std::move(file.graph), options, std::move(file.ties));
  } catch (const Error& error) {
    fail_to_load(path, error);
  }
}

}  // namespace npurt
