#include "runtime/execute/frame.h"

#include <algorithm>
#include <functional>

namespace npurt {

Frame::Frame(const LinearGraph& linear, ExecutionContext& context)
    : linear_(linear), context_(context), values_(linear.graph->inputs.size() + 1) {}

FrameValue& Frame::define(int variable) {
  FrameValue& value = values_[variable];
  value.block = {};
  if (const int last_use = linear_.variables[variable].last_use; last_use != Variable::kForEver) {
    dying_.emplace_back(last_use, variable);
    std::ranges::push_heap(dying_, std::greater());
  }
  return value;
}

void Frame::release_before(int position) {
  for (; !dying_.empty() && dying_.front().first < position; dying_.pop_back()) {
    values_[dying_.front().second].block = {};
    std::ranges::pop_heap(dying_, std::greater());
  }
}

// It takes time for what is held, not for all variables, as a model's run starts with it.
void Frame::release_all() {
  release_before(Variable::kForEver);
  for (size_t input = 0; input < linear_.graph->inputs.size(); ++input) values_[input].block = {};
  for (const int variable : linear_.lasting) values_[variable].block = {};
}

void Frame::move_to(int variable, const Device* device) {
  FrameValue& value = values_[variable];
  if (value.device == device) return;
  const int64_t bytes = std::ssize(value.tensor.bytes());
  const BlockPool::Hold copy = context_.blocks.take(bytes, device);
  context_.copy_now(copy.buffer().start(), value.location(), bytes);
  value.block = copy;
  value.device = device;
  value.tensor.data = copy.buffer().start().address();
}

bool Frame::fetch(int variable) {
  if (has_elements) move_to(variable, nullptr);
  return has_elements;
}

}  // namespace npurt
