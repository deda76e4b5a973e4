#include "runtime/plans/shared_kernels.h"

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/plans/buffer_lifetimes.h"

namespace npurt {
namespace {

class Signature : public StepSignature {
 public:
  Signature(const Plan& plan, const Step& step) {
    add({static_cast<int64_t>(step.kind), static_cast<int64_t>(step.stage), step.on_device ? 1 : 0,
         std::ssize(step.inputs)});
    for (const Access& access : step.inputs) add_access(access);
    if (step.node >= 0) add_node(plan, plan.graph.nodes[step.node]);
    if (step.program) add_program(*step.program);
    // A device may keep a buffer in a narrower dtype than its loads and stores have.
    for (const ValueId buffer : buffers) add({static_cast<int64_t>(plan.graph.dtype(buffer))});
  }

 private:
  void add(std::initializer_list<int64_t> more) { numbers.insert(numbers.end(), more); }

  void add_size(const Dim& size) {
    add({size.constant(), size.is_constant() ? 1 : 0});
    if (!size.is_constant()) open_sizes.push_back(size);
  }

  void add_sizes(const Dims& sizes) {
    add({std::ssize(sizes)});
    for (const Dim& size : sizes) add_size(size);
  }

  void add_buffer(ValueId buffer) {
    if (buffer == kNoValue) return add({-1});
    const auto number = std::ranges::find(buffers, buffer) - buffers.begin();
    if (number == std::ssize(buffers)) buffers.push_back(buffer);
    add({number});
  }

  void add_access(const Access& access) {
    add_buffer(access.buffer);
    add_size(access.offset);
    add({std::ssize(access.axes)});
    for (const Factors& axis : access.axes) {
      add({std::ssize(axis)});
      for (const Factor& factor : axis) add_size(factor.size), add_size(factor.stride);
    }
  }

  void add_node(const Plan& plan, const Node& node) {
    add({std::bit_cast<intptr_t>(node.op)});
    for (const std::vector<ValueId>* values : {&node.inputs, &node.outputs}) {
      add({std::ssize(*values)});
      for (const ValueId value : *values) {
        add_buffer(value);
        if (value == kNoValue) continue;
        add({static_cast<int64_t>(plan.graph.dtype(value))});
        add_sizes(plan.graph.dims(value));
        add_sizes(plan.base_dims(value));
      }
    }
  }

  void add_program(const dvm::Program& program) {
    add({program.row_axes, std::ssize(program.spaces), std::ssize(program.addresses)});
    add_sizes(program.axes);
    for (const std::vector<int>& space : program.spaces) {
      add({std::ssize(space)});
      numbers.insert(numbers.end(), space.begin(), space.end());
    }
    for (const dvm::Address& address : program.addresses) {
      add_buffer(address.buffer);
      add_size(address.offset);
      add_sizes(address.strides);
    }
    for (const dvm::Instruction& i : program.code) {
      add({static_cast<int64_t>(i.opcode), static_cast<int64_t>(i.dtype), i.space, i.operands[0],
           i.operands[1], i.operands[2], i.address, std::bit_cast<int64_t>(i.immediate)});
    }
  }
};

bool shares_launch(const std::vector<Step>& steps, size_t index) {
  return (index > 0 && steps[index - 1].launch == steps[index].launch) ||
         (index + 1 < steps.size() && steps[index + 1].launch == steps[index].launch);
}

bool have_same_settings(const Node& a, const Node& b) {
  return a.attributes == b.attributes && a.parameters == b.parameters;
}

struct Original {
  int step;
  Dims open_sizes;
  std::vector<ValueId> buffers;
};

}  // namespace

StepSignature signature_of(const Plan& plan, const Step& step) { return Signature(plan, step); }

std::vector<SharedKernel> find_shared_kernels(const Plan& plan) {
  std::vector<SharedKernel> shared(plan.steps.size());
  std::map<Shape, std::vector<Original>> originals;
  for (int index = 0; index < std::ssize(shared); ++index) {
    const Step& step = plan.steps[index];
    if (step.producer || is_transfer(step) || shares_launch(plan.steps, index)) continue;
    StepSignature own = signature_of(plan, step);
    std::vector<Original>& alike = originals[std::move(own.numbers)];
    const auto found = std::ranges::find_if(alike, [&](const Original& original) {
      const Step& other = plan.steps[original.step];
      return original.open_sizes == own.open_sizes && other.kernel == step.kernel &&
             (step.node < 0 || have_same_settings(plan.graph.nodes[other.node], plan.graph.nodes[step.node]));
    });
    if (found == alike.end()) {
      alike.push_back({index, std::move(own.open_sizes), std::move(own.buffers)});
      continue;
    }
    shared[index].original = found->step;
    for (size_t i = 0; i < own.buffers.size(); ++i)
      shared[index].buffers.emplace_back(found->buffers[i], own.buffers[i]);
  }
  return shared;
}

}  // namespace npurt
