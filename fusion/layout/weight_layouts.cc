#include "fusion/layout/weight_layouts.h"

#include <map>

#include "base/thread_pool.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/quantized.h"

namespace npurt {
namespace {

constexpr std::string_view kFractalNZ = "FRACTAL_NZ";

void append_axes(Layout& layout, int first, int end) {
  for (int axis = first; axis < end; ++axis) layout.push_back({axis});
}

std::optional<WeightLayout> quantized_layout(size_t input, DType dtype, int rank) {
  if (input < quantized::kB || input > quantized::kBZeroPoint || rank == 0 || rank > 2) return std::nullopt;
  if (rank == 1) return WeightLayout{{{0}, {0, kBlock}}, "N1N0"};
  const int bits = dtype_bits(dtype);
  if (input != quantized::kB || bits > 8 || (bits == 8 && is_float(dtype)))
    return WeightLayout{{{1}, {0}, {1, kBlock}}, "N1KN0"};
  return WeightLayout{{{1}, {0}, {1, kBlock}, {0, 32 / bits}}, "N1K1N0K0"};
}

// As an int8 matrix's: a step is four depths of 16 columns. A convolution's steps run over taps within fours
// of channels.
WeightLayout integer_layout(bool is_conv, int rank) {
  Layout layout;
  append_axes(layout, 0, rank);
  const int columns = is_conv ? 0 : rank - 1;
  const int depth = is_conv ? 1 : rank - 2;
  if (!is_conv) std::swap(layout[columns], layout[depth]);
  layout.insert(layout.end(), {{columns, kBlock}, {depth, 4}});
  return {layout, is_conv ? "O1I1HWO0I0" : "N1K1N0K0"};
}

class WeightPacker {
 public:
  // Gives the graph constants that have no elements until fill() has run.
  void pack(Graph& graph) {
    for (Node& node : graph.nodes) {
      for (size_t input = 0; input < node.inputs.size(); ++input) pack_input(graph, node, input);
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
    pool.run(std::ssize(moves_), [&](int64_t index, int /*worker*/) {
      // Letting go at once keeps a large model from being held twice.
      const Move move = std::move(moves_[index]);
      *move.to = store_as(*move.from, move.to->desc);
    });
  }

 private:
  struct Move {
    std::shared_ptr<const StoredTensor> from;
    std::shared_ptr<StoredTensor> to;
  };

  // A constant may have other consumers, so the packed one is a value of its own.
  void pack_input(Graph& graph, Node& node, size_t input) {
    if (node.inputs[input] == kNoValue) return;
    Value value = graph.values[node.inputs[input]];
    if (!value.constant) return;
    const DType dtype = value.constant->desc.dtype;
    if (dtype != DType::kF32 && !node.op->name.starts_with("Quant") && !node.op->name.starts_with("Integer"))
      return;
    const Shape& sizes = value.constant->desc.base_sizes;
    const std::optional<WeightLayout> wanted =
        weight_layout(node, input, dtype, static_cast<int>(sizes.size()));
    if (!wanted || element_count(sizes) == 0 || value.constant->desc.layout == wanted->layout) return;

    value.constant = in_layout(value.constant, wanted->name == kFractalNZ
                                                   ? describe(dtype, sizes, Format::kFractalNZ, kBlock)
                                                   : describe(dtype, sizes, wanted->layout));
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

std::optional<WeightLayout> weight_layout(const Node& node, size_t input, DType dtype, int rank) {
  const std::string_view op = node.op->name;
  if (op == "QuantMatMul" || op == "QuantGather") return quantized_layout(input, dtype, rank);
  if (op.starts_with("Integer") && input == 1 && rank >= 2) return integer_layout(op == "IntegerConv", rank);
  Layout layout;
  if ((op == "MatMul" || op == "GroupedMatMul") && input == 1 && rank >= 2) {
    append_axes(layout, 0, rank - 2);
    layout.insert(layout.end(), {{rank - 1}, {rank - 2}, {rank - 2, kBlock}, {rank - 1, kBlock}});
    return WeightLayout{layout, kFractalNZ};
  }
  if ((op == "Rnn" || op == "Gru" || op == "Lstm") && input == 1 && rank == 2)
    return WeightLayout{{{0}, {1}, {0, kBlock}}, "O1IO0"};
  if (op != "Conv" && op != "ConvTranspose") return std::nullopt;
  if (input == 2 && rank == 1) return WeightLayout{{{0}, {0, kBlock}}, "O1O0"};
  if (input != 1 || rank < 3) return std::nullopt;
  // A depthwise ConvTranspose has the weights of a depthwise Conv.
  if (op == "Conv" || (op == "ConvTranspose" && node.attributes.integer("group") != 1)) {
    append_axes(layout, 0, rank);
    layout.push_back({0, kBlock});
    return WeightLayout{layout, "O1IHWO0"};
  }

  append_axes(layout, 2, rank);
  layout.insert(layout.end(), {{1}, {0}, {1, kBlock}});
  return WeightLayout{layout, "HWO1IO0"};
}

void pack_weights(Graph& graph, ThreadPool* pool) {
  WeightPacker packer;
  packer.pack(graph);
  ThreadPool serial(1);
  packer.fill(pool != nullptr ? *pool : serial);
}

}  // namespace npurt
