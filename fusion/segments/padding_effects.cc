#include "fusion/segments/padding_effects.h"

#include <algorithm>
#include <functional>

#include "formats/element.h"
#include "fusion/internal_ops.h"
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

bool depends_on(const Dim& dim, int symbol, Shape hints) {
  const int64_t before = dim.evaluate(hints);
  hints[symbol] *= 2;
  return dim.evaluate(hints) != before;
}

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

PaddingEffects::PaddingEffects(const Graph& graph, const ShapeEnv& env, const PaddedSizes& sizes,
                               const std::vector<ValueId>& caches)
    : graph_(graph),
      env_(env),
      sizes_(sizes),
      uses_(graph),
      effects_(graph.values.size()),
      varies_(graph.values.size()) {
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
    batch_ = graph.dims(cache)[1].as_symbol();
  }
  for (const Node& node : graph.nodes) {
    const Effect effect = result(node);
    const bool varies =
        std::ranges::any_of(data_inputs(node), [&](ValueId input) -> bool { return varies_[input]; });
    for (const ValueId output : node.outputs) {
      effects_[output] = effect;
      varies_[output] = varies;
    }
  }
}

bool PaddingEffects::reads_caches(const Node& node) const {
  const auto is_cache = [&](int input) {
    const Dims& dims = graph_.dims(node.inputs[input]);
    return of(node.inputs[input]).kind == Effect::Kind::kEntries && sizes_.rate(dims[2]) == 1 &&
           dims[0] == graph_.dims(node.outputs[0])[0];
  };
  return node.op->kind == OpKind::kAttention && is_cache(1) && is_cache(2);
}

// As one scale for a whole tensor does, in dynamic quantization.
bool PaddingEffects::mixes_slots(const Node& node) const {
  if (!batch_) return false;
  const auto has_batch = [&](ValueId value) {
    return std::ranges::any_of(graph_.dims(value), [&](const Dim& dim) {
      return !dim.is_constant() && depends_on(dim, *batch_, env_.hints());
    });
  };
  if (std::ranges::none_of(data_inputs(node),
                           [&](ValueId input) { return varies_[input] && has_batch(input); }))
    return false;
  const auto* reduced = node.parameters.find<ReducedAxes>();
  const auto is_batch = [&](int64_t axis) {
    return depends_on(graph_.dims(node.inputs[0])[axis], *batch_, env_.hints());
  };
  return !std::ranges::all_of(node.outputs, has_batch) ||
         (reduced != nullptr && std::ranges::any_of(reduced->axes, is_batch));
}

PaddingEffect PaddingEffects::result(const Node& node) const {
  const std::vector<ValueId> inputs = data_inputs(node);
  const OpDef& op = *node.op;
  if (op.kind == OpKind::kCheck) return of(inputs[0]);
  // Wherever these look into a mask of ones, they find a one.
  const bool is_lookup = moves_elements(node) && (op.is_view() || op.max_inputs == 2);
  if (is_lookup && of(inputs[0]).kind == Effect::Kind::kUniform) return of(inputs[0]);
  // The indices of a scatter that overwrites everything are an export's way to spell an assignment.
  if (op.name == "ScatterND" && moves_elements(node) && !varies_[node.inputs[1]] &&
      graph_.dims(node.inputs[0]) == graph_.dims(node.inputs[2]))
    return of(node.inputs[2]);
  if (op.kind == OpKind::kSlice && slides_along_diagonals(node)) return {};
  for (const ValueId input : inputs) {
    if (of(input).kind == Effect::Kind::kUnknown) return of(input);
  }
  if (mixes_slots(node)) return unknown(node, "mixes the items of a batch");
  if (reads_caches(node)) return of_attention(node);

  const auto is_entries = [&](ValueId input) { return of(input).kind == Effect::Kind::kEntries; };
  if (std::ranges::any_of(inputs, is_entries)) {
    const bool keeps_entries =
        (op.is_view() && op.kind != OpKind::kSlice) || op.kind == OpKind::kElementwise ||
        (op.kind == OpKind::kConcat && std::none_of(inputs.begin() + 1, inputs.end(), is_entries));
    const auto fits = [&](ValueId input) { return is_entries(input) || of(input).is_same(); };
    if (keeps_entries && std::ranges::all_of(inputs, fits)) return {Effect::Kind::kEntries};
    return unknown(node, "reads a cache, and is not part of an attention that npurt runs as one op");
  }
  if (const auto* contents = node.parameters.find<Contents>()) {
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

PaddingEffect PaddingEffects::of_attention(const Node& node) const {
  const bool counts_from_start =
      node.attributes.integer("causal") != 0 && node.attributes.integer("causal_from_end") == 0;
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
  if (!all_are([](const Effect& effect) { return effect.kind != Effect::Kind::kTable; }))
    return counts_positions(node);

  const std::string_view op = node.op->name;
  const int64_t first = of(node.inputs[0]).rate;
  const int64_t last = of(node.inputs.back()).rate;
  if (op == "Add") return {.rate = first + last};
  if (op == "Sub") return {.rate = first - last};
  if (op == "Neg") return {.rate = -first};
  if (is_cast(node) && dtype_bits(graph_.dtype(node.outputs[0])) >= 32) return {.rate = first};
  if (has_word("Max Min", op) && first == last) return {.rate = first};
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

PaddingEffect PaddingEffects::of_move(const Node& node) const {
  const ValueId input = node.inputs[0];
  const Effect& effect = of(input);
  if (node.op->kind == OpKind::kGather) {
    const bool is_padded = sizes_.is_padded(graph_.dims(input)[node.axis()]);
    if (!of(node.inputs[1]).is_same() || is_padded != (effect.kind == Effect::Kind::kTable))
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
  // A reshape must leave the padded axes as they are.
  const auto padded_axes = [&](ValueId value) {
    Dims dims = graph_.dims(value);
    std::erase_if(dims, [&](const Dim& dim) { return !sizes_.is_padded(dim); });
    return evaluate(dims, env_.hints());
  };
  return node.op->kind != OpKind::kReshape || padded_axes(input) == padded_axes(node.outputs[0])
             ? effect
             : counts_positions(node);
}

}  // namespace npurt
