#include "fusion/segments/padding_effects.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "formats/element.h"
#include "fusion/internal_ops.h"
#include "fusion/segments/batch_mixing.h"
#include "fusion/segments/cache_updates.h"
#include "fusion/segments/whole_scatter.h"
#include "graph/built_ops.h"

namespace npurt {
namespace {

using Effect = PaddingEffect;

Effect unknown(const Node& node, std::string_view what) {
  return {
      Effect::Kind::kUnknown, 0,
      fmt::format("{} {}", node.op == &kContentsOp ? fmt::format("node '{}'", node.name) : node_label(node),
                  what)};
}

Effect counts_positions(const Node& node) { return unknown(node, "depends on how many tokens came before"); }

std::vector<ValueId> data_inputs(const Node& node) {
  std::vector<ValueId> inputs;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] != kNoValue && node.op->role(index) != InputRole::kParameter)
      inputs.push_back(node.inputs[index]);
  }
  return inputs;
}

// Whether each diagonal of its last two axes holds one number, as in a stored causal mask.
bool is_toeplitz(const Value& value) {
  if (!value.constant || value.dims->size() < 2) return false;
  const Tensor matrices = to_plain(*value.constant);
  const int64_t columns = matrices.shape.back();
  const int64_t rows = matrices.shape[matrices.rank() - 2];
  for (int64_t index = 0, count = matrices.count(); index < count; ++index) {
    if (index % columns == 0 || index / columns % rows == 0) continue;
    if (load_double(matrices.dtype, matrices.data, index) !=
        load_double(matrices.dtype, matrices.data, index - columns - 1))
      return false;
  }
  return true;
}

}  // namespace

PaddingEffects::PaddingEffects(const Segment& segment, const ShapeEnv& env, const PaddedSizes& sizes,
                               const std::vector<ValueId>& caches, bool has_slots)
    : graph_(segment.graph),
      sizes_(sizes),
      uses_(graph_),
      has_slots_(has_slots),
      effects_(graph_.values.size()),
      varies_(graph_.values.size()) {
  const Graph& graph = graph_;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.values[id].constant && product(graph.dims(id)) == 1) effects_[id].kind = Effect::Kind::kUniform;
  }
  for (const Port& port : graph.inputs) {
    varies_[port.value] = !has_padded_axis(port.value);
    if (!varies_[port.value]) effects_[port.value].kind = Effect::Kind::kUniform;
  }
  for (const ValueId cache : caches) {
    effects_[cache].kind = Effect::Kind::kEntries;
    varies_[cache] = true;
    if (has_slots) batch_ = graph.dims(cache)[1].as_symbol();
  }
  for (const size_t input : segment.ones) uniform_.add_ones(graph.inputs[input].value);
  ShapeEnv answered = env;  // It has all the guards that these nodes ask for.
  for (const Node& node : graph.nodes) {
    uniform_.follow(graph, node, answered);
    Effect effect = result(node);
    std::vector<ValueId>& corrected = corrected_.emplace_back();
    if (effect.kind == Effect::Kind::kUnknown) effect = result_if_corrected(node, corrected);
    const bool varies =
        std::ranges::any_of(data_inputs(node), [&](ValueId input) -> bool { return varies_[input]; });
    for (const ValueId output : node.outputs) {
      effects_[output] = effect;
      varies_[output] = varies;
    }
  }
  drop_needless_corrections();
}

// The input whose effect is the node's own, whatever its indices are.
ValueId PaddingEffects::sole_source(const Node& node) const {
  const OpDef& op = *node.op;
  // Wherever these look into a mask of ones, they find a one.
  const bool is_lookup =
      moves_elements(node) && op.kind != OpKind::kCheck && (op.is_view() || op.max_inputs == 2);
  if (is_lookup && of(node.inputs[0]).kind == Effect::Kind::kUniform) return node.inputs[0];
  if (is_whole_scatter(graph_, uses_, sizes_, node) && of(node.inputs[2]).kind != Effect::Kind::kEntries)
    return node.inputs[2];
  return kNoValue;
}

// A correction makes a value that followed from sizes be computed in each run.
void PaddingEffects::drop_needless_corrections() {
  std::vector<bool> matters(graph_.values.size());
  for (const Port& port : graph_.outputs) matters[port.value] = true;
  for (auto index = std::ssize(graph_.nodes) - 1; index >= 0; --index) {
    const Node& node = graph_.nodes[index];
    const bool is_read =
        std::ranges::any_of(node.outputs, [&](ValueId output) -> bool { return matters[output]; });
    if (!is_read && node.op->kind != OpKind::kCheck) {
      corrected_[index].clear();
    } else if (const ValueId source = sole_source(node); source != kNoValue) {
      matters[source] = true;
    } else {
      for (const ValueId input : data_inputs(node)) matters[input] = true;
    }
  }
}

// Slots differ in their padding, so there it can only be taken off a value that has a row for each. The nodes
// that is_whole_scatter() looks through must keep their inputs.
PaddingEffect PaddingEffects::result_if_corrected(const Node& node, std::vector<ValueId>& corrected) {
  if (node.op->is_view() || node.op->kind == OpKind::kConcat || node.op->name == "Range") return result(node);
  std::vector<int64_t> rates;
  for (const ValueId input : data_inputs(node)) {
    const Dims& dims = graph_.dims(input);
    const bool has_rows = !batch_ || (!dims.empty() && dims[0].as_symbol() == batch_);
    if (of(input).rate == 0 || !has_rows) continue;
    corrected.push_back(input);
    varies_[input] = true;
    rates.push_back(std::exchange(effects_[input].rate, 0));
  }
  const Effect effect = result(node);
  for (size_t index = 0; index < rates.size(); ++index) effects_[corrected[index]].rate = rates[index];
  if (effect.kind == Effect::Kind::kUnknown) corrected.clear();
  return effect;
}

bool PaddingEffects::reads_caches(const Node& node) const {
  const auto is_cache = [&](int input) {
    const Dims& dims = graph_.dims(node.inputs[input]);
    return of(node.inputs[input]).kind == Effect::Kind::kEntries && sizes_.rate(dims[2]) == 1 &&
           !sizes_.any_padded(Dims{dims[0], dims[1], dims[3]}) && dims[0] == graph_.dims(node.outputs[0])[0];
  };
  return node.op->kind == OpKind::kAttention && is_cache(1) && is_cache(2);
}

bool PaddingEffects::reads_table(const Node& node) const {
  return node.op->kind == OpKind::kGather && of(node.inputs[0]).kind == Effect::Kind::kTable;
}

bool PaddingEffects::counts_slots(const Dim& element) const {
  return batch_ && sizes_.depends_on(element, *batch_);
}

bool PaddingEffects::mixes_slots(const Node& node) const {
  return batch_ && std::ranges::any_of(data_inputs(node), [&](ValueId input) {
           return varies_[input] && mixes_items(graph_, sizes_, *batch_, node, input);
         });
}

PaddingEffect PaddingEffects::result(const Node& node) const {
  const std::vector<ValueId> inputs = data_inputs(node);
  const OpDef& op = *node.op;
  if (const ValueId source = sole_source(node); source != kNoValue) return of(source);
  if (const std::optional<Dim> element = uniform_.element(graph_, node.outputs[0])) {
    const std::optional<int64_t> rate = sizes_.rate(*element);
    if (!rate) return counts_positions(node);
    if (counts_slots(*element)) return unknown(node, "depends on the size of the batch");
    return {*rate == 0 ? Effect::Kind::kUniform : Effect::Kind::kShifted, *rate};
  }
  if (op.kind == OpKind::kSlice && slides_along_diagonals(node)) return {};
  for (const ValueId input : inputs) {
    if (of(input).kind == Effect::Kind::kUnknown) return of(input);
  }
  if (op.kind == OpKind::kCheck) return of(inputs[1]).is_same() ? of(inputs[0]) : counts_positions(node);
  if (mixes_slots(node)) return unknown(node, "mixes the items of a batch");
  if (reads_caches(node)) return of_attention(node);

  const auto is_entries = [&](ValueId input) { return of(input).kind == Effect::Kind::kEntries; };
  if (std::ranges::any_of(inputs, is_entries)) return of_entries(node);
  if (const auto* contents = node.parameters.find<Contents>()) {
    if (std::ranges::any_of(contents->elements, [&](const Dim& element) { return counts_slots(element); }))
      return unknown(node, "depends on the size of the batch");
    const std::optional<int64_t> rate = contents->elements.empty() ? 0 : sizes_.rate(contents->elements[0]);
    const bool is_one_rate = std::ranges::all_of(
        contents->elements, [&](const Dim& element) { return sizes_.rate(element) == rate; });
    return rate && is_one_rate && !has_padded_axis(node.outputs[0]) ? Effect{.rate = *rate}
                                                                    : counts_positions(node);
  }
  if (op.name == "Range") return of_range(node);
  if (op.kind == OpKind::kElementwise) return of_elementwise(node);
  if (op.kind == OpKind::kSlice) return of_slice(node);
  if (op.is_view() || op.kind == OpKind::kConcat || op.kind == OpKind::kGather) return of_move(node);
  const auto is_plain = [&](ValueId input) { return of(input).is_same() && !has_padded_axis(input); };
  const bool is_free = std::ranges::all_of(inputs, is_plain) && !has_padded_axis(node.outputs[0]) &&
                       !sizes_.any_padded(node.parameters.open_sizes());
  return is_free ? Effect() : counts_positions(node);
}

// Entries lie at the start of their axis, so they may not meet a padded value, which lies at its end.
PaddingEffect PaddingEffects::of_entries(const Node& node) const {
  const OpKind kind = node.op->kind;
  const auto is_whole = [&] {
    const auto& slicing = node.parameters.as<Slicing>();
    return slicing.starts == Dims(slicing.starts.size(), 0) &&
           slicing.steps == Shape(slicing.steps.size(), 1) &&
           sizes_.are_equal(product(graph_.dims(node.inputs[0])), product(graph_.dims(node.outputs[0])));
  };
  const bool keeps_entries = (kind == OpKind::kSlice && is_whole()) || kind == OpKind::kTranspose ||
                             kind == OpKind::kExpand || kind == OpKind::kElementwise ||
                             (kind == OpKind::kReshape && keeps_padded_axes(node)) || is_cache_update(node);
  const auto fits = [&](ValueId input) {
    return of(input).kind == Effect::Kind::kEntries ? !is_cache_update(node) || input != node.inputs[1]
                                                    : of(input).is_same() && !has_padded_axis(input);
  };
  if (keeps_entries && std::ranges::all_of(data_inputs(node), fits)) return {Effect::Kind::kEntries};
  return unknown(node, "reads a cache, and is not part of an attention that npurt runs as one op");
}

PaddingEffect PaddingEffects::of_attention(const Node& node) const {
  const Attributes& attributes = node.attributes;
  const bool counts_from_start =
      attributes.integer("causal") != 0 &&
      (attributes.integer("causal_from_end") == 0 || attributes.integer("causal_offset") < 0);
  const bool is_same =
      of(node.inputs[0]).is_same() && (node.input(3) == kNoValue || of(node.inputs[3]).is_same());
  return is_same && !counts_from_start ? Effect() : counts_positions(node);
}

PaddingEffect PaddingEffects::of_range(const Node& node) const {
  const Effect& start = of(node.inputs[0]);
  const std::optional<Dims>& step = graph_.values[node.inputs[2]].contents;
  const std::optional<int64_t> growth = sizes_.rate(graph_.dims(node.outputs[0])[0]);
  if (start.kind == Effect::Kind::kUnknown || !of(node.inputs[2]).is_same() || !growth)
    return counts_positions(node);
  if (is_float(graph_.dtype(node.outputs[0])) && (growth != 0 || start.rate != 0))
    return counts_positions(node);
  if (growth == 0) return {.rate = start.rate};
  return step && (*step)[0].is_constant() ? Effect{.rate = start.rate + *growth * (*step)[0].constant()}
                                          : counts_positions(node);
}

PaddingEffect PaddingEffects::of_elementwise(const Node& node) const {
  const auto all_are = [&](auto test) {
    return std::ranges::all_of(node.inputs, [&](ValueId input) { return test(of(input)); });
  };
  if (all_are([](const Effect& effect) { return effect.kind == Effect::Kind::kUniform; }))
    return {Effect::Kind::kUniform};
  if (all_are([](const Effect& effect) { return effect.is_same(); })) return {};
  // A float would round a shifted position otherwise.
  if (!all_are([](const Effect& effect) { return effect.kind != Effect::Kind::kTable; }) ||
      is_float(graph_.dtype(node.outputs[0])))
    return counts_positions(node);

  const std::string_view op = node.op->name;
  const int64_t first = of(node.inputs[0]).rate;
  const int64_t last = of(node.inputs.back()).rate;
  if (op == "Add") return {.rate = first + last};
  if (op == "Sub") return {.rate = first - last};
  if (op == "Neg") return {.rate = -first};
  if (is_cast(node) && dtype_bits(graph_.dtype(node.outputs[0])) >= 32) return {.rate = first};
  if (has_word("Max Min", op) && node.inputs.size() == 2 && first == last) return {.rate = first};
  if (op == "Where" && first == 0 && of(node.inputs[1]).rate == last) return {.rate = last};
  if (has_word("Equal Greater GreaterOrEqual Less LessOrEqual", op) && first == last) return {};
  return counts_positions(node);
}

std::optional<Shape> PaddingEffects::drifts(const Node& slice) const {
  const auto& slicing = slice.parameters.as<Slicing>();
  Shape found;
  for (size_t axis = 0; axis < slicing.steps.size(); ++axis) {
    const std::optional<int64_t> start = sizes_.rate(slicing.starts[axis]);
    const std::optional<int64_t> length = sizes_.rate(graph_.dims(slice.outputs[0])[axis]);
    const std::optional<int64_t> size = sizes_.rate(graph_.dims(slice.inputs[0])[axis]);
    if (!start || !length || !size || (slicing.steps[axis] != 1 && (start != 0 || length != 0 || size != 0)))
      return std::nullopt;
    found.push_back(*start + *length - *size);
  }
  return found;
}

// As GPT-2's stored mask is cut: first its rows, and then its columns.
bool PaddingEffects::slides_along_diagonals(const Node& slice) const {
  Shape total(graph_.dims(slice.inputs[0]).size());
  ValueId source = slice.outputs[0];
  for (int step = 0; step < 2 && !graph_.values[source].constant; ++step) {
    const int producer = uses_.producer[source];
    if (producer < 0 || graph_.nodes[producer].op->kind != OpKind::kSlice) return false;
    const Node& node = graph_.nodes[producer];
    const std::optional<Shape> own = drifts(node);
    if (!own || node.parameters.as<Slicing>().steps != Shape(total.size(), 1)) return false;
    std::ranges::transform(total, *own, total.begin(), std::plus());
    source = node.inputs[0];
  }
  const auto still_axes = std::ranges::count(total, 0);
  return still_axes + 2 == std::ssize(total) && total.back() != 0 && total.back() == total[still_axes] &&
         is_toeplitz(graph_.values[source]);
}

PaddingEffect PaddingEffects::of_slice(const Node& node) const {
  const ValueId input = node.inputs[0];
  const std::optional<Shape> moves = drifts(node);
  if (!moves) return counts_positions(node);
  if (*moves == Shape(moves->size(), 0) && of(input).kind != Effect::Kind::kTable) return of(input);
  const bool is_table = of(input).is_same() && !has_padded_axis(input) &&
                        !sizes_.any_padded(node.parameters.as<Slicing>().starts);
  return is_table ? Effect{Effect::Kind::kTable} : counts_positions(node);
}

// In slots, a Gather from a table that is cut to the length must not count from its end: see reads_table().
PaddingEffect PaddingEffects::of_move(const Node& node) const {
  const ValueId input = node.inputs[0];
  const Effect& effect = of(input);
  if (node.op->kind == OpKind::kGather) {
    const bool is_padded = sizes_.is_padded(graph_.dims(input)[node.axis()]);
    if (!of(node.inputs[1]).is_same() || is_padded != (effect.kind == Effect::Kind::kTable) ||
        (is_padded && !(has_slots_ && varies_[node.inputs[1]])))
      return counts_positions(node);
    return {.rate = effect.rate};
  }
  if (node.op->kind == OpKind::kConcat) {
    const auto fits = [&](ValueId part) {
      return of(part).kind != Effect::Kind::kTable && of(part).rate == effect.rate &&
             (part == input || !sizes_.is_padded(graph_.dims(part)[node.axis()]));
    };
    return std::ranges::all_of(node.inputs, fits) ? Effect{.rate = effect.rate} : counts_positions(node);
  }
  return node.op->kind != OpKind::kReshape || keeps_padded_axes(node) ? effect : counts_positions(node);
}

// Each has the same size, and as many elements inside it.
bool PaddingEffects::keeps_padded_axes(const Node& reshape) const {
  const auto padded_axes = [&](ValueId value) {
    const std::span<const Dim> dims = graph_.dims(value);
    Dims found;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (sizes_.is_padded(dims[axis]))
        found.insert(found.end(), {dims[axis], product(dims.subspan(axis + 1))});
    }
    return found;
  };
  return std::ranges::equal(padded_axes(reshape.inputs[0]), padded_axes(reshape.outputs[0]),
                            [&](const Dim& a, const Dim& b) { return sizes_.are_equal(a, b); });
}

}  // namespace npurt
