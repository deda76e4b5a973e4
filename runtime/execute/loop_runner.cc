#include "runtime/execute/loop_runner.h"

#include <algorithm>

#include "base/checked.h"
#include "base/stop_signal.h"
#include "formats/element.h"

namespace npurt {
namespace {

int64_t single_element(const Node& node, Frame& frame, int variable, DType dtype, std::string_view what) {
  frame.fetch(variable);
  const Tensor& tensor = frame[variable].tensor;
  if (tensor.count() != 1 || tensor.dtype != dtype) {
    fail(kInvalid, "{}: the {} is {} {}, not one {}", node_label(node), what, dtype_name(tensor.dtype),
         shape_text(tensor.shape), dtype_name(dtype));
  }
  return load_int(tensor.dtype, tensor.data, 0);
}

}  // namespace

LoopRunner::LoopRunner(const Instruction& loop, const Planner& body, ExecutionContext& context,
                       PlanCache& plans)
    : loop_(loop),
      linear_(body.linear()),
      carried_(linear_.carried),
      context_(context),
      body_(body, context, plans),
      stacks_(loop.outputs.size() - carried_) {
  const auto declared_shape = [&](size_t input) {
    const Port& port = linear_.graph->inputs[input];
    return Shape(port.dims ? port.dims->size() : 0, 1);
  };
  counter_.tensor = {DType::kI64, declared_shape(0)};
  condition_.tensor = {DType::kBool, declared_shape(1), &true_};
  body_.frame().grow();
}

// Each has memory of its own, since the body may pass it on as a carried value.
void LoopRunner::set_counter(int64_t iteration) {
  FrameValue& counter = body_.frame().define(0) = counter_;
  counter.block = context_.blocks.take(sizeof(iteration), nullptr);
  counter.tensor.data = counter.block.buffer().start().address();
  *counter.tensor.as<int64_t>() = iteration;
}

void LoopRunner::run(Frame& outer, int position) {
  const Node& node = *loop_.node;
  const int64_t trips = single_element(node, outer, loop_.inputs[0], DType::kI64, "trip count");
  bool go_on = single_element(node, outer, loop_.inputs[1], DType::kBool, "condition") != 0;
  Frame& frame = body_.frame();
  frame.release_all();
  frame.assign(1, condition_);
  const auto enter = [&](size_t input, const FrameValue& value) {
    FrameValue& own = frame.define(static_cast<int>(input)) = value;
    own.origin = -1;
    // A carried count would otherwise be planned for again when it is 0, 1 or negative, though it may decide
    // nothing.
    own.follows_from_sizes &= input >= kFirstCarried + carried_;
  };
  for (size_t i = kFirstCarried + carried_; i < loop_.inputs.size(); ++i) enter(i, outer[loop_.inputs[i]]);

  int64_t iteration = 0;
  // A carried value is handed over, not shared, as only its sole holder may update it in place.
  const auto take_carried = [&](size_t i, const auto& to) {
    Frame& from = iteration == 0 ? outer : frame;
    const int variable = iteration == 0 ? loop_.inputs[kFirstCarried + i] : linear_.results[1 + i];
    to(from[variable]);
    from.release(variable);
  };
  for (; iteration < trips && go_on; ++iteration) {
    poll_stop();
    set_counter(iteration);
    for (size_t i = 0; i < carried_; ++i)
      take_carried(i, [&](const FrameValue& value) { enter(kFirstCarried + i, value); });
    body_.run_from(iteration == 0 ? 0 : linear_.repeat_from, nullptr);
    go_on = single_element(node, frame, linear_.results[0], DType::kBool, "condition") != 0;
    for (size_t i = 0; i < stacks_.size(); ++i) {
      frame.fetch(linear_.results[1 + carried_ + i]);
      push(stacks_[i], frame[linear_.results[1 + carried_ + i]], iteration);
      frame.release(linear_.results[1 + carried_ + i]);
    }
  }

  const auto leave = [&](size_t output, const FrameValue& value) -> FrameValue& {
    FrameValue& own = outer.define(loop_.outputs[output]) = value;
    own.origin = position;
    own.follows_from_sizes = false;
    return own;
  };
  for (size_t i = 0; i < carried_; ++i) take_carried(i, [&](const FrameValue& value) { leave(i, value); });
  for (size_t i = 0; i < stacks_.size(); ++i) {
    if (iteration == 0) start_empty(stacks_[i], linear_.graph->outputs[1 + carried_ + i]);
    Shape& shape = leave(carried_ + i, stacks_[i]).tensor.shape;
    shape.insert(shape.begin(), iteration);
    stacks_[i].block = {};
  }
  frame.release_all();
}

void LoopRunner::push(FrameValue& stack, const FrameValue& value, int64_t iteration) const {
  const Tensor& item = value.tensor;
  if (iteration == 0) {
    stack.tensor = item;
  } else if (item.shape != stack.tensor.shape || item.dtype != stack.tensor.dtype) {
    fail(kInvalid, "{}: a scan output changes from {} to {}", node_label(*loop_.node),
         shape_text(stack.tensor.shape), shape_text(item.shape));
  }
  const int64_t count = item.count();
  const int64_t held = byte_size(item.dtype, iteration * count);
  const int64_t needed = byte_size(item.dtype, checked_mul(iteration + 1, count));
  if (iteration == 0 || !stack.block.extend(held, needed)) {
    const BlockPool::Hold larger = context_.blocks.take(needed, nullptr, held);
    std::copy_n(stack.tensor.data, held, larger.buffer().start().address());
    stack.block = larger;
    stack.tensor.data = larger.buffer().start().address();
  }
  std::byte* bytes = stack.tensor.data;
  if (dtype_bits(item.dtype) >= 8) {
    std::ranges::copy(item.bytes(), bytes + held);
    return;
  }
  std::fill(bytes + held, bytes + needed, std::byte{0});
  for (int64_t i = 0; i < count; ++i)
    store_bits(item.dtype, bytes, iteration * count + i, load_bits(item.dtype, item.data, i));
}

// With no iteration, the body's declaration is all there is to go by.
void LoopRunner::start_empty(FrameValue& stack, const Port& port) const {
  stack.tensor = {port.dtype, {}};
  if (!port.dims) return;
  for (const DeclaredDim& dim : *port.dims) stack.tensor.shape.push_back(std::max<int64_t>(dim.size, 0));
}

}  // namespace npurt
