// The formats that a model can be imported from. Each is a row of one table, chosen by a file's contents.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "base/shared_bytes.h"
#include "graph/custom_op.h"
#include "graph/graph.h"
#include "importers/metadata.h"

namespace npurt {

// A model of any format, in a file or in memory.
struct ModelSource {
  static ModelSource of_file(const std::string& path);

  std::string name;  // For messages.
  SharedBytes contents;
  bool is_file = false;    // The name is then its path, beside which there may be further data.
  bool is_folder = false;  // It is a Hugging Face model's, and counts as a file without contents.
};

struct ImportOptions {
  // By input name. They replace open sizes, and must agree with the fixed ones.
  std::map<std::string, Shape> input_shapes;
  // Of a TFLite file: the entry point, whose names the ports then take. Empty for its first subgraph.
  std::string signature;
  // Nodes of these ops are kept as they are, even where npurt or the model defines the op.
  std::vector<CustomOp> custom_ops;
  // Tensors of the main graph that stay among the values even if no output needs them. Other names are
  // ignored.
  std::vector<std::string> kept;
  // If not empty, it is given the path of each file of external data that was read.
  std::function<void(const std::string&)> on_data_file;
  // Inputs with default values that stay inputs, though the importer would take them for weights. Other names
  // are ignored.
  std::vector<std::string> fed;

  // The rest is for Hugging Face folders and GGUF files. A decoder's cache is "f32", "f16" or "int8". By
  // default it is f16 where the weights are quantized or will be, or with `stores_float16`, and else f32.
  std::string cache_type;
  bool will_be_quantized = false;
  // A device will keep the tensors inside the model in float16, and so may its caches.
  bool stores_float16 = false;
  bool widens_weights = false;  // To float32. Otherwise they keep their type.
  // If not empty, it is told how many of the tensors' bytes have been taken, before each further matrix.
  std::function<void(int64_t done, int64_t all)> on_progress;
};

// The inputs that have default values.
struct OptionalInputs {
  std::vector<Tensor> defaults;  // For so many of the graph's last inputs.
  std::vector<Port> folded;      // Those that the graph has as constants instead. They are never saved.
};

struct ImportedModel {
  Graph graph;
  size_t states = 0;  // So many of the last outputs are the next run's last inputs.
  Metadata metadata;
  OptionalInputs optional;  // Empty where there are states.
};

struct Importer {
  std::string_view format;  // As people write it.
  bool (*has_signature)(std::span<const std::byte> contents);
  // Gives core ops, whose weights may borrow from the source and its further files, and keep them alive. One
  // Error lists everything that blocks the import.
  ImportedModel (*import)(const ModelSource&, const ImportOptions&);
  bool is_checkpoint = false;  // Its files hold weights and settings, and npurt builds the graph.
};

// The first whose signature the source has.
const Importer& importer_for(const ModelSource& source);

}  // namespace npurt
