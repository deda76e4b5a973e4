// If, Loop, Scan and SequenceMap. What is decided at conversion is inlined; the rest becomes subgraphs.
#include <algorithm>
#include <numeric>

#include "importers/control_nodes.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/packed_sequence.h"

namespace npurt::onnx {
namespace {

constexpr int64_t kMaxUnrolled = 1 << 10;

const GraphProto& subgraph(const Lowering& node, std::string_view name) {
  const AttributeProto& attribute = node.attribute(name);
  node.require(attribute.graph != nullptr, "the attribute '{}' must be a graph", name);
  return *attribute.graph;
}

// Lowers a body into `draft`, which may be the node's own, and leaves the node as the draft's origin.
std::vector<Operand> lower_body(Lowering& node, std::string_view name, Draft& draft,
                                const std::vector<Operand>& inputs, size_t outputs) {
  const GraphProto& body = subgraph(node, name);
  node.require(body.outputs.size() == outputs, "{} must have {} outputs", name, outputs);
  std::vector<Operand> results = Scope(node.scope(), draft).lower(body, inputs);
  draft.builder().set_origin(node.scope().current_node());
  return results;
}

std::vector<Operand> as_operands(const Values& values) {
  std::vector<Operand> operands;
  for (const ValueId value : values) operands.push_back(Operand::of(value));
  return operands;
}

Values as_tensors(const std::vector<Operand>& operands) {
  Values values;
  for (const Operand& operand : operands) values.push_back(operand.tensor());
  return values;
}

void set_outputs(Lowering& node, const std::vector<Operand>& operands) {
  for (int output = 0; output < node.output_count(); ++output) node.set_operand(output, operands[output]);
}

ValueId as_scalar(Composer& composer, ValueId value) {
  return composer.known_rank(value) == 0 ? value : composer.reshape_to(value, {});
}

struct Branch {
  std::unique_ptr<Draft> draft;
  std::vector<Operand> results;
};

// A branch may be invalid for the sizes at hand and yet never run. It is then lowered without them.
Branch lower_branch(Lowering& node, std::string_view name, bool hide_sizes = false) {
  std::vector<Blocker>& blockers = node.scope().state().blockers;
  const size_t earlier = blockers.size();
  Branch branch{std::make_unique<Draft>(&node.scope().draft(), hide_sizes)};
  try {
    branch.results = lower_body(node, name, *branch.draft, {}, node.output_count());
    return branch;
  } catch (const Blocked&) {
    const auto added = std::span(blockers).subspan(earlier);
    const auto is_about_sizes = [](const Blocker& blocker) {
      return blocker.code == ErrorCode::kInvalidArgument || blocker.reason.empty();
    };
    if (branch.draft->hides_sizes() || added.empty() || !std::ranges::all_of(added, is_about_sizes)) throw;
    blockers.resize(earlier);
    return lower_branch(node, name, true);
  }
}

// A sequence enters or leaves a subgraph as its tensors.
Values flattened(const std::vector<Operand>& operands) {
  Values values;
  for (const Operand& operand : operands) values = joined(std::move(values), operand.values);
  return values;
}

// Operands of the same kinds as `forms`, made of the first of `values`.
std::vector<Operand> regrouped(std::vector<Operand> forms, std::span<const ValueId> values) {
  auto next = values.begin();
  for (Operand& operand : forms) {
    for (ValueId& value : operand.values) value = *next++;
  }
  return forms;
}

void pack_sequence(Draft& draft, Operand& operand, bool keeps_starts) {
  if (!operand.is_sequence()) return;
  Composer composer(draft.builder());
  const PackedSequence packed = pack(composer, operand);
  operand =
      (keeps_starts ? with_starts(composer, packed) : PackedSequence{packed.data, packed.sizes}).operand();
}

bool same_form(const Operand& a, const Operand& b) {
  return a.kind == b.kind && a.values.size() == b.values.size();
}

void lower_if(Lowering& node) {
  if (const std::optional<int64_t> cond = node.known_integer(node.input(0))) {
    const char* name = *cond != 0 ? "then_branch" : "else_branch";
    return set_outputs(node, lower_body(node, name, node.scope().draft(), {}, node.output_count()));
  }
  Branch taken = lower_branch(node, "then_branch");
  Branch other = lower_branch(node, "else_branch");
  for (size_t i = 0; i < taken.results.size(); ++i) {
    if (same_form(taken.results[i], other.results[i])) continue;
    const bool keeps_starts = has_starts(taken.results[i]) || has_starts(other.results[i]);
    pack_sequence(*taken.draft, taken.results[i], keeps_starts);
    pack_sequence(*other.draft, other.results[i], keeps_starts);
    if (!same_form(taken.results[i], other.results[i])) {
      node.refuse("the branches give different kinds of value as output {}; export tensors instead", i);
    }
  }
  const Values results =
      add_if(node.scope().draft(), as_scalar(node, node.input(0)), {*taken.draft, flattened(taken.results)},
             {*other.draft, flattened(other.results)});
  set_outputs(node, regrouped(taken.results, results));
}

// The node's inputs from `first` on.
Values inputs_from(Lowering& node, int first) {
  Values values;
  for (int input = first; input < node.input_count(); ++input) values.push_back(node.input(input));
  return values;
}

bool handles_sequences(Lowering& node) {
  for (int input = 2; input < node.input_count(); ++input) {
    if (node.operand(input).kind != Operand::Kind::kTensor) return true;
  }
  return std::ranges::any_of(subgraph(node, "body").outer_names,
                             [&](std::string_view name) { return node.scope().find(name).is_sequence(); });
}

std::vector<Operand> loop_state(Lowering& node, ValueId cond) {
  std::vector<Operand> state{Operand::of(cond)};
  for (int input = 2; input < node.input_count(); ++input) state.push_back(node.operand(input));
  return state;
}

// Some exporters declare the counter and the condition as [1], and their bodies count on that.
std::vector<Operand> lower_iteration(Lowering& node, Draft& draft, std::vector<Operand> arguments,
                                     size_t outputs) {
  const std::vector<ValueInfoProto>& declared = subgraph(node, "body").inputs;
  for (size_t i = 0; i < std::min<size_t>(declared.size(), 2); ++i) {
    if (declared[i].dims && !declared[i].dims->empty())
      arguments[i] = Operand::of(Composer(draft.builder()).reshape_to(arguments[i].tensor(), {1}));
  }
  return lower_body(node, "body", draft, arguments, outputs);
}

// Lowers the body once for each iteration, so that sequences stay lists. Returns false, and leaves only dead
// nodes, where the condition depends on data.
bool unroll_loop(Lowering& node, int64_t trips, ValueId cond, size_t outputs) {
  std::vector<Operand> state = loop_state(node, cond);
  const size_t kept = state.size();
  std::vector<Values> scanned(outputs - kept);
  for (int64_t iteration = 0; iteration < trips; ++iteration) {
    const std::optional<int64_t> goes_on = node.known_integer(state[0].tensor());
    if (!goes_on || (*goes_on == 0 && iteration == 0)) return false;
    if (*goes_on == 0) break;
    state.insert(state.begin(), Operand::of(node.index(iteration)));
    state = lower_iteration(node, node.scope().draft(), state, outputs);
    for (size_t i = kept; i < outputs; ++i)
      scanned[i - kept].push_back(node.unsqueeze(state[i].tensor(), {0}));
    state.resize(kept);
  }
  state.erase(state.begin());
  for (Values& parts : scanned) state.push_back(Operand::of(node.concat(std::move(parts))));
  set_outputs(node, state);
  return true;
}

bool has_sequence_at(const GraphProto& graph) {
  return std::ranges::any_of(graph.nodes, [](const NodeProto& node) {
    return node.op == "SequenceAt" ||
           std::ranges::any_of(node.attributes, [](const AttributeProto& attribute) {
             return attribute.graph != nullptr && has_sequence_at(*attribute.graph);
           });
  });
}

// Whether the Loop's body may read an element of a sequence, itself or in a function.
bool may_index_sequences(const Lowering& node) {
  return has_sequence_at(subgraph(node, "body")) ||
         std::ranges::any_of(node.scope().state().model.functions, has_sequence_at, &FunctionProto::body);
}

// Sequences are carried packed. Their elements' starts cost two more steps for each append, so they are
// carried only where this Loop or one around it may need them.
void keep_loop(Lowering& node, ValueId trips, ValueId cond, size_t outputs) {
  std::vector<Operand> state = loop_state(node, cond);
  const bool needs_starts = std::ranges::any_of(state, &Operand::is_sequence) && may_index_sequences(node);
  for (Operand& operand : state)
    pack_sequence(node.scope().draft(), operand, needs_starts || has_starts(operand));
  std::vector<Operand> results;
  std::vector<std::optional<int64_t>> element_ranks(outputs);
  const auto body = [&](Draft& draft, const Values& inputs) {
    std::vector<Operand> arguments = regrouped(state, std::span(inputs).subspan(1));
    arguments.insert(arguments.begin(), Operand::of(inputs[0]));
    results = lower_iteration(node, draft, arguments, outputs);
    Composer inner(draft.builder());
    results[0] = Operand::of(as_scalar(inner, results[0].tensor()));
    for (size_t i = 0; i < outputs; ++i) {
      pack_sequence(draft, results[i], i < state.size() && has_starts(state[i]));
      if (!same_form(results[i], i < state.size() ? state[i] : results[0])) {
        node.refuse("output {} of its body is another kind of value than it carries; export tensors instead",
                    i);
      }
      if (results[i].is_sequence()) element_ranks[i] = inner.known_size(pack(inner, results[i]).sizes, 1);
    }
    return flattened(results);
  };
  const Values initial = flattened({state.begin() + 1, state.end()});
  const Values values = add_loop(node.scope().draft(), trips, cond, initial, body);
  results = regrouped({results.begin() + 1, results.end()}, values);
  for (size_t i = 0; i < results.size(); ++i) {
    if (const auto rank = element_ranks[i + 1])
      results[i] = with_rank(node, pack(node, results[i]), *rank).operand();
  }
  set_outputs(node, results);
}

void lower_loop(Lowering& node) {
  const ValueId trips = node.has(0) ? as_scalar(node, node.input(0)) : node.index(kToEnd);
  const ValueId cond = node.has(1) ? as_scalar(node, node.input(1)) : node.scalar(DType::kBool, 1);
  const int outputs = static_cast<int>(subgraph(node, "body").outputs.size());
  node.require(outputs > std::max(node.input_count() - 2, node.output_count()),
               "the body has too few outputs");
  const int64_t count = node.known_integer(trips).value_or(0);
  const bool unrolls = count > 0 && count <= kMaxUnrolled && handles_sequences(node);
  if (!unrolls || !unroll_loop(node, count, cond, outputs)) keep_loop(node, trips, cond, outputs);
}

// An attribute with an entry for each of `count` tensors, all 0 where it is left out.
Shape per_tensor(const Lowering& node, std::string_view name, size_t count) {
  const Shape entries = node.integers(name);
  node.require(entries.empty() || entries.size() == count, "{} must have {} entries", name, count);
  return entries.empty() ? Shape(count) : entries;
}

// Moves the stacked axis from the front to `axis`.
ValueId move_front_axis(Lowering& node, Composer& composer, ValueId value, int64_t axis) {
  if (axis == 0) return value;
  const int rank = composer.rank(value);
  node.require(axis >= -rank && axis < rank, "a scan output's axis is out of range");
  Shape perm(rank - 1);
  std::iota(perm.begin(), perm.end(), 1);
  perm.insert(perm.begin() + (axis < 0 ? axis + rank : axis), 0);
  return composer.transpose(value, std::move(perm));
}

// `operands` are the states and then the scanned inputs, as values of `outer`.
Values add_scan(Lowering& node, Draft& outer, const Values& operands) {
  const int64_t scanned = node.integer("num_scan_inputs");
  const int64_t states = std::ssize(operands) - scanned;
  const int64_t outputs = std::ssize(subgraph(node, "body").outputs);
  node.require(scanned >= 1 && states >= 0 && outputs >= std::max<int64_t>(states, node.output_count()),
               "the numbers of inputs and outputs do not match");
  const Shape axes = per_tensor(node, "scan_input_axes", scanned);
  const Shape backward = per_tensor(node, node.opset() < 9 ? "directions" : "scan_input_directions", scanned);
  const auto body = [&](Draft& draft, const Values& inputs) {
    Values arguments(inputs.begin() + 2, inputs.end());
    Composer inner(draft.builder());
    for (int64_t i = 0; i < scanned; ++i) {
      const ValueId at = backward[i] != 0 ? inner.add("Sub", {inner.index(-1), inputs[0]}) : inputs[0];
      arguments.push_back(
          inner.add("Gather", {draft.bring(outer, operands[states + i]), at}, {{"axis", axes[i]}}));
    }
    return joined({inputs[1]}, as_tensors(lower_body(node, "body", draft, as_operands(arguments), outputs)));
  };
  Composer composer(outer.builder());
  ValueId trips = composer.size(operands[states], axes[0]);
  for (int64_t i = 1; i < scanned; ++i) {
    trips = expect_sizes(composer, trips, "the length of each scanned input",
                         composer.size_list(operands[states + i], axes[i]),
                         {composer.size_list(operands[states], axes[0])});
  }
  Values results = add_loop(outer, trips, composer.scalar(DType::kBool, 1),
                            Values(operands.begin(), operands.begin() + states), body);

  const Shape output_axes = per_tensor(node, "scan_output_axes", outputs - states);
  const Shape prepends = per_tensor(node, "scan_output_directions", outputs - states);
  for (int64_t i = 0; i < outputs - states; ++i) {
    ValueId& result = results[states + i];
    if (prepends[i] != 0) result = composer.slice(result, 0, -1, -kToEnd, -1);
    result = move_front_axis(node, composer, result, output_axes[i]);
  }
  return results;
}

// In opset 8 every operand has a leading batch axis, and each item is scanned on its own.
Values add_batched_scan(Lowering& node) {
  if (node.has(0)) node.refuse("sequence_lens is not supported; export with opset 9 or later");
  const ValueId trips = node.size(node.input(1), 0);
  const Values operands = inputs_from(node, 1);
  Draft& outer = node.scope().draft();
  return add_loop(outer, trips, node.scalar(DType::kBool, 1), {}, [&](Draft& draft, const Values& inputs) {
    Values items;
    for (const ValueId operand : operands) {
      items.push_back(draft.builder().add("Gather", {draft.bring(outer, operand), inputs[0]}));
    }
    return joined({inputs[1]}, add_scan(node, draft, items));
  });
}

void lower_scan(Lowering& node) {
  set_outputs(node,
              as_operands(node.opset() < 9 ? add_batched_scan(node)
                                           : add_scan(node, node.scope().draft(), inputs_from(node, 0))));
}

// The body's results for the elements at `position`, which like them is a value of `draft`.
Values map_elements(Lowering& node, Draft& draft, const std::vector<Operand>& operands, ValueId position) {
  Composer inner(draft.builder());
  std::vector<Operand> arguments = operands;
  for (Operand& argument : arguments) {
    for (ValueId& value : argument.values) value = draft.bring(node.scope().draft(), value);
    if (argument.is_sequence()) argument = Operand::of(element_at(inner, pack(inner, argument), position));
  }
  return as_tensors(lower_body(node, "body", draft, arguments, node.output_count()));
}

// A Loop that appends to a sequence for each output.
void map_packed_sequences(Lowering& node, std::vector<Operand> operands) {
  Draft& outer = node.scope().draft();
  for (Operand& operand : operands) pack_sequence(outer, operand, true);
  const ValueId sizes = pack(node, operands[0]).sizes;
  ValueId trips = node.size(sizes, 0);
  for (const Operand& operand : operands) {
    if (!operand.is_sequence()) continue;
    trips = expect_sizes(node, trips, "the length of each sequence",
                         node.size_list(pack(node, operand).sizes, 0), {node.size_list(sizes, 0)});
  }
  Draft trial(&outer);  // Only the body tells the results' dtypes.
  std::vector<Operand> sequences;
  for (const ValueId result : map_elements(node, trial, operands, trial.add_iteration()))
    sequences.push_back(pack(node, {Operand::Kind::kSequence, {}, trial.graph().dtype(result)}).operand());

  const auto body = [&](Draft& draft, const Values& inputs) {
    Composer inner(draft.builder());
    std::vector<Operand> longer = regrouped(sequences, std::span(inputs).subspan(2));
    const Values results = map_elements(node, draft, operands, inputs[0]);
    for (size_t i = 0; i < longer.size(); ++i)
      longer[i] = append(inner, pack(inner, longer[i]), results[i]).operand();
    return joined({inputs[1]}, flattened(longer));
  };
  set_outputs(node, regrouped(sequences, add_loop(outer, trips, node.scalar(DType::kBool, 1),
                                                  flattened(sequences), body)));
}

void lower_sequence_map(Lowering& node) {
  std::vector<Operand> operands;
  for (int input = 0; input < node.input_count(); ++input) operands.push_back(node.operand(input));
  if (std::ranges::count(operands, Operand::Kind::kPackedSequence, &Operand::kind) > 0)
    return map_packed_sequences(node, std::move(operands));
  const size_t length = node.operand(0).sequence().size();
  std::vector<Operand> sequences(node.output_count(), Operand::of(Values{}));
  for (size_t element = 0; element < length; ++element) {
    std::vector<Operand> arguments = operands;
    for (Operand& argument : arguments) {
      if (argument.kind != Operand::Kind::kSequence) continue;
      node.require(argument.values.size() == length, "the sequences differ in length");
      argument = Operand::of(argument.values[element]);
    }
    const Values results =
        as_tensors(lower_body(node, "body", node.scope().draft(), arguments, sequences.size()));
    for (size_t output = 0; output < results.size(); ++output)
      sequences[output].values.push_back(results[output]);
  }
  set_outputs(node, sequences);
}

}  // namespace

std::vector<LoweringDef> control_flow_lowerings() {
  return {
      {"If", "then_branch else_branch", lower_if},
      {"Loop", "body", lower_loop},
      {"Scan",
       "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       lower_scan, "No `sequence_lens` in opset 8."},
      {"SequenceMap", "body", lower_sequence_map},
  };
}

}  // namespace npurt::onnx
