#include "convert/trials/probe_inputs.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <set>

#include "base/current.h"
#include "formats/copy/transposed.h"
#include "formats/element.h"
#include "graph/built_ops.h"
#include "graph/op_def.h"
#include "graph/subgraphs.h"

namespace npurt {
namespace {

// The open sizes of every axis but an input's first, which is taken for a batch.
struct OpenSizes {
  int64_t of_integers;
  int64_t of_floats;
  int64_t of_signals;                // Of a float input of rank 2 or less.
  bool empties_only_caches = false;  // Where `of_floats` is 0, other floats are as long as the integers.
};

// Tokens with an empty cache, many and few; tokens with features; images and sound. The rest are for models
// that limit their sizes.
constexpr OpenSizes kGuesses[] = {{128, 0, 128}, {32, 0, 32},  {32, 32, 32},    {32, 224, 16000},
                                  {256, 0, 256}, {64, 64, 64}, {128, 128, 128}, {8, 0, 8},
                                  {8, 8, 8},     {1, 1, 1}};
constexpr int64_t kBatches[] = {1, 8};
constexpr OpenSizes kShortText{4, 0, 4};
constexpr int64_t kShortTexts = 32;
constexpr int64_t kSeparatorCount = 16;
// One row of a table gives too few results to tell an error by, so small inputs come in a batch.
constexpr int64_t kFewElements = 1024;
constexpr int64_t kManyRows = 256;

// Bytes with their channels last are pixels, and neither tokens nor a mask. A size may be open.
bool are_frames(DType dtype, const Shape& sizes) {
  return dtype == DType::kU8 && sizes.size() == 4 && sizes[1] != 1 &&
         (sizes[3] == 1 || sizes[3] == 3 || sizes[3] == 4);
}

bool takes_frames(const Port& port) {
  Shape sizes;
  for (const DeclaredDim& dim : port.dims.value_or(std::vector<DeclaredDim>())) sizes.push_back(dim.size);
  return are_frames(port.dtype, sizes);
}

// A constant whose rows an input chooses among. QuantGather's holds them as its columns.
struct IndexedTable {
  const StoredTensor* stored;
  bool is_transposed;
  int64_t rows;

  bool has_blocks() const { return is_transposed && stored->desc.base_sizes.size() != 2; }
};

// The one with the fewest rows that the value indexes.
std::optional<IndexedTable> indexed_table(const Graph& graph, const Uses& uses, ValueId indices) {
  std::optional<IndexedTable> smallest;
  for (std::vector<ValueId> open{indices}; !open.empty();) {
    const ValueId value = open.back();
    open.pop_back();
    for (const int index : uses.consumers[value]) {
      const Node& node = graph.nodes[index];
      const bool passes_on =
          node.op->kind == OpKind::kReshape || is_cast(node) || node.op->kind == OpKind::kCheck;
      if (passes_on && node.inputs[0] == value) open.push_back(node.outputs[0]);
      const bool is_transposed = node.op->name == "QuantGather";
      if (!is_transposed && (node.op->kind != OpKind::kGather || node.attributes.integer("axis") != 0))
        continue;
      IndexedTable table{graph.values[node.inputs[is_transposed ? 1 : 0]].constant.get(), is_transposed};
      if (table.stored == nullptr) continue;
      table.rows = table.has_blocks() ? node.attributes.integer("columns")
                                      : table.stored->desc.base_sizes[is_transposed ? 1 : 0];
      if (!smallest || table.rows < smallest->rows) smallest = table;
    }
  }
  return smallest;
}

// See Tokens::kSeparators. The table is not empty.
std::vector<int64_t> separator_rows(const IndexedTable& table) {
  const Tensor plain = table.is_transposed ? transposed(to_plain(*table.stored)) : to_plain(*table.stored);
  const int64_t width = plain.count() / plain.shape[0];
  std::vector<double> shares(plain.shape[0]);  // Of the largest element in the row's sum of squares.
  for (int64_t row = 0; row < plain.shape[0]; ++row) {
    double squares = 0;
    double largest = 0;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const double element = load_double(plain.dtype, plain.data, i);
      squares += element * element;
      largest = std::max(largest, element * element);
    }
    if (std::isnormal(squares)) shares[row] = largest / squares;
  }
  std::vector<int64_t> rows(shares.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, std::greater(), [&](int64_t row) { return shares[row]; });
  rows.resize(std::min<size_t>(rows.size(), kSeparatorCount));
  return rows;
}

void replace_tokens_with_separators(const Graph& graph, std::span<Tensor> inputs) {
  const Uses uses(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<IndexedTable> table = indexed_table(graph, uses, graph.inputs[i].value);
    if (!table || table->has_blocks() || element_count(table->stored->desc.base_sizes) == 0 ||
        default_value(graph.inputs[i]) != nullptr)
      continue;
    const std::vector<int64_t> rows = separator_rows(*table);
    std::vector<double> tokens = to_doubles(inputs[i]);
    for (double& token : tokens)
      token = static_cast<double>(rows[static_cast<size_t>(std::abs(token)) % rows.size()]);
    inputs[i] = from_doubles(inputs[i].dtype, inputs[i].shape, tokens);
  }
}

// Whether the model joins the value to something, as it does a cache to the new keys.
bool is_appended_to(const Graph& graph, const Uses& uses, ValueId value) {
  return std::ranges::any_of(uses.consumers[value], [&](int index) {
    const Node& node = graph.nodes[index];
    for (const auto& [name, subgraph] : subgraphs_of(node)) {
      const std::span operands = std::span(node.inputs).last(subgraph->inputs.size());
      for (size_t i = 0; i < operands.size(); ++i) {
        if (operands[i] == value && is_appended_to(*subgraph, Uses(*subgraph), subgraph->inputs[i].value))
          return true;
      }
    }
    const bool passes_on = moves_elements(node) || is_cast(node) || node.op->kind == OpKind::kCheck;
    return node.op->kind == OpKind::kConcat || (passes_on && is_appended_to(graph, uses, node.outputs[0]));
  });
}

std::vector<Shape> guessed_shapes(const Graph& graph, const OpenSizes& guess, int64_t batch) {
  const Uses uses(graph);
  std::vector<Shape> shapes;
  for (const Port& port : graph.inputs) {
    if (const Tensor* value = default_value(port)) {
      shapes.push_back(value->shape);
      continue;
    }
    const std::vector<DeclaredDim> dims = port.dims.value_or(std::vector<DeclaredDim>(2));
    int64_t open = !is_float(port.dtype) && !takes_frames(port)
                       ? guess.of_integers
                       : (dims.size() > 2 ? guess.of_floats : guess.of_signals);
    if (open == 0 && guess.empties_only_caches && !is_appended_to(graph, uses, port.value))
      open = guess.of_integers;
    Shape& shape = shapes.emplace_back();
    if (port.name == "sequence_lengths" && counts_tokens(port)) open = batch;
    for (const DeclaredDim& dim : dims)
      shape.push_back(dim.size >= 0 ? dim.size : (shape.empty() && dims.size() > 1 ? batch : open));
  }
  return shapes;
}

std::vector<OpenSizes> ordered_guesses(const Graph& graph, Probe probe) {
  const Uses uses(graph);
  const bool takes_tokens = std::ranges::any_of(
      graph.inputs, [&](const Port& port) { return indexed_table(graph, uses, port.value).has_value(); });
  std::vector<OpenSizes> guesses;
  for (OpenSizes guess : kGuesses) {
    for (const bool fills : {probe == Probe::kAllInputs, probe != Probe::kAllInputs}) {
      guess.empties_only_caches = takes_tokens && fills;
      guesses.push_back(guess);
    }
  }
  return guesses;
}

bool gives_only_zeros(const Session& session, const Graph& graph) {
  return !graph.outputs.empty() &&
         std::ranges::none_of(to_doubles(session.output(0)), [](double x) { return std::abs(x) > 0; });
}

// Given inputs that have just run, finds others that tell more, if they run too.
std::vector<Tensor> improve(Session& session, const Graph& graph, std::vector<Tensor> inputs,
                            const OpenSizes& guess, unsigned seed) {
  std::vector<Shape> shapes;
  int64_t elements = 0;
  for (const Tensor& input : inputs) {
    shapes.push_back(input.shape);
    elements += input.count();
  }
  const bool is_small = elements <= kFewElements && !holds_only_tokens(inputs) && !graph.outputs.empty() &&
                        session.output(0).count() < kManyRows;
  // In some masks, true means that an element is dropped.
  const bool is_masked =
      std::ranges::count(inputs, DType::kBool, &Tensor::dtype) > 0 && gives_only_zeros(session, graph);
  if (!is_small && !is_masked) return inputs;
  try {
    std::vector<Tensor> better =
        random_inputs(graph, is_small ? guessed_shapes(graph, guess, kManyRows) : shapes, seed, !is_masked);
    session.run(better);
    return better;
  } catch (const Error&) {
    session.run(inputs);
    return inputs;
  }
}

}  // namespace

DefaultInputs::DefaultInputs(const Graph& graph, std::span<const Tensor> values) {
  const std::span<const Port> ports = std::span(graph.inputs).last(values.size());
  for (size_t i = 0; i < values.size(); ++i) by_name.emplace(ports[i].name, values[i]);
}

const Tensor* default_value(const Port& input) {
  const DefaultInputs* defaults = Current<const DefaultInputs>::get();
  return defaults != nullptr && defaults->by_name.contains(input.name) ? &defaults->by_name.at(input.name)
                                                                       : nullptr;
}

bool counts_tokens(const Port& input) {
  return input.dtype == DType::kI64 && input.dims && !input.dims->empty() &&
         has_word("logit_positions position_ids sequence_lengths", input.name);
}

std::vector<Tensor> random_inputs(const Graph& graph, const std::vector<Shape>& shapes, unsigned seed,
                                  bool truth) {
  const Uses uses(graph);
  std::mt19937 random(seed);  // Its sequence is fixed by the standard, unlike the distributions'.
  const bool has_counted_tokens = std::ranges::count(graph.inputs, "logit_positions", &Port::name) > 0;
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs) {
    if (const Tensor* value = default_value(port);
        value != nullptr && value->shape == shapes[inputs.size()]) {
      inputs.push_back(Tensor::copy_of(value->dtype, value->shape, value->bytes()));
      continue;
    }
    const Tensor& input = inputs.emplace_back(Tensor::allocate(port.dtype, shapes[inputs.size()]));
    if (has_counted_tokens && counts_tokens(port)) {
      for (int64_t i = 0; i < input.count(); ++i)
        store_int(port.dtype, input.data, i, i % input.shape.back());
      continue;
    }
    const std::optional<IndexedTable> table = indexed_table(graph, uses, port.value);
    const int64_t choices = table ? table->rows : (takes_frames(port) ? 256 : 0);
    for (int64_t i = 0, count = input.count(); i < count; ++i) {
      const double fraction = static_cast<double>(random() >> 8) * 0x1p-24;
      const double integer = choices == 0 ? (port.dtype != DType::kBool || truth ? 1 : 0)
                                          : fraction * static_cast<double>(choices);
      store_double(port.dtype, input.data, i, is_float(port.dtype) ? 2 * fraction - 1 : integer);
    }
  }
  return inputs;
}

std::vector<Tensor> run_on_probe(Session& session, const Graph& graph, unsigned seed, Probe probe) {
  std::string problem;
  std::set<std::vector<Shape>> tried;
  for (const int64_t batch : kBatches) {
    for (const OpenSizes& guess : ordered_guesses(graph, probe)) {
      const std::vector<Shape> shapes = guessed_shapes(graph, guess, batch);
      if (!tried.insert(shapes).second) continue;
      try {
        std::vector<Tensor> inputs = random_inputs(graph, shapes, seed);
        session.run(inputs);
        if (graph.outputs.empty() || session.output(0).count() != 0)
          return improve(session, graph, std::move(inputs), guess, seed);
      } catch (const Error& error) {
        if (problem.empty()) problem = error.what();
      }
    }
  }
  fail(ErrorCode::kUnsupported, "{}", problem.empty() ? "its first output is empty" : problem);
}

bool holds_only_tokens(std::span<const Tensor> inputs) {
  return std::ranges::none_of(inputs, [](const Tensor& input) {
    return (is_float(input.dtype) || are_frames(input.dtype, input.shape)) && input.count() != 0;
  });
}

bool run_on_short_texts(Session& session, const Graph& graph, unsigned seed, Tokens tokens) {
  std::vector<Tensor> inputs = random_inputs(graph, guessed_shapes(graph, kShortText, kShortTexts), seed);
  if (tokens == Tokens::kSeparators) replace_tokens_with_separators(graph, inputs);
  try {
    session.run(inputs);
  } catch (const Error&) {
    return false;
  }
  return true;
}

}  // namespace npurt
