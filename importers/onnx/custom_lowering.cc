#include "importers/onnx/custom_lowering.h"

#include <algorithm>

#include "formats/element.h"
#include "importers/onnx/scope.h"

namespace npurt::onnx {
namespace {

// Stands in for open sizes, as it does when a model is first planned.
constexpr int64_t kGuessedSize = 64;

Tensor attribute_tensor(const Lowering& node, const AttributeProto& attribute) {
  using Type = AttributeProto::Type;
  switch (attribute.type) {
    case Type::kInt:
      return from_ints(DType::kI64, {}, {attribute.integer});
    case Type::kInts:
      return from_ints(DType::kI64, {std::ssize(attribute.integers)}, attribute.integers);
    case Type::kFloat:
      return from_doubles(DType::kF32, {}, {attribute.real});
    case Type::kFloats:
      return from_doubles(DType::kF32, {std::ssize(attribute.reals)}, attribute.reals);
    case Type::kString:
      return Tensor::copy_of(DType::kU8, {std::ssize(attribute.text)},
                             std::as_bytes(std::span(attribute.text)));
    case Type::kTensor:
    case Type::kSparseTensor:
      return node.tensor(attribute.name);
    default:
      node.refuse("the attribute '{}' is no number, list of numbers, string or tensor", attribute.name);
  }
}

// Empty where the op cannot tell.
std::vector<Value> asked_outputs(const CustomOp& op, const CustomNode& node,
                                 std::span<const Value* const> inputs, int count) {
  const auto has_rank = [](const Value* input) { return input == nullptr || input->dims; };
  if (!op.compute || (op.shape && !std::ranges::all_of(inputs, has_rank))) return {};
  bool guessed = false;
  try {
    std::vector<Value> outputs = custom_outputs(op, node, inputs, count, [&](const Dim& dim) {
      guessed |= !dim.is_constant();
      return dim.is_constant() ? dim.constant() : kGuessedSize;
    });
    for (Value& output : outputs) {
      if (guessed) std::ranges::fill(*output.dims, Dim::symbol(0));
    }
    return outputs;
  } catch (const Error& error) {
    if (!guessed || error.code() != ErrorCode::kInvalidArgument) throw;
    return {};
  }
}

Value declared_output(const ValueInfoProto* info, DType fallback) {
  Value output{.dtype = info != nullptr && info->type != 0 ? to_dtype(info->type) : fallback};
  if (info == nullptr || !info->dims) return output;
  output.dims.emplace();
  for (const DeclaredDim& dim : *info->dims)
    output.dims->push_back(dim.size >= 0 ? Dim(dim.size) : Dim::symbol(0));
  return output;
}

}  // namespace

std::string custom_op_name(const NodeProto& node) {
  return fmt::format("{}.{}", node.domain.empty() ? "ai.onnx" : node.domain, node.op);
}

void lower_custom(Lowering& node, const NodeProto& proto, const CustomOp& op,
                  std::span<const ValueInfoProto* const> declared) {
  GraphBuilder& builder = node.scope().draft().builder();
  CustomNode use{node.scope().current_node(), node.opset(), {}};
  std::vector<ValueId> operands;
  for (const AttributeProto& attribute : proto.attributes) {
    use.attributes.emplace_back(attribute.name, attribute_tensor(node, attribute));
    operands.push_back(builder.constant(use.attributes.back().second));
  }
  std::vector<ValueId> given = node.inputs();
  while (!given.empty() && given.back() == kNoValue) given.pop_back();
  std::vector<const Value*> inputs;
  for (const ValueId input : given) {
    operands.push_back(input);
    inputs.push_back(input != kNoValue ? &node.scope().draft().graph().values[input] : nullptr);
  }

  std::vector<Value> outputs = asked_outputs(op, use, inputs, node.output_count());
  const DType fallback = !inputs.empty() && inputs[0] != nullptr ? inputs[0]->dtype : DType::kF32;
  while (outputs.size() < declared.size())
    outputs.push_back(declared_output(declared[outputs.size()], fallback));
  node.set_outputs(node.add_multi(kCustomOpName, std::move(operands), custom_attributes(op, use, outputs),
                                  node.output_count()));
}

}  // namespace npurt::onnx
