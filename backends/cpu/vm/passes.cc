#include "backends/cpu/vm/passes.h"

#include <algorithm>
#include <utility>

namespace npurt::cpu {
namespace {

using dvm::Opcode;
using Kind = VmOp::Kind;

// Each op has up to three inputs and one output or temporary.
constexpr size_t kMaxChainOps = kMaxChainOperands / 4;

bool holds(const std::vector<int>& list, int item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

// A chain, or one other op.
using Unit = std::vector<int>;

// A chain's ops vary along the same axes, so that none is computed for more elements than it has. Ops that
// do not depend on the open chain go before it, and its stores after it.
std::vector<Unit> form_units(const std::vector<VmOp>& ops, const std::vector<int>& order) {
  std::vector<Unit> units;
  Unit chain;
  std::vector<int> stores;
  const auto close = [&] {
    if (!chain.empty()) units.push_back(std::exchange(chain, {}));
    for (const int store : std::exchange(stores, {})) units.push_back({store});
  };
  for (const int index : order) {
    const VmOp& op = ops[index];
    const bool follows =
        std::any_of(op.in.begin(), op.in.end(), [&](int operand) { return holds(chain, operand); });
    if (op.kind == Kind::kLink) {
      if (!chain.empty() && (chain.size() == kMaxChainOps || ops[chain[0]].space != op.space ||
                             ops[chain[0]].varies != op.varies))
        close();
      chain.push_back(index);
    } else if (op.kind == Kind::kStore && follows) {
      stores.push_back(index);
    } else {
      if (follows) close();
      units.push_back({index});
    }
  }
  close();
  return units;
}

// Operands are numbered: inputs, outputs, temporaries.
void link_chain(const std::vector<VmOp>& ops, const Unit& unit, VmChain& chain) {
  for (const int index : unit) {
    for (const int operand : ops[index].in) {
      if (operand >= 0 && !holds(unit, operand) && !holds(chain.inputs, operand))
        chain.inputs.push_back(operand);
    }
  }
  std::vector<int> numbered = chain.inputs;
  for (const VmStep& output : chain.outputs) numbered.push_back(output.op);
  const auto number = [&](int op) {
    if (!holds(numbered, op)) numbered.push_back(op);
    return static_cast<uint8_t>(std::find(numbered.begin(), numbered.end(), op) - numbered.begin());
  };

  // Which results must be kept is known only when their last reader has been linked.
  std::vector<std::vector<Link>> links(unit.size());
  for (size_t i = 0; i < unit.size(); ++i) {
    const int accumulator = i == 0 ? -1 : unit[i - 1];
    Link link = ops[unit[i]].link;
    auto [a, b, c] = ops[unit[i]].in;
    if (b >= 0 && b == accumulator && a != b && c < 0 && link.idiom == Idiom::kNone) {
      std::swap(a, b);
      link.reversed = true;
    }
    if (a != accumulator) links[i].push_back({.opcode = Opcode::kLoad, .operand = number(a)});
    const bool squares = a == b && link.opcode == Opcode::kMul && link.idiom == Idiom::kNone;
    if (b >= 0) link.operand = squares ? Link::kAccumulator : number(b);
    if (c >= 0) link.second = number(c);
    links[i].push_back(link);
  }
  for (size_t i = 0; i < unit.size(); ++i) {
    chain.links.insert(chain.links.end(), links[i].begin(), links[i].end());
    if (holds(numbered, unit[i]))
      chain.links.push_back({.opcode = Opcode::kStore, .operand = number(unit[i])});
  }
}

// Hands out registers that are free from a value's definition to its last use. A result never shares an
// operand's, as the two may be laid out differently. Loads, which mostly read memory in place, have
// registers apart, so that those that are really used stay few and hot.
class Registers {
 public:
  int take(bool for_load, int now, int last_use) {
    auto free = std::find_if(all_.begin(), all_.end(),
                             [&](const Register& r) { return r.for_load == for_load && r.busy_until < now; });
    if (free == all_.end()) free = all_.insert(free, {for_load, 0});
    free->busy_until = std::max(now, last_use);
    return static_cast<int>(free - all_.begin());
  }
  int count() const { return static_cast<int>(all_.size()); }
  int hot() const {
    return static_cast<int>(
        std::count_if(all_.begin(), all_.end(), [](const Register& r) { return !r.for_load; }));
  }

 private:
  struct Register {
    bool for_load;
    int busy_until;
  };
  std::vector<Register> all_;
};

}  // namespace

VmPass make_pass(Schedule& schedule, int space, const std::vector<int>& order, bool is_only_pass) {
  const std::vector<VmOp>& ops = schedule.ops;
  const std::vector<Unit> units = form_units(ops, order);
  std::vector<int> last_use(ops.size(), -1);
  std::vector<int> store_of(ops.size(), -1);
  std::vector<int> readers(ops.size());
  for (int now = 0; now < std::ssize(units); ++now) {
    for (const int index : units[now]) {
      const VmOp& op = ops[index];
      for (const int operand : op.in) {
        if (operand >= 0) last_use[operand] = now, ++readers[operand];
      }
      if (op.kind == Kind::kStore && ops[op.in[0]].space == op.space) store_of[op.in[0]] = index;
    }
  }

  VmPass pass{space, {}, {}};
  Registers registers;
  for (int now = 0; now < std::ssize(units); ++now) {
    const auto step_for = [&](int index) {
      const VmOp& op = ops[index];
      const bool needs_register =
          op.row_register < 0 && op.kind != Kind::kStore && op.kind != Kind::kConstant;
      return VmStep{index,
                    needs_register ? registers.take(op.kind == Kind::kLoad || op.kind == Kind::kResult, now,
                                                    last_use[index])
                                   : -1,
                    store_of[index], store_of[index] >= 0 && readers[index] == 1 && op.row_register < 0};
    };
    const Unit& unit = units[now];
    if (ops[unit[0]].kind != Kind::kLink) {
      pass.steps.push_back(step_for(unit[0]));
      continue;
    }
    pass.steps.push_back({.op = unit[0], .chain = static_cast<int>(pass.chains.size())});
    VmChain& chain = pass.chains.emplace_back();
    for (const int index : unit) {
      // Later passes may read a value of the rows.
      if (last_use[index] > now || (ops[index].row_register >= 0 && !is_only_pass))
        chain.outputs.push_back(step_for(index));
    }
    link_chain(ops, unit, chain);
  }
  schedule.tile_registers = std::max(schedule.tile_registers, registers.count());
  schedule.hot_registers = std::max(schedule.hot_registers, registers.hot());
  return pass;
}

}  // namespace npurt::cpu
