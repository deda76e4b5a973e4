#include "runtime/load.h"

#include <map>

#include "backends/cpu/pack_weights.h"
#include "base/aligned_buffer.h"
#include "base/error.h"
#include "fusion/rewrites/rewrite.h"
#include "graph/subgraphs.h"
#include "runtime/file/model_file.h"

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

// A copy for each constant, and one block for each range of bytes, which subgraphs may see in several shapes.
struct ConstantCopier {
  void copy_within(Graph& graph) {
    for (Value& value : graph.values) {
      if (!value.constant || !is_borrowed(value.constant->owner)) continue;
      std::shared_ptr<const StoredTensor>& copy = constants[value.constant];
      if (!copy) {
        const StoredTensor& from = *value.constant;
        StoredTensor& block = blocks[{from.data, storage_bytes(from.desc)}];
        if (!block.owner) block = store_as(from, from.desc, pool);
        copy = std::make_shared<const StoredTensor>(StoredTensor{from.desc, block.data, block.owner});
      }
      value.constant = copy;
    }
    for (Node& node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) {
        auto own = std::make_shared<Graph>(*subgraph);
        copy_within(*own);
        node.attributes.set(name, std::shared_ptr<const Graph>(std::move(own)));
      }
    }
  }

  FunctionRef<bool(const std::shared_ptr<const void>&)> is_borrowed;
  ThreadPool* pool;
  std::map<std::shared_ptr<const StoredTensor>, std::shared_ptr<const StoredTensor>> constants;
  std::map<std::pair<const std::byte*, int64_t>, StoredTensor> blocks;
};

}  // namespace

std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name,
                                        const ModelOptions& options) {
  // Mistakes in the option are the caller's, not the file's.
  if (!options.state.empty()) parse_ties(file.graph, options.state);
  try {
    return std::make_shared<const Model>(std::move(file.graph), options, std::move(file.ties),
                                         std::move(file.watch));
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

Graph load_onnx(const std::string& path, const ConvertOptions& options) {
  Graph graph = convert_onnx(path, options);
  copy_borrowed_constants(graph, [](const auto& owner) { return SharedBytes::maps_file(owner); });
  return graph;
}

void copy_borrowed_constants(Graph& graph, FunctionRef<bool(const std::shared_ptr<const void>&)> is_borrowed,
                             ThreadPool* pool) {
  ConstantCopier{is_borrowed, pool}.copy_within(graph);
}

bool holds_model_file(const std::string& path) { return holds_model_file(MappedFile(path).bytes(), path); }

std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options) {
  if (holds_model_file(path))
    return make_model(read_model_file(path, options.verify, options.threads), path, options);
  return make_model({load_onnx(path, {{.custom_ops = options.custom_ops}})}, path, options);
}

std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options) {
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
  return make_model(read_model_file(std::move(bytes), name, options.verify, options.threads), name, options);
}

}  // namespace npurt
