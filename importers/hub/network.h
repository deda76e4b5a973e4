// What an architecture is written with: a Composer whose layers take their weights from a checkpoint.
// Activations are float32, and matrices keep the type that they are stored in.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/compose/composer.h"
#include "importers/draft.h"
#include "importers/hub/checkpoint.h"
#include "importers/hub/config.h"
#include "importers/importers.h"

namespace npurt::hub {

// One model's import. The architecture adds ports and nodes to `draft`.
struct Import {
  // An input of the main graph, with any shape that the user has fixed. Those of states come last.
  ValueId input(std::string name, DType dtype, std::vector<DeclaredDim> dims);
  void output(std::string name, ValueId value) { draft.builder().output(std::move(name), value); }

  // A JSON file of the model's folder; empty where there is none.
  std::optional<Json> read_json(const std::string& path) const;
  // Copies a file into the metadata as npurt.files.PATH, if there is one. keep_task_files() is done for any
  // model.
  void keep_file(const std::string& path);

  Checkpoint checkpoint;
  Config config;  // Afterwards, whatever has not been read is refused.
  const ImportOptions& options;
  Draft draft = Draft();
  size_t states = 0;  // As in ImportedModel.
  Metadata metadata;
};

// A linear layer: the tensors NAME.weight [outputs, inputs], and NAME.bias.
struct Linear {
  std::string name;
  int64_t outputs;
  bool has_bias = false;
};

// Nodes are named after the last layer that was added.
class Network : public compose::Composer {
 public:
  // `draft` is the import's own, or that of a subgraph.
  Network(Import& import, Draft& draft) : Network(import.checkpoint, import.options, draft) {}
  Network(Checkpoint& checkpoint, const ImportOptions& options, Draft& draft)
      : Composer(draft.builder()), checkpoint_(checkpoint), options_(options) {}

  // Any tensor, by its whole name, as float32.
  Tensor floats(const std::string& name, const Shape& shape);
  ValueId parameter(const std::string& name, const Shape& shape);

  // The last axis of x has a fixed size.
  ValueId linear(ValueId x, const Linear& layer) { return joined_linears(x, {layer}); }
  // A result for each layer. Neighbours whose weights have one type are one product.
  std::vector<ValueId> linears(ValueId x, const std::vector<Linear>& layers);
  // The same results side by side, along the last axis.
  ValueId joined_linears(ValueId x, const std::vector<Linear>& layers);
  // Rows of NAME.weight [rows, width]; an index outside it is an error. A table that `is_tied` is also read
  // by a linear layer of that name, and is stored once.
  ValueId embedding(ValueId indices, const std::string& name, int64_t rows, int64_t width,
                    bool is_tied = false);

  // Over the last axis, with NAME.weight and NAME.bias, or NAME.gamma and NAME.beta.
  ValueId layer_norm(ValueId x, const std::string& name, double epsilon);
  // Its scale is NAME.weight + `offset`.
  ValueId rms_norm(ValueId x, const std::string& name, double epsilon, float offset = 0);
  // The function that the setting names, as transformers does: silu, gelu, gelu_new, relu and so on.
  ValueId activate(ValueId x, const Config& config, std::string_view key, std::string_view fallback);

 private:
  const Weight& weight_of(const Linear& layer, int64_t inputs);
  // The neighbours that are one product.
  std::vector<std::span<const Linear>> runs_of(const std::vector<Linear>& layers, int64_t inputs);
  const compose::StoredWeight& matrix(std::span<const Linear> layers, int64_t inputs);
  ValueId product(ValueId x, std::span<const Linear> layers);

  Checkpoint& checkpoint_;
  const ImportOptions& options_;
  std::map<std::string, compose::StoredWeight> matrices_;  // By their layers' names.
};

}  // namespace npurt::hub
