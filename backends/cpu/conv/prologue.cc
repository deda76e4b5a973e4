#include "backends/cpu/conv/prologue.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/vm/match_leaky_relu.h"
#include "fusion/layout/weight_layouts.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

struct PrologueProgram {
  int item_axis = -1;
  int block_axis = -1;
  // Addresses, or -1.
  int image = -1;
  int scales = -1;
  int shifts = -1;
  std::optional<float> slope;
  float lowest = -std::numeric_limits<float>::infinity();
  float highest = std::numeric_limits<float>::infinity();
};

// It reads the program backwards from its store.
class PrologueMatcher {
 public:
  explicit PrologueMatcher(const dvm::Program& program) : program_(program), code_(program.code) {}

  // `dims` are those of the blocked image that the program writes.
  std::optional<PrologueProgram> match(const Dims& dims) {
    const auto is_other = [](const dvm::Instruction& instruction) {
      return instruction.opcode == Opcode::kStore ||
             (instruction.dtype != DType::kF32 && instruction.opcode != Opcode::kLess);
    };
    if (std::any_of(code_.begin(), code_.end() - 1, is_other) || code_.back().dtype != DType::kF32 ||
        !find_axes(dims))
      return std::nullopt;
    value_ = operand(static_cast<int>(code_.size()) - 1, 0);
    if (!peel_leaky_relu()) {
      peel_bound(Opcode::kMinimum, found_.highest);
      peel_bound(Opcode::kMaximum, found_.lowest);
    }
    found_.shifts = peel_channels(Opcode::kAdd);
    found_.scales = peel_channels(Opcode::kMul);
    if (!loads(value_, stored().strides)) return std::nullopt;
    found_.image = code_[value_].address;
    return found_;
  }

 private:
  const dvm::Address& stored() const { return program_.addresses[code_.back().address]; }

  // The store meets each element once, so the axes that are neither items, blocks nor lanes are pixels.
  bool find_axes(const Dims& dims) {
    const Dim plane = product(Dims(dims.begin() + 2, dims.end()));
    const auto find = [&](const Dim& size, const Dim& stride) {
      for (int axis = 0; size != 1 && axis < std::ssize(program_.axes); ++axis) {
        if (program_.axes[axis] == size && stored().strides[axis] == stride) return axis;
      }
      return -1;
    };
    found_.item_axis = find(dims[0], dims[1] * plane);
    found_.block_axis = find(dims[1], plane);
    const int lane_axis = find(kBlock, 1);
    if (lane_axis < 0 || (found_.item_axis < 0 && dims[0] != 1) || (found_.block_axis < 0 && dims[1] != 1))
      return false;
    channel_strides_.assign(program_.axes.size(), 0);
    channel_strides_[lane_axis] = 1;
    if (found_.block_axis >= 0) channel_strides_[found_.block_axis] = kBlock;
    return stored().offset == 0 && product(program_.axes) == product(dims);
  }

  int operand(int instruction, int index) const { return unbroadcast_operand(code_, instruction, index); }

  // Items may be any distance apart.
  bool loads(int value, Dims strides) const {
    if (code_[value].opcode != Opcode::kLoad) return false;
    const Dims& own = program_.addresses[code_[value].address].strides;
    if (found_.item_axis >= 0) strides[found_.item_axis] = own[found_.item_axis];
    return own == strides;
  }

  bool is_number(int value) const {
    return code_[value].opcode == Opcode::kFull && !std::isnan(code_[value].immediate);
  }

  // If the value is `opcode` with an operand that passes the test, steps to the other and returns that one.
  template <typename Test>
  int peel(Opcode opcode, const Test& test) {
    for (int side = 0; code_[value_].opcode == opcode && side < 2; ++side) {
      const int taken = operand(value_, side);
      if (!test(taken)) continue;
      value_ = operand(value_, 1 - side);
      return taken;
    }
    return -1;
  }

  void peel_bound(Opcode opcode, float& bound) {
    const int number = peel(opcode, [&](int value) { return is_number(value); });
    if (number >= 0) bound = static_cast<float>(code_[number].immediate);
  }

  int peel_channels(Opcode opcode) {
    const int load = peel(opcode, [&](int value) { return loads(value, channel_strides_); });
    return load < 0 ? -1 : code_[load].address;
  }

  bool peel_leaky_relu() {
    const std::optional<LeakyRelu> leaky = match_leaky_relu(code_, value_);
    if (!leaky || !is_number(leaky->slope)) return false;
    found_.slope = static_cast<float>(code_[leaky->slope].immediate);
    value_ = leaky->x;
    return true;
  }

  const dvm::Program& program_;
  const std::vector<dvm::Instruction>& code_;
  Dims channel_strides_;
  int value_ = -1;
  PrologueProgram found_;
};

std::optional<PrologueProgram> match_prologue(const Plan& plan, const Step& first, const Step& second) {
  const ValueId input = plan.graph.nodes[second.node].inputs[0];
  if (first.kind != Step::Kind::kVector || !plan.blocked.contains(input) || second.inputs[0].offset != 0 ||
      !is_dense(second.inputs[0]))
    return std::nullopt;
  return PrologueMatcher(*first.program).match(plan.graph.dims(input));
}

}  // namespace

bool Prologue::matches(const Plan& plan, const Step& first, const Step& second) {
  return match_prologue(plan, first, second).has_value();
}

Prologue::Prologue(const PreparedStep& step, const BindContext& context) : map_(channel_map(step.isa)) {
  const PrologueProgram found = match_prologue(step.plan, *step.step.producer, step.step).value();
  const auto bind = [&](int index) -> Operand {
    if (index < 0) return {};
    const dvm::Address& address = step.step.producer->program->addresses[index];
    const auto stride = [&](int axis) {
      return axis < 0 ? 0 : address.strides[axis].evaluate(context.symbols);
    };
    return {address.buffer, address.offset.evaluate(context.symbols), stride(found.item_axis),
            stride(found.block_axis)};
  };
  image_ = bind(found.image);
  scales_ = bind(found.scales);
  shifts_ = bind(found.shifts);
  if (found.slope) slopes_.assign(kBlock, *found.slope);
  lowest_ = found.lowest;
  highest_ = found.highest;
}

const float* Prologue::Operand::at(std::byte* const* buffers, int64_t item, int64_t block) const {
  if (buffer == kNoValue) return nullptr;
  return reinterpret_cast<const float*>(buffers[buffer]) + offset + item * item_stride + block * block_stride;
}

const float* Prologue::plane(std::byte* const* buffers, int64_t item, int64_t block) const {
  return image_.at(buffers, item, block);
}

void Prologue::apply(std::byte* const* buffers, int64_t item, int64_t block, const float* from,
                     int64_t pixels, float* to) const {
  map_({from, to, pixels, scales_.at(buffers, item, block), shifts_.at(buffers, item, block),
        slopes_.empty() ? nullptr : slopes_.data(), lowest_, highest_});
}

}  // namespace npurt::cpu
