#include "runtime/load.h"

#include <algorithm>
#include <map>

#include "backends/cpu/pack_weights.h"
#include "base/aligned_buffer.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "fusion/rewrites/rewrite.h"
#include "graph/subgraphs.h"
#include "runtime/file/model_file.h"
#include "runtime/file/optional_inputs.h"

namespace npurt {
namespace {

bool holds_model_file(const ModelSource& source) {
  if (source.is_folder) return false;
  const std::span<const std::byte> bytes = source.contents.bytes;
  if (bytes.size() < kModelFileHeaderBytes)
    fail(ErrorCode::kInvalidModel, "'{}' is cut short: {} bytes cannot hold a model", source.name,
         bytes.size());
  return is_model_file(bytes);
}

// Where it always throws, nothing after it is linked: neither the importers nor the rewrites.
void require_importer([[maybe_unused]] const std::string& name) {
#ifdef NPURT_NO_IMPORTER
  fail(ErrorCode::kUnsupported,
       "'{}' is not a converted model, and this build has no importer; use npu-convert from a full build",
       name);
#endif
}

// A table of embeddings can be a fifth of a model, so its pages go as they are copied.
StoredTensor copy_from_file(const StoredTensor& from) {
  constexpr size_t kResidentBytes = size_t{2} << 20;
  const std::span<const std::byte> bytes(from.data, storage_bytes(from.desc));
  const auto copy = std::make_shared<AlignedBuffer>(std::ssize(bytes));
  for (size_t done = 0; done < bytes.size(); done += kResidentBytes) {
    const auto part = bytes.subspan(done, std::min(kResidentBytes, bytes.size() - done));
    std::ranges::copy(part, copy->data() + done);
    SharedBytes::release_pages(from.owner, part);
  }
  return {from.desc, copy->data(), copy};
}

// Gives a graph and its subgraphs their own copies of the constants whose owner `is_borrowed` accepts: one
// for each constant, and one block for each range of bytes, which subgraphs may see in several shapes.
struct ConstantCopier {
  void copy_within(Graph& graph) {
    for (Value& value : graph.values) {
      if (!value.constant || !is_borrowed(value.constant->owner)) continue;
      std::shared_ptr<const StoredTensor>& copy = constants[value.constant];
      if (!copy) {
        const StoredTensor& from = *value.constant;
        StoredTensor& block = blocks[{from.data, storage_bytes(from.desc)}];
        if (!block.owner)
          block = SharedBytes::maps_file(from.owner) ? copy_from_file(from) : store_as(from, from.desc, pool);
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

  bool (*is_borrowed)(const std::shared_ptr<const void>& owner);
  ThreadPool* pool;
  // An original that has been copied is free to go.
  std::map<std::weak_ptr<const StoredTensor>, std::shared_ptr<const StoredTensor>, std::owner_less<>>
      constants;
  std::map<std::pair<const std::byte*, int64_t>, StoredTensor> blocks;
};

// What every imported graph goes through. `is_borrowed` is as for ConstantCopier, or null to copy nothing.
Graph convert_graph(Graph graph, bool rewrites, decltype(ConstantCopier::is_borrowed) is_borrowed,
                    ThreadPool* pool = nullptr) {
  if (rewrites) graph = rewrite(std::move(graph));
  pack_weights(graph, pool);
  if (is_borrowed != nullptr) ConstantCopier{is_borrowed, pool}.copy_within(graph);
  return graph;
}

void check_fed(const ModelSource& source, const ModelFile& file, std::span<const std::string> fed) {
  const std::span<const Port> optional = std::span(file.graph.inputs).last(file.optional.defaults.size());
  for (const std::string& name : fed) {
    if (std::ranges::count(optional, name, &Port::name) > 0) continue;
    fail(ErrorCode::kInvalidArgument, "'{}' has no input '{}' with a default value{}", source.name, name,
         file.format_version > 0
             ? "; a converted model keeps its weights as constants, unless --feed names them"
             : "");
  }
}

void refuse_cache_type(const ModelSource& source, const ImportOptions& options) {
  if (options.cache_type.empty()) return;
  fail(ErrorCode::kInvalidArgument,
       "'{}' has its cache's type built in; that is chosen as a Hugging Face folder or a GGUF file is read",
       source.name);
}

std::shared_ptr<const Model> load_source(const ModelSource& source, const ModelOptions& options,
                                         const std::function<void(const std::string&)>& on_data_file = {}) {
  if (options.log && holds_model_file(source) &&
      reinterpret_cast<uintptr_t>(source.contents.bytes.data()) % kAlignment != 0) {
    options.log(LogLevel::kWarning,
                fmt::format("the model's {} bytes are copied, as they are not aligned to {}",
                            source.contents.bytes.size(), kAlignment));
  }
  const OpenOptions how{.import = {.custom_ops = options.custom_ops,
                                   .on_data_file = on_data_file,
                                   .fed = options.fed,
                                   .cache_type = options.cache_type,
                                   .stores_float16 = options.stores_float16()},
                        .verify = options.verify,
                        .threads = options.threads};
  return make_model(open_model(source, how).file, source.name, options);
}

}  // namespace

OpenedModel open_model(const ModelSource& source, const OpenOptions& options) {
  if (holds_model_file(source)) {
    refuse_cache_type(source, options.import);
    ModelFile file = source.is_file
                         ? read_model_file(source.name, options.verify, options.threads)
                         : read_model_file(source.contents, source.name, options.verify, options.threads);
    check_fed(source, file, options.import.fed);
    return {std::move(file)};
  }
  require_importer(source.name);
  const Importer& importer = importer_for(source);
  if (!importer.is_checkpoint) refuse_cache_type(source, options.import);
  auto [graph, states, metadata, optional] = importer.import(source, options.import);
  std::vector<Tie> ties;
  for (size_t left = states; left > 0; --left)
    ties.push_back({graph.inputs.size() - left, graph.outputs.size() - left});
  try {
    check_ties(graph, ties);
  } catch (const Error& error) {
    fail_to_load(source.name, error);
  }
  if (options.after_import) options.after_import(graph);
  const bool copies = source.is_file && !options.borrows_weights;
  ModelFile file{
      .graph = convert_graph(std::move(graph), options.rewrite, copies ? SharedBytes::maps_file : nullptr),
      .ties = std::move(ties),
      .metadata = std::move(metadata),
      .optional = std::move(optional)};
  check_fed(source, file, options.import.fed);
  return {std::move(file), importer.format};
}

bool holds_model_file(const std::string& path) { return holds_model_file(ModelSource::of_file(path)); }

std::shared_ptr<const Model> make_model(ModelFile file, const std::string& name,
                                        const ModelOptions& options) {
  // Mistakes in the option are the caller's, not the file's.
  if (!options.state.empty())
    refuse_optional_states(file.graph, parse_ties(file.graph, options.state), file.optional.defaults.size());
  try {
    return std::make_shared<const Model>(std::move(file), options);
  } catch (const Error& error) {
    fail_to_load(name, error);
  }
}

std::shared_ptr<const Model> load_model(const std::string& path, const ModelOptions& options,
                                        const std::function<void(const std::string&)>& on_data_file) {
  return load_source(ModelSource::of_file(path), options, on_data_file);
}

std::shared_ptr<const Model> load_model(SharedBytes bytes, const std::string& name,
                                        const ModelOptions& options) {
  return load_source({name, std::move(bytes)}, options);
}

std::shared_ptr<const Model> load_graph(Graph graph, const ModelOptions& options) {
  require_importer("<graph>");
  ThreadPool pool(options.threads);
  const auto has_no_owner = [](const std::shared_ptr<const void>& owner) { return !owner; };
  return std::make_shared<const Model>(
      convert_graph(std::move(graph), /*rewrites=*/true, has_no_owner, &pool), options);
}

void save_model(const std::shared_ptr<const Model>& model, const std::string& path) {
  model->check_file();
  if (!model->unverified_file().bytes.empty()) {
    try {
      read_model_file(model->unverified_file(), "the loaded file", /*verify_weights=*/true);
    } catch (const Error& error) {
      fail(error.code(), "cannot save '{}' with fresh checksums: {}", path, error.what());
    }
  }
  write_model_file(model->source_graph(), path, model->ties(), model->metadata(),
                   model->optional_inputs().defaults);
}

}  // namespace npurt
