#include "convert/quantize_weights.h"

#include <algorithm>
#include <cmath>

#include "convert/input_powers.h"
#include "convert/weighted_nodes.h"
#include "formats/group_sizes.h"
#include "formats/quantize.h"
#include "fusion/weight_layouts.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

constexpr int64_t kDefaultGroupSize = 32;
constexpr int64_t kGroupMultiple = 8;  // What the kernels read at a time.

bool is_mx(WeightType type) { return type == WeightType::kMxFp8 || type == WeightType::kMxFp4; }
bool is_integer(WeightType type) { return type == WeightType::kInt8 || type == WeightType::kInt4; }

std::string format_text(const WeightFormat& format) {
  std::string name(weight_type_name(format.type));
  if (!is_integer(format.type)) return name;
  if (format.group_size != 0) return fmt::format("{} in groups of {}", name, format.group_size);
  return name +
         (format.type == WeightType::kInt8 && !format.full_range ? " per channel, 7 bits" : " per channel");
}

std::string range_obstacle(const Tensor& matrix, WeightType type) {
  const float limit = type == WeightType::kF16 ? 65504 : 0x1.fep127F;
  const std::span weights(matrix.as<float>(), matrix.count());
  if (!std::ranges::all_of(weights, [&](float w) { return std::abs(w) <= limit; }))
    return "its weights are not finite, or too large for the type";
  const auto is_subnormal_half = [](float w) { return std::abs(w) < 0x1p-14F; };
  if (type == WeightType::kF16 && std::ranges::all_of(weights, is_subnormal_half) &&
      std::ranges::any_of(weights, [](float w) { return w != 0; }))
    return "its weights are too small for the type";
  return {};
}

ValueId add_value(Graph& graph, Value value) {
  graph.values.push_back(std::move(value));
  return static_cast<ValueId>(graph.values.size()) - 1;
}

// Weights that meet strong inputs are enlarged, and the inputs reduced to match, so that they get more of
// their group's few levels. Enlarging more would coarsen the rest of the group.
struct Balanced {
  Balanced(const Tensor& weights, const std::vector<float>& powers)
      : matrix(Tensor::allocate(DType::kF32, weights.shape)),
        input_factors(Tensor::allocate(DType::kF32, {weights.shape[0]})) {
    const int64_t columns = weights.shape[1];
    for (int64_t k = 0; k < weights.shape[0]; ++k) {
      const float factor = std::pow(powers[k], -0.125F);
      input_factors.as<float>()[k] = factor;
      importance.push_back(powers[k] * factor * factor);
      for (int64_t i = k * columns; i < (k + 1) * columns; ++i)
        matrix.as<float>()[i] = weights.as<float>()[i] / factor;
    }
  }

  Tensor matrix;
  Tensor input_factors;
  std::vector<float> importance;
};

std::shared_ptr<const StoredTensor> shared(const Tensor& tensor) {
  return tensor.data == nullptr ? nullptr : std::make_shared<const StoredTensor>(as_stored(tensor));
}

class WeightNarrower {
 public:
  WeightNarrower(const Graph& graph, const WeightOptions& options) : options_(options) {
    survey(graph);
    const auto count = [](const WeightMatrix& table) { return table.depth() * table.columns(); };
    const auto largest = std::ranges::max_element(tables_, {}, count);
    if (largest != tables_.end() && largest->columns() > largest->depth() &&
        std::ranges::count(products_, largest->columns(), &WeightMatrix::columns) != 0) {
      vocabulary_ = largest->columns();
    }
    if (options.type == WeightType::kInt4) observe_inputs(graph);
  }

  void narrow(Graph& graph) {
    const Uses uses(graph);
    std::vector<Node> nodes;
    for (Node node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) {
        auto copy = std::make_shared<Graph>(*subgraph);
        narrow(*copy);
        node.attributes.set(name, std::shared_ptr<const Graph>(std::move(copy)));
      }
      const std::optional<WeightedNode> weighted = weights_of(graph, uses, node);
      const Encoded* encoded = weighted ? encode_and_report(node, *weighted) : nullptr;
      if (encoded == nullptr) {
        nodes.push_back(std::move(node));
      } else {
        append_narrow(graph, node, *weighted, *encoded, nodes);
      }
    }
    graph.nodes = std::move(nodes);
  }

  std::vector<LayerReport> layers;

 private:
  struct Encoded {
    WeightMatrix source;
    WeightFormat format;
    std::string reason;
    std::shared_ptr<const StoredTensor> values;  // Null where the weights stay.
    std::shared_ptr<const StoredTensor> scales;
    std::shared_ptr<const StoredTensor> input_factors;
  };

  void survey(const Graph& graph) {
    const Uses uses(graph);
    for (const Node& node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) survey(*subgraph);
      const std::optional<WeightedNode> found = weights_of(graph, uses, node);
      if (found && found->obstacle.empty()) (found->is_table ? tables_ : products_).push_back(found->matrix);
    }
  }

  // Only for a matrix that one product of the main graph reads, and no Gather.
  void observe_inputs(const Graph& graph) {
    const Uses uses(graph);
    std::vector<WeightMatrix> gathered;
    for (const WeightMatrix& table : tables_) gathered.push_back(tied_matrix(table));
    std::vector<WeightMatrix> matrices;
    std::vector<ValueId> inputs;
    for (const Node& node : graph.nodes) {
      const std::optional<WeightedNode> found = weights_of(graph, uses, node);
      if (!found || found->is_table || !found->obstacle.empty() ||
          std::ranges::count(products_, found->matrix) != 1 ||
          std::ranges::count(gathered, found->matrix) != 0)
        continue;
      matrices.push_back(found->matrix);
      inputs.push_back(node.inputs[0]);
    }
    if (inputs.empty()) return;
    const std::map<ValueId, std::vector<float>> powers = observe_input_powers(graph, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (powers.contains(inputs[i])) powers_.emplace(matrices[i], powers.at(inputs[i]));
    }
  }

  // The product's matrix where a table is tied to one. Exporters write the two as separate tensors.
  WeightMatrix tied_matrix(const WeightMatrix& table) const {
    for (const WeightMatrix& product : products_) {
      if (product.depth() != table.depth() || product.columns() != table.columns()) continue;
      if (product == table || std::ranges::equal(product.elements().bytes(), table.elements().bytes()))
        return product;
    }
    return table;
  }

  // A language model has a few activations thousands of times the rest, which take a whole token's precision
  // when it has one scale. Groups cost its decoding next to nothing, as that waits for memory.
  Encoded choose_format(const WeightMatrix& matrix) const {
    Encoded choice{matrix, {options_.type, options_.group_size.value_or(0), options_.full_range}};
    WeightFormat& format = choice.format;
    if (is_mx(format.type)) format.group_size = kMxGroupSize;
    if (format.type == WeightType::kInt4 && !options_.group_size) format.group_size = kDefaultGroupSize;
    if (format.type == WeightType::kInt8 && !options_.group_size && vocabulary_ != 0) {
      format.group_size = kDefaultGroupSize;
      choice.reason = "a language model loses too much with one scale for each token; --group-size 0 insists";
    }
    const bool has_four_bits = format.type == WeightType::kInt4 || format.type == WeightType::kMxFp4;
    if (has_four_bits && matrix.columns() == vocabulary_) {
      format.type = format.type == WeightType::kInt4 ? WeightType::kInt8 : WeightType::kMxFp8;
      choice.reason = "a language model's vocabulary loses too much in 4 bits";
    }
    // Only the product without groups is quicker on 7 bits.
    format.full_range |= format.group_size != 0;
    return choice;
  }

  const Encoded& encode(const WeightMatrix& matrix) {
    const auto known = std::ranges::find(encoded_, matrix, &Encoded::source);
    if (known != encoded_.end()) return *known;
    Encoded& encoded = encoded_.emplace_back(choose_format(matrix));
    Tensor elements = matrix.elements();
    std::vector<float> importance;
    if (const auto powers = powers_.find(matrix);
        powers != powers_.end() && encoded.format.type == WeightType::kInt4) {
      Balanced balanced(elements, powers->second);
      elements = balanced.matrix;
      importance = std::move(balanced.importance);
      encoded.input_factors = shared(balanced.input_factors);
    }
    if (std::string obstacle = range_obstacle(elements, encoded.format.type); !obstacle.empty()) {
      encoded.reason = std::move(obstacle);
      return encoded;
    }
    const WeightCodes codes = encode_weights(elements, encoded.format, pool_, importance);
    encoded.values = shared(codes.values);
    encoded.scales = shared(codes.scales);
    return encoded;
  }

  // Null where the weights stay. The result lasts until the next call.
  const Encoded* encode_and_report(const Node& node, const WeightedNode& weighted) {
    LayerReport& report =
        layers.emplace_back(LayerReport{node.name.empty() ? weighted.weight_name : node.name,
                                        std::string(node.op->name), "", weighted.obstacle});
    if (!weighted.obstacle.empty()) return nullptr;
    if (options_.on_progress) options_.on_progress(layers_done_++, tables_.size() + products_.size());
    const Encoded& encoded = encode(weighted.is_table ? tied_matrix(weighted.matrix) : weighted.matrix);
    report.reason = encoded.reason;
    if (!encoded.values) return nullptr;
    report.stored = format_text(encoded.format);
    return &encoded;
  }

  // The ops compute in float32, so a model in a half type gets casts around them.
  static void append_narrow(Graph& graph, const Node& node, const WeightedNode& weighted,
                            const Encoded& encoded, std::vector<Node>& nodes) {
    const auto append = [&](std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                            bool is_last) {
      const ValueId output = is_last ? node.outputs[0] : add_value(graph, {});
      complete_node(nodes.emplace_back(
          Node{find_op(op), node.name, std::move(inputs), std::vector{output}, std::move(attributes)}));
      return output;
    };
    const auto cast = [&](ValueId value, DType to, bool is_last) {
      return append("Cast", {value}, nominal_cast(to), is_last);
    };
    const DType dtype = weighted.matrix.stored->desc.dtype;
    std::vector<ValueId> inputs{node.inputs[weighted.is_table ? 1 : 0],
                                add_value(graph, {weighted.weight_name, encoded.values})};
    if (encoded.scales) inputs.push_back(add_value(graph, {weighted.weight_name + ".scale", encoded.scales}));
    if (dtype != DType::kF32 && !weighted.is_table) inputs[0] = cast(inputs[0], DType::kF32, false);
    if (encoded.input_factors) {
      inputs[0] = append(
          "Mul",
          {inputs[0], add_value(graph, {weighted.weight_name + ".input_scale", encoded.input_factors})}, {},
          false);
    }

    const int64_t group = encoded.format.group_size;
    Attributes attributes{{"group_sizes", pack_group_sizes({1, 1, group})}};
    if (is_integer(encoded.format.type) && !weighted.is_table) {
      attributes.set("activations",
                     std::string(quant_mode_name(group == 0 ? QuantMode::kPerToken : QuantMode::kPerGroup)));
      attributes.set("activation_group", group);
    }
    const ValueId result =
        append(weighted.is_table ? "QuantGather" : "QuantMatMul", inputs, attributes, dtype == DType::kF32);
    if (dtype != DType::kF32) cast(result, dtype, true);
  }

  WeightOptions options_;
  ThreadPool pool_{0};
  std::vector<WeightMatrix> tables_;
  std::vector<WeightMatrix> products_;
  size_t layers_done_ = 0;  // Of the two lists above.
  // In a language model, some product has a column for each row of the largest table. Otherwise 0.
  int64_t vocabulary_ = 0;
  std::map<WeightMatrix, std::vector<float>> powers_;
  std::vector<Encoded> encoded_;
};

}  // namespace

void check_weight_options(const WeightOptions& options) {
  constexpr auto kInvalid = ErrorCode::kInvalidArgument;
  const std::string_view name = weight_type_name(options.type);
  if (options.full_range && options.type != WeightType::kInt8)
    fail(kInvalid, "--full-range is for int8 weights, not {}", name);
  if (!options.group_size) return;
  const int64_t size = *options.group_size;
  check_group_size(size);
  if (is_mx(options.type) && size != kMxGroupSize)
    fail(kInvalid, "{} has the group size {}, not {}", name, kMxGroupSize, size);
  if (!is_mx(options.type) && !is_integer(options.type))
    fail(kInvalid, "{} weights have no group size; leave --group-size out", name);
  if (size % kGroupMultiple != 0)
    fail(kInvalid, "the group size {} is not a multiple of {}", size, kGroupMultiple);
}

std::vector<LayerReport> quantize_weights(Graph& graph, const WeightOptions& options) {
  check_weight_options(options);
  if (options.type == WeightType::kF32) return {};
  std::vector<LayerReport> layers = [&] {
    WeightNarrower narrower(graph, options);
    narrower.narrow(graph);
    return std::move(narrower.layers);
  }();
  pack_weights(graph);
  return layers;
}

}  // namespace npurt
