#include "importers/onnx/lowering.h"

#include "graph/compose/folding.h"
#include "graph/op_def.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

using Type = AttributeProto::Type;

const AttributeProto& typed(const Lowering& node, std::string_view name, Type type, std::string_view kind) {
  const AttributeProto& attribute = node.attribute(name);
  node.require(attribute.type == type, "the attribute '{}' must be {}", name, kind);
  return attribute;
}

}  // namespace

Lowering::Lowering(Scope& scope, const NodeProto& node, int opset)
    : Composer(scope.draft().builder()), scope_(scope), node_(node), opset_(opset) {
  // Models ask IsInf whether a half type would overflow, and name a precision to have its roundings.
  if (node.op == "IsInf" || (node.op == "QuantizeLinear" && integer("precision", 0) != 0)) keep_roundings();
}

Lowering::~Lowering() = default;

std::string_view Lowering::op() const { return stand_in_ ? stand_in_->op : node_.op; }
int Lowering::input_count() const {
  return static_cast<int>(stand_in_ ? stand_in_->inputs.size() : node_.inputs.size());
}
int Lowering::output_count() const { return static_cast<int>(node_.outputs.size()); }

bool Lowering::has(int input) const {
  if (stand_in_) return input < input_count() && stand_in_->inputs[input] != kNoValue;
  // A function's input is nothing where the call leaves it out.
  return input < input_count() && !node_.inputs[input].empty() &&
         scope_.find(node_.inputs[input]).kind != Operand::Kind::kNothing;
}

Operand Lowering::operand(int input) {
  if (!has(input)) return {};
  return stand_in_ ? Operand::of(stand_in_->inputs[input]) : scope_.find(node_.inputs[input]);
}

ValueId Lowering::input(int input) {
  require(has(input), "input {} is missing", input);
  return operand(input).tensor();
}

ValueId Lowering::optional_input(int input) { return has(input) ? this->input(input) : kNoValue; }

std::vector<ValueId> Lowering::inputs() {
  std::vector<ValueId> values;
  for (int input = 0; input < input_count(); ++input) values.push_back(optional_input(input));
  return values;
}

std::optional<Tensor> Lowering::folded_input(int input) {
  std::optional<Tensor> here = folded_tensor(*this, this->input(input));
  return here || stand_in_ ? here : scope_.folded(node_.inputs[input]);
}

bool Lowering::wants(int output) const { return output < output_count() && !node_.outputs[output].empty(); }

void Lowering::set_operand(int output, Operand operand) {
  if (!wants(output)) return;
  if (stand_in_) {
    stand_in_->outputs[output] = operand.tensor();
  } else {
    scope_.define(node_.outputs[output], std::move(operand));
  }
}

void Lowering::set_output(int output, ValueId value) { set_operand(output, Operand::of(value)); }

void Lowering::set_outputs(std::span<const ValueId> values) {
  for (int output = 0; output < std::ssize(values); ++output) set_output(output, values[output]);
}

std::vector<ValueId> Lowering::lower_as(std::string_view op, std::vector<ValueId> inputs,
                                        std::string_view domain, int opset) {
  require(wants(0), "its first output has no name");
  Lowering other(scope_, node_, opset);
  other.stand_in_ = {op, std::move(inputs), std::vector<ValueId>(output_count(), kNoValue)};
  find_lowering(domain, op)->lower(other);
  for (int output = 0; output < output_count(); ++output) {
    require(!wants(output) || other.stand_in_->outputs[output] != kNoValue, "the op has no output {}",
            output);
  }
  return std::move(other.stand_in_->outputs);
}

bool Lowering::has_attribute(std::string_view name) const {
  return find_attribute(node_.attributes, name) != nullptr;
}

const AttributeProto& Lowering::attribute(std::string_view name) const {
  const AttributeProto* attribute = find_attribute(node_.attributes, name);
  require(attribute != nullptr, "the attribute '{}' is missing", name);
  return *attribute;
}

int64_t Lowering::integer(std::string_view name) const {
  return typed(*this, name, Type::kInt, "an integer").integer;
}

int64_t Lowering::integer(std::string_view name, int64_t fallback) const {
  return has_attribute(name) ? integer(name) : fallback;
}

double Lowering::real(std::string_view name) const {
  return typed(*this, name, Type::kFloat, "a float").real;
}

double Lowering::real(std::string_view name, double fallback) const {
  return has_attribute(name) ? real(name) : fallback;
}

std::string Lowering::text(std::string_view name) const {
  return std::string(typed(*this, name, Type::kString, "a string").text);
}

std::string Lowering::text(std::string_view name, std::string_view fallback) const {
  return has_attribute(name) ? text(name) : std::string(fallback);
}

DType Lowering::type(std::string_view name) const { return to_dtype(integer(name)); }

DType Lowering::type(std::string_view name, DType fallback) const {
  return integer(name, 0) == 0 ? fallback : type(name);
}

Tensor Lowering::tensor(std::string_view name) const {
  TensorReader& tensors = scope_.state().tensors;
  if (attribute(name).type == Type::kSparseTensor)
    return tensors.read(parse_sparse_tensor(attribute(name).text));
  return tensors.read(parse_tensor(typed(*this, name, Type::kTensor, "a tensor").text));
}

std::vector<int64_t> Lowering::integers(std::string_view name) const {
  if (!has_attribute(name)) return {};
  return typed(*this, name, Type::kInts, "a list of integers").integers;
}

std::vector<double> Lowering::reals(std::string_view name) const {
  if (!has_attribute(name)) return {};
  return typed(*this, name, Type::kFloats, "a list of floats").reals;
}

std::vector<std::string> Lowering::texts(std::string_view name) const {
  if (!has_attribute(name)) return {};
  const std::vector<std::string_view>& views = typed(*this, name, Type::kStrings, "a list of strings").texts;
  return {views.begin(), views.end()};
}

Attributes Lowering::attributes_for(std::string_view core_op) const {
  const OpDef* core = find_op(core_op);
  if (core == nullptr) fail(ErrorCode::kInternal, "there is no core op '{}'", core_op);
  Attributes attributes;
  for (const auto& [name, fallback] : core->defaults.entries()) {
    // Some exporters write an empty auto_pad, which ONNX Runtime takes for none.
    if (!has_attribute(name) || (name == "auto_pad" && text(name).empty())) continue;
    if (std::holds_alternative<int64_t>(fallback)) attributes.set(name, integer(name));
    if (std::holds_alternative<double>(fallback)) attributes.set(name, real(name));
    if (std::holds_alternative<std::string>(fallback)) attributes.set(name, text(name));
    if (std::holds_alternative<std::vector<int64_t>>(fallback)) attributes.set(name, integers(name));
    if (std::holds_alternative<std::vector<double>>(fallback)) attributes.set(name, reals(name));
  }
  return attributes;
}

void lower_directly(Lowering& node) {
  Attributes attributes = node.attributes_for(node.op());
  const int outputs = find_op(node.op())->outputs;
  node.set_outputs(node.add_multi(node.op(), node.inputs(), std::move(attributes), outputs));
}

}  // namespace npurt::onnx
