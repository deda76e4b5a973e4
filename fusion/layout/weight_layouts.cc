#include "fusion/layout/weight_layouts.h"

#include <map>

#include "base/thread_pool.h"
#include "formats/offload.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

class WeightPacker {
 public:
  explicit WeightPacker(const Target& target) : target_(target) {}

  // Gives the graph constants that have no elements until fill() has run.
  void pack(Graph& graph) {
    for (Node& node : graph.nodes) {
      if (const WeightLayoutRule rule = target_.weight_layout_for(*node.op)) {
        for (size_t input = 0; input < node.inputs.size(); ++input) pack_input(graph, node, input, rule);
      }
      for (const auto& [name, attribute] : std::vector(node.attributes.entries())) {
        const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
        if (subgraph == nullptr || !*subgraph) continue;
        auto packed = std::make_shared<Graph>(**subgraph);
        pack(*packed);
        node.attributes.set(name, std::shared_ptr<const Graph>(std::move(packed)));
      }
    }
    remove_dead_code(graph);
    for (Value& value : graph.values) {
      if (!value.constant || !is_column_major(value.constant->desc)) continue;
      const StorageDesc& desc = value.constant->desc;
      value.constant = in_layout(value.constant, describe(desc.dtype, desc.base_sizes));
    }
  }

  // A weight is one task, so that each thread faults in pages of its own.
  void fill(ThreadPool& pool) {
    const Offload* offload = Current<const Offload>::get();
    pool.run(std::ssize(moves_), [&](int64_t index, int /*worker*/) {
      // Letting go at once keeps a large model from being held twice.
      const Move move = std::move(moves_[index]);
      *move.to = offloaded(store_as(*move.from, move.to->desc), offload);
    });
  }

 private:
  struct Move {
    std::shared_ptr<const StoredTensor> from;
    std::shared_ptr<StoredTensor> to;
  };

  // A constant may have other consumers, so the packed one is a value of its own.
  void pack_input(Graph& graph, Node& node, size_t input, WeightLayoutRule rule) {
    if (node.inputs[input] == kNoValue) return;
    Value value = graph.values[node.inputs[input]];
    if (!value.constant) return;
    const DType dtype = value.constant->desc.dtype;
    const Shape& sizes = value.constant->desc.base_sizes;
    const std::optional<WeightLayout> wanted = rule(node, input, dtype, static_cast<int>(sizes.size()));
    if (!wanted || element_count(sizes) == 0 || value.constant->desc.layout == wanted->layout) return;

    value.constant =
        in_layout(value.constant, wanted->format == Format::kCustom
                                      ? describe(dtype, sizes, wanted->layout)
                                      : describe(dtype, sizes, wanted->format, wanted->layout.back().block));
    node.inputs[input] = static_cast<ValueId>(graph.values.size());
    graph.values.push_back(std::move(value));
  }

  // Each subgraph has its own view of a transposed weight, so weights are told apart by their elements.
  std::shared_ptr<const StoredTensor> in_layout(const std::shared_ptr<const StoredTensor>& weight,
                                                const StorageDesc& desc) {
    std::vector<size_t>& known = moves_from_[weight->data];
    for (const size_t index : known) {
      const Move& move = moves_[index];
      if (move.from->desc == weight->desc && move.to->desc == desc) return move.to;
    }
    known.push_back(moves_.size());
    moves_.push_back({weight, std::make_shared<StoredTensor>(StoredTensor{desc})});
    return moves_.back().to;
  }

  const Target& target_;
  std::vector<Move> moves_;
  std::map<const std::byte*, std::vector<size_t>> moves_from_;
};

}  // namespace

bool has_narrow_groups(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group");
  const Dims& weights = graph.dims(node.inputs[1]);
  const int64_t depth = weights[0].constant() / groups;
  // A kernel for each of very many groups costs more.
  return depth * weights[1].constant() <= (groups > 32 ? 256 : 64);
}

Layout axes_then(int first, int end, const Layout& inner) {
  Layout layout;
  for (int axis = first; axis < end; ++axis) layout.push_back({axis});
  layout.insert(layout.end(), inner.begin(), inner.end());
  return layout;
}

std::optional<WeightLayout> matrices_in_fractal_nz(const Node& /*node*/, size_t input, DType dtype,
                                                   int rank) {
  if (input != 1 || dtype != DType::kF32 || rank < 2) return std::nullopt;
  return WeightLayout{
      axes_then(0, rank - 2, {{rank - 1}, {rank - 2}, {rank - 2, kBlock}, {rank - 1, kBlock}}), "FRACTAL_NZ",
      Format::kFractalNZ};
}

void pack_weights_for(const Target& target, Graph& graph, ThreadPool* pool) {
  WeightPacker packer(target);
  packer.pack(graph);
  ThreadPool serial(1);
  packer.fill(pool != nullptr ? *pool : serial);
}

}  // namespace npurt
