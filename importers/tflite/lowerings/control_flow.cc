// Subgraphs and resource variables.
#include "importers/control_nodes.h"
#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

using Operands = std::vector<Operand>;

// Tensors in the file's order, and resources.
Operands arguments_from(Lowering& node, int first) {
  Operands arguments;
  for (int input = first; input < node.input_count(); ++input)
    arguments.push_back(node.operand(input).variable != nullptr ? node.operand(input)
                                                                : Operand{node.input(input)});
  return arguments;
}

Operands brought(Operands operands, Draft& draft, const Draft& outer) {
  for (Operand& operand : operands) {
    if (operand.value != kNoValue) operand.value = draft.bring(outer, operand.value);
  }
  return operands;
}

Operands call(Lowering& node, int64_t subgraph, Draft& draft, const Operands& arguments, int outputs) {
  Operands results = Subgraph(node.subgraph().state(), subgraph, draft).lower(arguments);
  node.resume();
  node.require(std::ssize(results) == outputs, "subgraph {} must have {} outputs", subgraph, outputs);
  return results;
}

ValueId tensor_of(const Lowering& node, const Operand& operand) {
  if (operand.value == kNoValue || operand.imaginary != kNoValue)
    node.refuse("a subgraph cannot compute a resource or a complex tensor");
  return operand.value;
}

void inline_subgraph(Lowering& node, int64_t subgraph, const Operands& arguments) {
  const Operands results = call(node, subgraph, node.subgraph().draft(), arguments, node.output_count());
  for (int output = 0; output < node.output_count(); ++output) node.set_operand(output, results[output]);
}

// Its subgraph spells it out in other ops.
void lower_composite(Lowering& node) {
  const fb::Composite* options = node.saved().more_options_as_Composite();
  node.require(options != nullptr, "it has no options");
  inline_subgraph(node, options->subgraph(), arguments_from(node, 0));
}

void lower_if(Lowering& node) {
  const auto& options = node.options<fb::If>();
  const ValueId cond = node.reshape_to(node.input(0), {});
  const Operands arguments = arguments_from(node, 1);
  if (const std::optional<int64_t> known = node.known_integer(cond))
    return inline_subgraph(node, *known != 0 ? options.then_subgraph() : options.else_subgraph(), arguments);
  Draft& outer = node.subgraph().draft();
  const auto branch = [&](int64_t subgraph, Draft& draft) {
    BranchResults lowered{draft};
    for (const Operand& result :
         call(node, subgraph, draft, brought(arguments, draft, outer), node.output_count()))
      lowered.results.push_back(tensor_of(node, result));
    return lowered;
  };
  Draft taken(&outer);
  Draft other(&outer);
  const BranchResults first = branch(options.then_subgraph(), taken);
  const Values results = add_if(outer, cond, first, branch(options.else_subgraph(), other));
  for (int output = 0; output < node.output_count(); ++output) node.set_output(output, results[output]);
}

// What the body passes on untouched is captured and not carried, so weights stay constants.
void lower_while(Lowering& node) {
  const auto& options = node.options<fb::While>();
  Operands state = arguments_from(node, 0);
  const int count = node.input_count();
  const fb::Subgraph& saved = node.reader().subgraph(options.body_subgraph());
  const Shape entering = node.reader().numbers(saved.inputs());
  const Shape leaving = node.reader().numbers(saved.outputs());
  node.require(std::ssize(entering) == count && std::ssize(leaving) == count && node.output_count() == count,
               "its body must take and give {} values", count);
  std::vector<int> carried;
  Values initial;
  for (int i = 0; i < count; ++i) {
    if (entering[i] == leaving[i]) continue;
    carried.push_back(i);
    initial.push_back(tensor_of(node, state[i]));
  }
  node.require(!carried.empty(), "its body changes nothing");
  const auto goes_on = [&](Draft& draft, const Operands& values) {
    const ValueId answer = tensor_of(node, call(node, options.cond_subgraph(), draft, values, 1)[0]);
    return Composer(draft.builder()).reshape_to(answer, {});
  };
  Draft& outer = node.subgraph().draft();
  const auto body = [&](Draft& draft, const Values& inputs) {
    Operands arguments = state;
    for (const int i : carried) arguments[i] = {};
    arguments = brought(arguments, draft, outer);
    for (size_t i = 0; i < carried.size(); ++i) arguments[carried[i]] = {inputs[2 + i]};
    const Operands next = call(node, options.body_subgraph(), draft, arguments, count);
    Values results{goes_on(draft, next)};
    for (const int i : carried) results.push_back(tensor_of(node, next[i]));
    return results;
  };
  const Values last = add_loop(outer, node.index(kToEnd), goes_on(outer, state), initial, body);
  for (size_t i = 0; i < carried.size(); ++i) state[carried[i]] = {last[i]};
  for (int output = 0; output < count; ++output) node.set_operand(output, state[output]);
}

void lower_call_once(Lowering& node) {
  Variables& variables = node.subgraph().state().variables;
  variables.initialize(
      [&] { call(node, node.options<fb::CallOnce>().subgraph(), node.subgraph().draft(), {}, 0); });
}

void lower_var_handle(Lowering& node) {
  const auto& options = node.options<fb::VarHandle>();
  const std::string container = node.reader().text(options.container());
  const std::string name = node.reader().text(options.shared_name());
  node.set_operand(0, {.variable = &node.subgraph().state().variables.named(
                           container.empty() ? name : container + '/' + name)});
}

Variable& variable_of(Lowering& node) {
  Variable* variable = node.operand(0).variable;
  node.require(variable != nullptr, "input 0 must be a variable's handle");
  return *variable;
}

void lower_read_variable(Lowering& node) {
  const fb::Tensor& declared = node.output_tensor();
  node.result(node.subgraph().state().variables.read(variable_of(node), node.subgraph().draft(),
                                                     dtype_of(declared), node.reader().shape_of(declared)));
}

void lower_assign_variable(Lowering& node) {
  node.subgraph().state().variables.write(variable_of(node), node.subgraph().draft(), node.input(1));
}

}  // namespace

std::vector<LoweringDef> control_flow_lowerings() {
  return {
      {.op = "ASSIGN_VARIABLE",
       .lower = lower_assign_variable,
       .limits = "Not inside IF or WHILE. A variable keeps one shape."},
      {"CALL_ONCE", lower_call_once},
      {"IF", lower_if},
      {"READ_VARIABLE", lower_read_variable},
      {"STABLEHLO_COMPOSITE", lower_composite},
      {"VAR_HANDLE", lower_var_handle},
      {"WHILE", lower_while},
  };
}

}  // namespace npurt::tflite
