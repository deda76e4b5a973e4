#include "backends/cpu/vm/link_idioms.h"

#include <cmath>
#include <optional>
#include <utility>

#include "formats/element.h"

namespace npurt::cpu {
namespace {

using dvm::Opcode;

bool is_plain_link(const VmOp& op, Opcode opcode) {
  return op.kind == VmOp::Kind::kLink && op.link.opcode == opcode && op.link.idiom == Idiom::kNone;
}

std::optional<float> number_in(const VmOp& op) {
  if (op.kind != VmOp::Kind::kConstant || op.dtype != DType::kF32) return std::nullopt;
  const auto number = static_cast<float>(load_double(op.dtype, op.constant.data(), 0));
  return std::isnan(number) ? std::nullopt : std::optional(number);
}

void embed_number(const std::vector<VmOp>& ops, VmOp& op) {
  if (op.in[1] < 0 || op.in[2] >= 0) return;
  for (const int side : {1, 0}) {
    const std::optional<float> number = number_in(ops[op.in[side]]);
    if (!number) continue;
    op.in = {op.in[1 - side], -1, -1};
    op.link.reversed = side == 0;
    op.link.operand = Link::kNumber;
    op.link.numbers[0] = *number;
    return;
  }
}

// x min(max(x slope + offset, lowest), highest)
void match_hard_swish(const std::vector<VmOp>& ops, VmOp& op) {
  if (!is_plain_link(op, Opcode::kMul) || op.in[1] < 0) return;
  constexpr std::array kRamp{Opcode::kMul, Opcode::kAdd, Opcode::kMaximum, Opcode::kMinimum};
  for (const int side : {0, 1}) {
    Link link{.opcode = Opcode::kMul, .idiom = Idiom::kHardSwish, .operand = Link::kNumber};
    int value = op.in[side];
    size_t left = kRamp.size();
    for (; left > 0 && is_plain_link(ops[value], kRamp[left - 1]) && ops[value].link.operand == Link::kNumber;
         value = ops[value].in[0]) {
      link.numbers[--left] = ops[value].link.numbers[0];
    }
    if (left > 0 || value != op.in[1 - side]) continue;
    op.in = {value, -1, -1};
    op.link = link;
    return;
  }
}

// x < 0 ? x slope : x
void match_leaky_relu(const std::vector<VmOp>& ops, VmOp& op) {
  if (!is_plain_link(op, Opcode::kSelect)) return;
  const VmOp& test = ops[op.in[0]];
  VmOp product = ops[op.in[1]];
  const int x = op.in[2];
  if (product.in[1] == x) std::swap(product.in[0], product.in[1]);
  if (!is_plain_link(test, Opcode::kLess) || test.link.operand != Link::kNumber || test.link.reversed ||
      test.link.numbers[0] != 0 || test.in[0] != x || !is_plain_link(product, Opcode::kMul) ||
      product.in[0] != x)
    return;
  op.in = product.in;
  op.link = product.link;
  op.link.idiom = Idiom::kLeakyRelu;
}

}  // namespace

void link_idioms(std::vector<VmOp>& ops) {
  for (VmOp& op : ops) {
    if (op.kind != VmOp::Kind::kLink) continue;
    embed_number(ops, op);
    match_hard_swish(ops, op);
    match_leaky_relu(ops, op);
  }
}

}  // namespace npurt::cpu
