#include "fusion/segments/carried_values.h"

#include <algorithm>
#include <vector>

#include "fusion/segments/cache_updates.h"
#include "graph/limits.h"
#include "graph/op_def.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt {
namespace {

// How a variable comes from a carried value, through ops that need not move its elements. No size is known
// yet, so this is a guess, which decides what is copied but never a result.
struct Lineage {
  static constexpr int kAnyAxis = -1;

  int carried = -1;
  int axis = kAnyAxis;     // The one that those ops want outermost; 0 where they disagree.
  bool is_turned = false;  // A Transpose has brought that axis to the front.

  Lineage along(int wanted) const { return {carried, axis == kAnyAxis || axis == wanted ? wanted : 0}; }
};

class LineageTracer {
 public:
  LineageTracer(const LinearGraph& linear, FunctionRef<const LinearGraph&(int)> body_at)
      : lineages(linear.variables.size()), linear_(linear) {
    for (size_t i = 0; i < linear.carried; ++i) lineages[kFirstCarried + i].carried = static_cast<int>(i);
    for (int position = 0; position < linear.end(); ++position) {
      const Instruction& instruction = linear.code[position];
      if (instruction.kind == Instruction::Kind::kMove) {
        for (size_t i = 0; i < instruction.inputs.size(); ++i)
          merge(lineages[instruction.outputs[i]], lineages[instruction.inputs[i]]);
      } else if (instruction.kind == Instruction::Kind::kLoop) {
        follow_loop(instruction, body_at(position));
      } else if (instruction.kind == Instruction::Kind::kNode && !instruction.inputs.empty() &&
                 instruction.inputs[0] != kNoValue && lineages[instruction.inputs[0]].carried >= 0) {
        lineages[instruction.outputs[0]] = after(*instruction.node, lineages[instruction.inputs[0]]);
      }
    }
  }

  std::vector<Lineage> lineages;  // For each variable.

 private:
  // An If's output has a move in each branch.
  static void merge(Lineage& own, const Lineage& other) {
    if (other.is_turned) return;
    if (own.carried < 0) own = other;
    if (own.carried == other.carried && other.axis != Lineage::kAnyAxis) own = own.along(other.axis);
  }

  void follow_loop(const Instruction& loop, const LinearGraph& body) {
    for (size_t i = 0; i < body.carried; ++i) {
      const Variable& inner = body.variables[kFirstCarried + i];
      const Lineage& from = lineages[loop.inputs[kFirstCarried + i]];
      if (inner.is_carried && !from.is_turned)
        lineages[loop.outputs[i]] = from.along(std::max(inner.cache_axis, 0));
    }
  }

  Lineage after(const Node& node, const Lineage& from) const {
    if (is_scatter(*node.op)) return from.is_turned ? from : from.along(0);
    if (node.op->kind == OpKind::kTranspose) return transposed(node.attributes.integers("perm"), from);
    if (from.is_turned) return {};
    if (node.op->kind == OpKind::kReshape) return from.along(0);
    if (node.op->kind != OpKind::kConcat) return {};
    int64_t axis = node.attributes.integer("axis");
    const Port& port = linear_.graph->inputs[kFirstCarried + from.carried];
    if (axis < 0 && port.dims) axis += std::ssize(*port.dims);
    return from.along(axis > 0 && axis < kMaxRank ? static_cast<int>(axis) : 0);
  }

  // PyTorch exports `x[:, i] = y` as a scatter between two Transposes.
  static Lineage transposed(const Shape& perm, const Lineage& from) {
    const auto rank = static_cast<int>(perm.size());
    if (from.is_turned) {
      const bool turns_back = from.axis < rank && perm == axis_from_front(from.axis, rank);
      return turns_back ? Lineage{from.carried, from.axis} : Lineage{};
    }
    if (perm.empty() || perm[0] <= 0 || perm[0] >= rank) return {};
    const auto axis = static_cast<int>(perm[0]);
    const bool turns = from.along(axis).axis == axis && perm == axis_to_front(axis, rank);
    return turns ? Lineage{from.carried, axis, true} : Lineage{};
  }

  const LinearGraph& linear_;
};

void mark_variables(LinearGraph& linear, const std::vector<Lineage>& lineages) {
  // For each carried value; 0 where it is stored as it is.
  std::vector<int> axes(linear.carried);
  const auto comes_back = [&](int carried) {
    return lineages[linear.results[1 + carried]].carried == carried;
  };
  for (int i = 0; i < std::ssize(axes); ++i) {
    if (comes_back(i) && dtype_bits(linear.graph->inputs[kFirstCarried + i].dtype) >= 8)
      axes[i] = std::max(lineages[linear.results[1 + i]].axis, 0);
  }
  for (size_t index = 0; index < lineages.size(); ++index) {
    const Lineage& lineage = lineages[index];
    if (lineage.carried < 0 || !comes_back(lineage.carried)) continue;
    Variable& variable = linear.variables[index];
    variable.is_carried = true;
    const int axis = axes[lineage.carried];
    if (axis > 0 && !lineage.is_turned && lineage.along(axis).axis == axis) variable.cache_axis = axis;
  }
  // The results are stored as the Loop takes them, whatever they come from.
  for (const int result : linear.results) linear.variables[result].cache_axis = -1;
  for (size_t i = 0; i < linear.carried; ++i)
    linear.variables[linear.results[1 + i]].cache_axis = linear.variables[kFirstCarried + i].cache_axis;
}

}  // namespace

void trace_carried_values(LinearGraph& linear, FunctionRef<const LinearGraph&(int position)> body_at) {
  if (linear.carried > 0) mark_variables(linear, LineageTracer(linear, body_at).lineages);
  for (int position = 0; position < linear.end(); ++position) {
    const Instruction& loop = linear.code[position];
    if (loop.kind != Instruction::Kind::kLoop) continue;
    const LinearGraph& body = body_at(position);
    for (size_t i = 0; i < loop.inputs.size(); ++i)
      linear.variables[loop.inputs[i]].cache_axis = body.variables[i].cache_axis;
    for (size_t i = 0; i < loop.outputs.size(); ++i)
      linear.variables[loop.outputs[i]].cache_axis = body.variables[body.results[1 + i]].cache_axis;
  }
}

}  // namespace npurt
