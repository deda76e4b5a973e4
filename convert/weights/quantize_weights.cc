#include "convert/weights/quantize_weights.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "backends/cpu/pack_weights.h"
#include "convert/trials/sensitive_layers.h"
#include "convert/weights/activation_statistics.h"
#include "convert/weights/channel_balance.h"
#include "convert/weights/compared_layers.h"
#include "convert/weights/kept_layers.h"
#include "convert/weights/narrow_nodes.h"
#include "convert/weights/outlier_channels.h"
#include "convert/weights/raw_readers.h"
#include "convert/weights/weighted_nodes.h"
#include "formats/offload.h"
#include "formats/quantized/group_sizes.h"
#include "formats/quantized/quantize.h"
#include "graph/compose/kv_cache.h"
#include "graph/op_def.h"
#include "graph/ops/quantized/integer_products.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

constexpr int64_t kDefaultGroupSize = 32;
constexpr int64_t kGroupMultiple = 8;  // What the kernels read at a time.
// The layers that read raw features stay in float, the smallest first, up to this share of the products'
// weights.
constexpr double kSmallShare = 0.125;
// In a shallower product, the channels in float would take much of the time.
constexpr int64_t kLeastDepthToSplit = 8 * kOutlierChannels;
// Below this error, neither a model's products nor a table alone need a remedy.
constexpr double kHarmlessError = 0.015;

bool is_mx(WeightType type) { return type == WeightType::kMxFp8 || type == WeightType::kMxFp4; }
bool is_integer(WeightType type) { return type == WeightType::kInt8 || type == WeightType::kInt4; }

std::string form_text(const Form& form, bool is_table) {
  std::string text(weight_type_name(form.format.type));
  if (!is_integer(form.format.type)) return text;
  text +=
      form.format.group_size == 0 ? " per channel" : fmt::format(" in groups of {}", form.format.group_size);
  if (form.is_rotated) text += ", rotated";
  if (form.splits_outliers) text += fmt::format(", with {} input channels in float", kOutlierChannels);
  return form.rounds_input || is_table ? text : text + ", with float activations";
}

std::span<const float> floats_of(const Tensor& matrix) {
  return std::span(matrix.as<float>(), matrix.count());
}

// And not all zero.
bool are_subnormal_halves(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float w) { return std::abs(w) < 0x1p-14F; }) &&
         std::ranges::any_of(weights, [](float w) { return w != 0; });
}

std::string range_obstacle(const Tensor& matrix, WeightType type) {
  const float limit = type == WeightType::kF16 ? 65504 : 0x1.fep127F;
  const std::span weights = floats_of(matrix);
  if (!std::ranges::all_of(weights, [&](float w) { return std::abs(w) <= limit; }))
    return "its weights are not finite, or too large for the type";
  if (type == WeightType::kF16 && are_subnormal_halves(weights))
    return "its weights are too small for the type";
  return {};
}

bool has_subnormal_row(const Tensor& matrix) {
  for (int64_t k = 0, columns = matrix.shape[1]; k < matrix.shape[0]; ++k) {
    if (are_subnormal_halves(floats_of(matrix).subspan(k * columns, columns))) return true;
  }
  return false;
}

double weight_count(const WeightMatrix& matrix) {
  return static_cast<double>(matrix.depth() * matrix.columns());
}

std::shared_ptr<const StoredTensor> shared(const Tensor& tensor) {
  return tensor.data == nullptr ? nullptr
                                : std::make_shared<const StoredTensor>(offloaded(as_stored(tensor)));
}

// Whether the graph or a subgraph has attention, and a product with that many columns which feeds no other.
// A hidden layer may be as wide as a table is long by chance.
bool ends_in_vocabulary(const Graph& graph, int64_t vocabulary, bool has_attention = false) {
  const Uses uses(graph);
  std::vector<bool> feeds_layer(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    has_attention |= is_attention(graph, uses, *node);
    if (node->op->factors() == 0 && !node->op->reads_whole_weights() &&
        std::ranges::none_of(node->outputs, [&](ValueId out) { return feeds_layer[out]; }))
      continue;
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) feeds_layer[input] = true;
    }
  }
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      if (ends_in_vocabulary(*subgraph, vocabulary, has_attention)) return true;
    }
    const std::optional<WeightedNode> found = weights_of(graph, uses, node);
    return has_attention && found && !found->is_table && found->obstacle.empty() &&
           found->matrix.columns() == vocabulary && !feeds_layer[node.outputs[0]];
  });
}

// Generated inputs give such an integer only the value 1. Tokens, masks and positions have more axes.
bool may_be_flag(const Port& input) {
  return !is_float(input.dtype) && input.dtype != DType::kBool && input.dims && input.dims->size() < 2 &&
         !counts_tokens(input);
}

class WeightNarrower {
 public:
  WeightNarrower(const Graph& graph, const WeightOptions& options, const States& states, SampleInputs samples)
      : options_(options), samples_(samples) {
    survey(graph);
    const auto largest = std::ranges::max_element(tables_, {}, weight_count);
    if (largest != tables_.end() && largest->columns() > largest->depth() &&
        std::ranges::count(products_, largest->columns(), &WeightMatrix::columns) != 0) {
      vocabulary_ = largest->columns();
    }
    const auto holds_floats = [](const Port& input) { return is_float(input.dtype); };
    is_decoder_ = vocabulary_ != 0 && std::ranges::any_of(graph.inputs, holds_floats) &&
                  ends_in_vocabulary(graph, vocabulary_);
    for (const WeightMatrix& table : tables_) gathered_.emplace(table, tied_matrix(table));
    if (is_integer(options.type)) observe_inputs(graph);
    const bool chooses_forms = options.type == WeightType::kInt8 && !options.group_size;
    spare_raw_readers(graph, chooses_forms);
    spare_fed_back_layers(graph, states);
    if (samples.empty() && options.type != WeightType::kF16) spare_compared_layers(graph);
    for (const WeightedNode& kept : kept_) spared_[stored_as(kept)] = kKeptFloat;
    // Any change makes an int8 cache round otherwise, so every layer would seem to be sensitive.
    const auto turns_keys = [](const Value& value) { return value.name == compose::kCacheRotationName; };
    if (chooses_forms && std::ranges::none_of(graph.values, turns_keys)) treat_sensitive_layers(graph);
  }

  // With `only`, it is a trial of those matrices alone, and is not reported. With `within`, it leaves the
  // nodes outside that subgraph.
  void narrow(Graph& graph, std::optional<std::span<const WeightMatrix>> only = {},
              const Graph* within = nullptr) {
    const Uses uses(graph);
    std::vector<Node> nodes;
    for (Node node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) {
        auto copy = std::make_shared<Graph>(*subgraph);
        narrow(*copy, only, subgraph.get() == within ? nullptr : within);
        node.attributes.set(name, std::shared_ptr<const Graph>(std::move(copy)));
      }
      const std::optional<WeightedNode> weighted =
          within == nullptr ? weights_of(graph, uses, node) : std::nullopt;
      const Encoded* encoded = nullptr;
      if (weighted && !only) encoded = encode_and_report(node, *weighted);
      if (weighted && only && weighted->obstacle.empty() &&
          std::ranges::count(*only, stored_as(*weighted)) != 0)
        encoded = &encode(stored_as(*weighted));
      if (encoded == nullptr || !encoded->values) {
        nodes.push_back(std::move(node));
      } else {
        append_narrow(graph, node, *weighted, *encoded, nodes);
      }
    }
    graph.nodes = std::move(nodes);
  }

  std::vector<LayerReport> layers;

 private:
  void survey(const Graph& graph) {
    const Uses uses(graph);
    for (const Node& node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) survey(*subgraph);
      const std::optional<WeightedNode> found = weights_of(graph, uses, node);
      if (!found || !found->obstacle.empty()) continue;
      (found->is_table ? tables_ : products_).push_back(found->matrix);
      if (is_kept(options_.keep_float, layer_name(node, found->weight_name))) kept_.push_back(*found);
    }
  }

  const WeightMatrix& stored_as(const WeightedNode& node) const {
    return node.is_table ? gathered_.at(node.matrix) : node.matrix;
  }

  bool is_gathered(const WeightMatrix& matrix) const {
    return std::ranges::any_of(gathered_, [&](const auto& table) { return table.second == matrix; });
  }

  // The products outside subgraphs that can take narrow weights, each with its left operand.
  static std::vector<std::pair<WeightMatrix, ValueId>> main_products(const Graph& graph) {
    const Uses uses(graph);
    std::vector<std::pair<WeightMatrix, ValueId>> products;
    for (const Node& node : graph.nodes) {
      const std::optional<WeightedNode> found = weights_of(graph, uses, node);
      if (found && !found->is_table && found->obstacle.empty())
        products.emplace_back(found->matrix, node.inputs[0]);
    }
    return products;
  }

  // Only for a matrix that one product of the main graph reads.
  void observe_inputs(const Graph& graph) {
    std::vector<WeightMatrix> matrices;
    std::vector<ValueId> inputs;
    for (const auto& [matrix, input] : main_products(graph)) {
      if (std::ranges::count(products_, matrix) != 1) continue;
      matrices.push_back(matrix);
      inputs.push_back(input);
    }
    if (inputs.empty()) return;
    std::vector<Tokens> short_texts;
    if (options_.type == WeightType::kInt8) short_texts.push_back(Tokens::kAny);
    if (options_.type == WeightType::kInt8 && !is_decoder_) short_texts.push_back(Tokens::kSeparators);
    std::vector<ActivationStatistics> observed = observe_activations(graph, inputs, samples_, short_texts);
    for (size_t i = 0; i < observed.size(); ++i) inputs_.emplace(matrices[i], std::move(observed[i]));
  }

  void spare_raw_readers(const Graph& graph, bool chooses_forms) {
    double allowance = 0;
    for (const WeightMatrix& matrix : products_) allowance += kSmallShare * weight_count(matrix);
    for (const auto& [matrix, has_cancelling_bias] : find_raw_readers(graph)) {
      if (is_gathered(matrix)) continue;
      if (has_cancelling_bias) {
        spared_[matrix] = "it reads the model's inputs, and its large bias shows that they lie far from 0";
      } else if (chooses_forms && raw_readers_.insert(matrix).second &&
                 (allowance -= weight_count(matrix)) >= 0) {
        spared_[matrix] =
            "it reads the model's inputs, whose units are unknown, and is a small part of the model";
      }
    }
  }

  void spare_compared_layers(const Graph& graph) {
    for (const WeightMatrix& matrix : find_compared_layers(graph)) {
      spared_.emplace(
          matrix,
          "it is behind a distance, which may be small on real inputs alone; --calibrate gives those");
    }
  }

  void spare_fed_back_layers(const Graph& graph, const States& states) {
    const auto reasons = find_fed_back_weights(graph, states);
    for (const WeightMatrix& matrix : products_) {
      if (const auto found = reasons.find(matrix.stored); found != reasons.end())
        spared_[matrix] = found->second;
    }
    for (const auto& [table, matrix] : gathered_) {
      if (const auto found = reasons.find(table.stored); found != reasons.end())
        spared_[matrix] = found->second;
    }
  }

  void treat_sensitive_layers(const Graph& graph) {
    std::vector<WeightMatrix> all;
    const auto add = [&](const WeightMatrix& matrix) {
      if (std::ranges::count(all, matrix) == 0) all.push_back(matrix);
    };
    for (const WeightMatrix& matrix : products_) {
      if (!is_gathered(matrix)) add(matrix);
    }
    const size_t product_count = all.size();
    for (const WeightMatrix& table : tables_) add(gathered_.at(table));
    if (all.empty()) return;
    const Baseline baseline(graph, samples_, kTuningSeed);
    if (baseline.cases().empty()) {
      for (const WeightMatrix& matrix : all) set_remedy(matrix, Remedy::kUntried);
      return;
    }
    // A decoder is large, and groups seldom need a remedy, so one trial of the whole may settle it. That
    // would overlook the layers that a flag leaves out.
    if (!is_decoder_ || std::ranges::any_of(graph.inputs, may_be_flag) ||
        worst_error(graph, baseline, all) > kWantedError) {
      treat_products(graph, baseline, std::span(all).first(product_count));
      treat_tables(graph, baseline, std::span(all).subspan(product_count), all);
    }
    distrust_unrun_subgraphs(graph, graph, baseline);
  }

  void treat_products(const Graph& graph, const Baseline& baseline, std::span<const WeightMatrix> matrices) {
    int64_t most_rows = 1;
    for (const auto& [matrix, input] : inputs_) most_rows = std::max(most_rows, input.rows);
    std::vector<TriedLayer> tried_layers;
    for (const WeightMatrix& matrix : matrices) {
      // A layer with few rows counts as much as any of its size, since its weights take as much memory.
      tried_layers.push_back({matrix.stored.get(), weight_count(matrix) * static_cast<double>(most_rows)});
    }
    size_t tried = 0;  // A second trial of a layer does not set the progress back.
    const auto run_trial = [&](size_t first, std::span<const Remedy> remedies) {
      tried = std::max(tried, first);
      if (options_.on_trial) options_.on_trial(tried, matrices.size());
      const std::span chosen = matrices.subspan(first, remedies.size());
      for (size_t i = 0; i < chosen.size(); ++i) set_remedy(chosen[i], remedies[i]);
      return trial_errors(graph, baseline, chosen);
    };
    const std::vector<Remedy> remedies =
        choose_remedies(baseline, tried_layers, run_trial, is_decoder_ ? kWantedError : kHarmlessError);
    for (size_t i = 0; i < matrices.size(); ++i) set_remedy(matrices[i], remedies[i]);
  }

  // Tables, with the products tied to them, are much of a file. They are widened only while the whole model
  // is too far off, the one with the most error first.
  void treat_tables(const Graph& graph, const Baseline& baseline, std::span<const WeightMatrix> tables,
                    std::span<const WeightMatrix> all) {
    const auto is_near = [&] { return worst_error(graph, baseline, all) <= kInt8ErrorBound; };
    if (tables.empty() || is_near()) return;
    std::multimap<double, WeightMatrix, std::greater<>> by_error;
    for (const WeightMatrix& table : tables)
      by_error.emplace(worst_error(graph, baseline, {&table, 1}), table);
    for (const auto& [error, table] : by_error) {
      if (error <= kHarmlessError) return;
      set_remedy(table, Remedy::kFloat16);
      if (worst_error(graph, baseline, {&table, 1}) > kHarmlessError) set_remedy(table, Remedy::kFloat32);
      if (is_near()) return;
    }
  }

  double worst_error(const Graph& graph, const Baseline& baseline, std::span<const WeightMatrix> tried) {
    return std::ranges::max(trial_errors(graph, baseline, tried));
  }

  std::vector<double> trial_errors(Graph model, const Baseline& baseline, std::span<const WeightMatrix> tried,
                                   const Graph* within = nullptr) {
    narrow(model, tried, within);
    pack_weights(model, &pool_);
    WeightSet changed;
    for (const WeightMatrix& matrix : tried) changed.insert(matrix.stored.get());
    for (const auto& [table, matrix] : gathered_) {
      if (std::ranges::count(tried, matrix) != 0) changed.insert(table.stored.get());
    }
    return baseline.case_errors(model, changed, is_decoder_ ? kInt8ErrorBound / kWorryingError : 1);
  }

  // A trial may have shown the same weights, or others of their group, but not these nodes. Where no route
  // could force a subgraph, the inputs may still run it by themselves.
  void distrust_unrun_subgraphs(const Graph& model, const Graph& graph, const Baseline& baseline) {
    for (const Node& node : graph.nodes) {
      for (const auto& [name, subgraph] : subgraphs_of(node)) {
        std::vector<WeightMatrix> matrices;
        for (const auto& [matrix, input] : main_products(*subgraph)) matrices.push_back(matrix);
        if (!matrices.empty() && !baseline.has_forced(*subgraph) &&
            std::ranges::max(trial_errors(model, baseline, matrices, subgraph.get())) == 0) {
          for (const WeightMatrix& matrix : matrices) set_remedy(matrix, Remedy::kUntried);
        }
        distrust_unrun_subgraphs(model, *subgraph, baseline);
      }
    }
  }

  Remedy remedy_of(const WeightMatrix& matrix) const {
    const auto found = remedies_.find(matrix);
    return found == remedies_.end() ? Remedy::kNone : found->second;
  }

  void set_remedy(const WeightMatrix& matrix, Remedy remedy) {
    if (remedy != remedy_of(matrix)) encoded_.erase(matrix);
    remedies_[matrix] = remedy;
  }

  ActivationStatistics input_of(const WeightMatrix& matrix) const {
    const auto found = inputs_.find(matrix);
    return found == inputs_.end() ? ActivationStatistics() : found->second;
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

  bool needs_float_outliers(const WeightMatrix& matrix, const Tensor& elements) const {
    const ActivationStatistics input = input_of(matrix);
    if (options_.group_size || matrix.depth() < kLeastDepthToSplit || input.powers.empty()) return false;
    // A trial's random tokens hold no separator, so it would not show what these channels do to real texts.
    // A decoder's groups confine them.
    return remedy_of(matrix) == Remedy::kFloatOutliers ||
           (input.is_from_tokens && !is_decoder_ && !is_gathered(matrix) &&
            has_massive_channels(elements, input));
  }

  Encoded choose_int8_form(const WeightMatrix& matrix, const Tensor& elements) const {
    const auto grouped = [](int64_t size) { return Form{{WeightType::kInt8, size}, false, true}; };
    if (options_.group_size.value_or(0) != 0) return {grouped(*options_.group_size)};
    if (remedy_of(matrix) == Remedy::kFloat16)
      return {{{WeightType::kF16}}, "the outputs are too sensitive to int8 here"};
    if (remedy_of(matrix) == Remedy::kUntried)
      return {{{WeightType::kF16}},
              "no trial showed its error; --calibrate gives inputs, and --group-size insists"};
    // Where each output depends on a few features, the weights do not show which are in other units.
    if (raw_readers_.contains(matrix) &&
        std::ranges::count(floats_of(elements), 0.0F) * 4 >= elements.count())
      return {{.format = {WeightType::kInt8, kDefaultGroupSize}},
              "it reads the model's inputs through sparse weights"};
    const bool splits = needs_float_outliers(matrix, elements);
    if (!options_.group_size) {
      Form in_groups = grouped(kDefaultGroupSize);
      in_groups.splits_outliers = splits;
      // Groups cost its decoding next to nothing, as that waits for memory.
      if (is_decoder_)
        return {in_groups, "a decoder gains little from one scale for each token; --group-size 0 insists"};
      if (is_gathered(matrix) || matrix.depth() > integer::kMaxSafeDepth) return {in_groups};
    }
    // A table's rows are read as they are stored.
    const bool is_full = options_.full_range || std::ranges::count(products_, matrix) == 0;
    const bool is_rotated = !is_gathered(matrix) && matrix.depth() <= integer::kMaxSafeDepth;
    return {
        {{WeightType::kInt8, 0, is_full ? Int8Range::kFull : Int8Range::kPairs}, is_rotated, true, splits}};
  }

  Encoded choose_form(const WeightMatrix& matrix, const Tensor& elements) const {
    if (options_.type == WeightType::kInt8) return choose_int8_form(matrix, elements);
    Encoded choice{{.format = {options_.type}, .rounds_input = is_integer(options_.type)}};
    WeightFormat& format = choice.form.format;
    if (is_mx(format.type)) format.group_size = kMxGroupSize;
    if (format.type == WeightType::kInt4) format.group_size = options_.group_size.value_or(kDefaultGroupSize);
    const bool has_four_bits = format.type == WeightType::kInt4 || format.type == WeightType::kMxFp4;
    if (has_four_bits && matrix.columns() == vocabulary_) {
      format.type = format.type == WeightType::kInt4 ? WeightType::kInt8 : WeightType::kMxFp8;
      choice.reason = "a language model's vocabulary loses too much in 4 bits";
    }
    return choice;
  }

  BalancedWeights balance(const WeightMatrix& matrix, const Tensor& elements,
                          const ActivationStatistics& input, const Form& form) const {
    if (form.is_rotated) return balance_and_rotate(elements, input.powers);
    // The input of a vocabulary's projection has the strongest outliers, and a factor costs it next to
    // nothing.
    const bool is_needy = form.format.type == WeightType::kInt4 || matrix.columns() == vocabulary_;
    if (is_needy && input.is_from_tokens) return balance_outlying_rows(elements, input.powers);
    // A 16-bit float has an exponent of its own, so only a row that float16 would flush needs a factor.
    if (form.format.type == WeightType::kBF16 ||
        (form.format.type == WeightType::kF16 && !has_subnormal_row(elements)))
      return {elements};
    return balance_outlying_rows(elements, {});
  }

  const Encoded& encode(const WeightMatrix& matrix) {
    const auto [place, is_new] = encoded_.try_emplace(matrix);
    Encoded& encoded = place->second;
    if (!is_new) return encoded;
    const auto stay = [&](std::string reason) -> const Encoded& {
      return encoded = {.reason = std::move(reason)};
    };
    if (const auto spared = spared_.find(matrix); spared != spared_.end()) return stay(spared->second);
    if (remedy_of(matrix) == Remedy::kFloat32)
      return stay("the outputs are too sensitive even to float16 here");
    Tensor elements = matrix.elements();
    encoded = choose_form(matrix, elements);
    const WeightFormat format = encoded.form.format;
    if (std::string obstacle = range_obstacle(elements, format.type); !obstacle.empty())
      return stay(obstacle);
    ActivationStatistics input = input_of(matrix);
    if (encoded.form.splits_outliers) {
      OutlierSplit split = split_outliers(elements, input.powers);
      encoded.outlier_channels = shared(split.channels);
      encoded.outlier_rows = shared(split.rows);
      elements = split.rest;
      input.powers = std::move(split.powers);
    }
    const BalancedWeights balanced = balance(matrix, elements, input, encoded.form);
    if (balanced.factors.data != nullptr) {
      if (std::string obstacle = range_obstacle(balanced.matrix, format.type); !obstacle.empty())
        return stay(obstacle);
    }
    const WeightCodes codes = encode_weights(balanced.matrix, format, pool_, balanced.importance);
    encoded.values = shared(codes.values);
    encoded.scales = shared(codes.scales);
    encoded.input_factors = shared(balanced.factors);
    return encoded;
  }

  // Null where the weights stay.
  const Encoded* encode_and_report(const Node& node, const WeightedNode& weighted) {
    LayerReport& report = layers.emplace_back(LayerReport{layer_name(node, weighted.weight_name),
                                                          std::string(node.op->name), "", weighted.obstacle});
    if (!weighted.obstacle.empty()) return nullptr;
    if (options_.on_progress) options_.on_progress(layers_done_++, tables_.size() + products_.size());
    const Encoded& encoded = encode(stored_as(weighted));
    report.reason = encoded.reason;
    if (!encoded.values) return nullptr;
    report.stored = form_text(encoded.form, weighted.is_table);
    return &encoded;
  }

  WeightOptions options_;
  SampleInputs samples_;
  ThreadPool pool_{0};
  std::vector<WeightMatrix> tables_;
  std::vector<WeightMatrix> products_;
  size_t layers_done_ = 0;  // Of the two lists above.
  std::vector<WeightedNode> kept_;
  // In a language model, some product has a column for each row of the largest table. Otherwise 0.
  int64_t vocabulary_ = 0;
  // A language model with attention that also takes floats: a cache, or an encoder's output.
  bool is_decoder_ = false;
  std::map<WeightMatrix, WeightMatrix> gathered_;  // Each table, and the matrix that it is stored as.
  std::map<WeightMatrix, ActivationStatistics> inputs_;
  std::set<WeightMatrix> raw_readers_;
  std::map<WeightMatrix, std::string> spared_;  // The products that stay in float, and why.
  std::map<WeightMatrix, Remedy> remedies_;
  std::map<WeightMatrix, Encoded> encoded_;
};

}  // namespace

void check_weight_options(const WeightOptions& options) {
  constexpr auto kInvalid = ErrorCode::kInvalidArgument;
  const std::string_view name = weight_type_name(options.type);
  if (options.full_range && options.type != WeightType::kInt8)
    fail(kInvalid, "--full-range is for int8 weights, not {}", name);
  if (!options.keep_float.empty() && options.type == WeightType::kF32)
    fail(kInvalid, "--keep-float needs --weights, without which all layers stay as they are");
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

std::vector<LayerReport> quantize_weights(Graph& graph, const WeightOptions& options, const States& states,
                                          SampleInputs samples) {
  check_weight_options(options);
  if (options.type == WeightType::kF32) return {};
  std::vector<LayerReport> layers = [&] {
    WeightNarrower narrower(graph, options, states, samples);
    narrower.narrow(graph);
    return std::move(narrower.layers);
  }();
  pack_weights(graph);
  return layers;
}

}  // namespace npurt
