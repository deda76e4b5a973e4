#include "runtime/execute/loop_runner.h"

#include <algorithm>

#include "base/checked.h"
#include "base/stop_signal.h"
#include "formats/element.h"

namespace npurt {
namespace {

// The trip count and the condition come before the carried values.
constexpr size_t kFirstCarried = 2;

int64_t single_element(const Node& node, const Tensor& tensor, std::string_view what) {
  if (tensor.count() != 1) {
    fail(ErrorCode::kInvalidArgument, "{}: the {} is {}, not one element", node_label(node), what,
         shape_text(tensor.shape));
  }
  return load_int(tensor.dtype, tensor.data, 0);
}

}  // namespace

LoopRunner::LoopRunner(const Node& node, const Program& body, ExecutionContext& bench)
    : node_(node),
      graph_(body.graph()),
      carried_(node.attributes.integer("carried")),
      body_(body, bench),
      results_(graph_.outputs.size()),
      inputs_(node.inputs.size()) {
  if (graph_.inputs.size() != node.inputs.size() || graph_.outputs.size() != node.outputs.size() + 1 ||
      carried_ > node.outputs.size() || kFirstCarried + carried_ > node.inputs.size()) {
    fail(ErrorCode::kInvalidModel, "{}: the body does not match the node's operands", node_label(node));
  }
  stacks_.resize(node.outputs.size() - carried_);
  const auto declared_shape = [&](size_t input) {
    return Shape(graph_.inputs[input].dims ? graph_.inputs[input].dims->size() : 0, 1);
  };
  inputs_[0] = {DType::kI64, declared_shape(0), reinterpret_cast<std::byte*>(&iteration_)};
  inputs_[1] = {DType::kBool, declared_shape(1), &condition_};
}

void LoopRunner::run(std::span<Tensor> slots) {
  const int64_t trips = single_element(node_, slots[node_.inputs[0]], "trip count");
  bool go_on = single_element(node_, slots[node_.inputs[1]], "condition") != 0;
  for (size_t i = kFirstCarried; i < inputs_.size(); ++i) inputs_[i] = slots[node_.inputs[i]];

  for (iteration_ = 0; iteration_ < trips && go_on; ++iteration_) {
    poll_stop();
    results_.begin(inputs_);
    body_.run(inputs_, results_);
    const std::vector<Tensor>& results = results_.tensors();
    go_on = single_element(node_, results[0], "condition") != 0;
    std::copy_n(results.begin() + 1, carried_, inputs_.begin() + kFirstCarried);
    for (size_t i = 0; i < stacks_.size(); ++i) push(stacks_[i], results[1 + carried_ + i], iteration_);
  }

  for (size_t i = 0; i < carried_; ++i) slots[node_.outputs[i]] = inputs_[kFirstCarried + i];
  for (size_t i = 0; i < stacks_.size(); ++i) {
    if (iteration_ == 0) start_empty(stacks_[i], graph_.outputs[1 + carried_ + i]);
    Tensor& output = slots[node_.outputs[carried_ + i]] = stacks_[i].item;
    output.shape.insert(output.shape.begin(), iteration_);
    output.data = stacks_[i].bytes.data();
  }
}

void LoopRunner::push(Stack& stack, const Tensor& item, int64_t iteration) const {
  if (iteration == 0) {
    stack.item = item;
  } else if (item.shape != stack.item.shape || item.dtype != stack.item.dtype) {
    fail(ErrorCode::kInvalidArgument, "{}: a scan output changes from {} to {}", node_label(node_),
         shape_text(stack.item.shape), shape_text(item.shape));
  }
  const int64_t count = item.count();
  const int64_t held = byte_size(item.dtype, iteration * count);
  const int64_t needed = byte_size(item.dtype, checked_mul(iteration + 1, count));
  if (needed > stack.bytes.size()) {
    AlignedBuffer larger(std::max(needed, 2 * held));
    std::copy_n(stack.bytes.data(), held, larger.data());
    stack.bytes = std::move(larger);
  }
  if (dtype_bits(item.dtype) >= 8) {
    std::ranges::copy(item.bytes(), stack.bytes.data() + held);
    return;
  }
  std::fill(stack.bytes.data() + held, stack.bytes.data() + needed, std::byte{0});
  for (int64_t i = 0; i < count; ++i) {
    store_bits(item.dtype, stack.bytes.data(), iteration * count + i, load_bits(item.dtype, item.data, i));
  }
}

// With no iteration, the body's declaration is all there is to go by.
void LoopRunner::start_empty(Stack& stack, const Port& port) const {
  stack.item = {port.dtype, {}};
  if (!port.dims) return;
  for (const DeclaredDim& dim : *port.dims) stack.item.shape.push_back(std::max<int64_t>(dim.size, 0));
}

}  // namespace npurt
