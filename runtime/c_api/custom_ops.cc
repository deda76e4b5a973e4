// The C API's functions on custom ops, and the calls into the host's.
#include <algorithm>

#include "runtime/c_api/boundary.h"
#include "runtime/c_api/caller_layout.h"
#include "runtime/c_api/handles.h"

namespace npurt {
namespace {

// What the host is given, and what stands behind it.
struct Call : npurt_op_call {
  Call(const CustomNode& use, std::span<const Tensor> inputs, std::span<const Tensor> outputs)
      : npurt_op_call{use.name.c_str(), use.version, inputs.size(), outputs.size()},
        use(use),
        inputs(inputs),
        outputs(outputs) {}

  static const Call& of(const npurt_op_call* call) {
    return static_cast<const Call&>(*non_null(call, "call"));
  }

  const CustomNode& use;
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  std::span<std::optional<Tensor>> described;  // Only for a shape function.
};

npurt_tensor to_c(const Tensor* tensor, bool with_data) {
  npurt_tensor result = NPURT_TENSOR_INIT;
  result.rank = NPURT_ANY_RANK;
  if (tensor == nullptr || tensor->data == nullptr) return result;
  result.dtype = static_cast<int32_t>(tensor->dtype);
  result.rank = tensor->rank();
  result.sizes = tensor->shape.data();
  result.data = with_data ? tensor->data : nullptr;
  result.byte_size = byte_size(tensor->dtype, tensor->count());
  return result;
}

void throw_if_failed(npurt_status* status, bool is_shape) {
  const std::unique_ptr<npurt_status, void (*)(npurt_status*)> owned(status, npurt_status_free);
  if (!owned) return;
  int32_t code = npurt_status_code(status);
  // Planning takes this code alone for sizes that do not suit.
  if (is_shape && code != NPURT_OUT_OF_MEMORY) code = NPURT_INVALID_ARGUMENT;
  fail(static_cast<ErrorCode>(code), "{}", npurt_status_message(status));
}

void call_shape(const npurt_custom_op& op, const CustomNode& use, std::span<const Tensor> inputs,
                std::span<Tensor> outputs) {
  std::vector<std::optional<Tensor>> described(outputs.size());
  Call call(use, inputs, outputs);
  call.described = described;
  throw_if_failed(op.shape(op.context, &call), true);
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (!described[index])
      fail(kInvalid, "the shape function did not describe output {}; call npurt_op_describe_output", index);
    outputs[index] = std::move(*described[index]);
  }
}

CustomOp from_c(const npurt_custom_op& op) {
  const std::string_view name = non_null(op.name, "op->name");
  const size_t dot = name.rfind('.');
  if (dot == name.npos || dot == 0 || dot + 1 == name.size())
    fail(kInvalid, "'{}' is no name for an op; give its domain too, as in 'com.example.Scale'", name);
  non_null(op.compute, "op->compute");
  CustomOp result{std::string(name)};
  result.compute = [op](const CustomNode& use, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs) {
    Call call(use, inputs, outputs);
    throw_if_failed(op.compute(op.context, &call), false);
  };
  if (op.shape != nullptr) result.shape = std::bind_front(call_shape, op);
  return result;
}

void check_output(const Call& call, size_t index) {
  if (index >= call.output_count)
    fail(kInvalid, "there is no output {}: the node has {}", index, call.output_count);
}

}  // namespace
}  // namespace npurt

using namespace npurt;

npurt_status* npurt_options_add_op(npurt_options* options, const npurt_custom_op* op) {
  return guarded([&] {
    check_struct(non_null(op, "op"), sizeof *op, "op");
    CustomOp added = from_c(*op);
    if (find_custom_op(non_null(options, "options")->custom_ops, added.name) != nullptr)
      fail(kInvalid, "the op '{}' has been added already", added.name);
    options->custom_ops.push_back(std::move(added));
  });
}

npurt_status* npurt_op_input(const npurt_op_call* call, size_t index, npurt_tensor* tensor) {
  return guarded([&] {
    const Call& own = Call::of(call);
    write_struct(tensor,
                 to_c(index < own.inputs.size() ? &own.inputs[index] : nullptr, own.described.empty()),
                 "tensor");
  });
}

npurt_status* npurt_op_attribute(const npurt_op_call* call, const char* name, npurt_tensor* tensor) {
  return guarded([&] {
    const auto& attributes = Call::of(call).use.attributes;
    const auto found =
        std::ranges::find(attributes, non_null(name, "name"), &std::pair<std::string, Tensor>::first);
    write_struct(tensor, to_c(found != attributes.end() ? &found->second : nullptr, true), "tensor");
  });
}

npurt_status* npurt_op_describe_output(npurt_op_call* call, size_t index, const npurt_tensor* tensor) {
  return guarded([&] {
    const Call& own = Call::of(call);
    if (own.described.empty()) fail(kInvalid, "only a shape function describes outputs");
    check_output(own, index);
    const CallerLayout layout = layout_of(read_struct(tensor, "tensor"));
    if (!layout.is_plain) fail(ErrorCode::kUnsupported, "the outputs of a custom op are plain and dense");
    own.described[index] = Tensor{layout.desc.dtype, layout.desc.base_sizes};
  });
}

npurt_status* npurt_op_output(const npurt_op_call* call, size_t index, npurt_tensor* tensor) {
  return guarded([&] {
    const Call& own = Call::of(call);
    if (!own.described.empty()) fail(kInvalid, "a shape function has no outputs yet");
    check_output(own, index);
    write_struct(tensor, to_c(&own.outputs[index], true), "tensor");
  });
}
