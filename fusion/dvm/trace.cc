#include "fusion/dvm/trace.h"

#include <algorithm>
#include <limits>

#include "formats/element.h"
#include "fusion/dvm/registry.h"
#include "graph/op_def.h"

namespace npurt::dvm {
namespace {

constexpr Refusal kAxesClash = "a reshape between them regroups axes whose sizes do not divide";

// A tensor inside the kernel: a term, and the loop axes behind each of the tensor's axes.
struct Ref {
  int term = -1;
  std::vector<AxisList> axes;

  AxisList flat(size_t first, size_t end) const {
    AxisList list;
    for (size_t axis = first; axis < end; ++axis)
      list.insert(list.end(), axes[axis].begin(), axes[axis].end());
    return list;
  }
  AxisList flat() const { return flat(0, axes.size()); }
};

class Tracer {
 public:
  Tracer(const Planning& planning, std::span<const int> nodes, bool reuses_columns)
      : planning_(planning), graph_(planning.graph()), nodes_(nodes), reuses_columns_(reuses_columns) {}

  std::variant<Trace, Refusal> run(FunctionRef<bool(ValueId)> is_stored) && {
    for (const int index : nodes_) {
      const PlannedNode& node = planning_.nodes[index];
      const Ref result = node.role == PlannedNode::Role::kTuned ? trace_tuned(node) : trace_vector(node);
      if (!refusal_.empty()) return refusal_;
      const ValueId output = node.outputs[0];
      refs_.emplace_back(output, result);
      trace_.tensors.push_back(result.flat());
      if (is_stored(output))
        add_transfer({Opcode::kStore, graph_.dtype(output), {result.term, -1, -1}}, output, result.axes);
    }
    if (!refusal_.empty()) return refusal_;
    return std::move(trace_);
  }

 private:
  bool is_inside(ValueId value) const {
    return std::binary_search(nodes_.begin(), nodes_.end(), planning_.producer[planning_.root[value]]);
  }

  void unify(const AxisList& a, const AxisList& b) {
    if (!trace_.axes.unify(a, b)) refusal_ = kAxesClash;
  }

  int add(Term term) {
    trace_.terms.push_back(std::move(term));
    return static_cast<int>(trace_.terms.size()) - 1;
  }

  int apply(Opcode opcode, int a, int b = -1) { return add({opcode, DType::kF32, {a, b, -1}}); }
  int full(DType dtype, double value) {
    return add({.opcode = Opcode::kFull, .dtype = dtype, .immediate = value});
  }
  int cast(int term, DType dtype) {
    return trace_.terms[term].dtype == dtype ? term : add({Opcode::kCast, dtype, {term, -1, -1}});
  }

  int reduce(Opcode opcode, int term, const AxisList& axes, double mark = 0) {
    return axes.empty() ? term : add({opcode, trace_.terms[term].dtype, {term, -1, -1}, mark, axes});
  }

  // Gives loop axes to those axes of `ref` that have none.
  void fill_axes(Ref& ref, const Dims& dims, bool broadcast) {
    ref.axes.insert(ref.axes.begin(), dims.size() - ref.axes.size(), AxisList{});
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (!ref.axes[axis].empty() || dims[axis] == 1) continue;
      const auto fits = [&](const std::pair<Dim, AxisList>& reduced) {
        if (!broadcast || !reuses_columns_ || reduced.first != dims[axis]) return false;
        const AxisList used = trace_.axes.leaves(ref.flat());
        const AxisList wanted = trace_.axes.leaves(reduced.second);
        return std::find_first_of(used.begin(), used.end(), wanted.begin(), wanted.end()) == used.end();
      };
      const auto earlier = std::find_if(reduced_.rbegin(), reduced_.rend(), fits);
      trace_.reused_columns |= earlier != reduced_.rend();
      ref.axes[axis] = earlier != reduced_.rend() ? earlier->second : AxisList{trace_.axes.add(dims[axis])};
    }
  }

  // A value of the group, seen through any views.
  Ref inside(ValueId value) {
    if (planning_.root[value] == value) {
      return std::find_if(refs_.rbegin(), refs_.rend(), [&](const auto& ref) { return ref.first == value; })
          ->second;
    }
    const Node& view = planning_.nodes[planning_.producer[value]];
    const Dims& dims = graph_.dims(value);
    const Ref source = inside(view.inputs[0]);
    Ref ref = source;
    if (view.op->kind == OpKind::kReshape) {
      ref.axes.clear();
      fill_axes(ref, dims, false);
      unify(source.flat(), ref.flat());
    } else if (view.op->kind == OpKind::kTranspose) {
      for (size_t axis = 0; axis < dims.size(); ++axis)
        ref.axes[axis] = source.axes[view.parameters.as<Permutation>().order[axis]];
    } else if (view.op->kind == OpKind::kExpand) {
      fill_axes(ref, dims, true);
    } else if (!keeps_everything(view)) {
      refusal_ = "it reads only a slice of that result";
    }
    trace_.tensors.push_back(ref.flat());
    return ref;
  }

  bool keeps_everything(const Node& slice) const {
    const Dims& dims = graph_.dims(slice.inputs[0]);
    return slice.parameters.equals(Slicing::whole(dims.size())) && dims == graph_.dims(slice.outputs[0]);
  }

  // `axes` may have more leading axes than the value.
  int add_transfer(Term term, ValueId value, const std::vector<AxisList>& axes) {
    const Access& access = planning_.access[value];
    term.buffer = access.buffer;
    term.offset = access.offset;
    for (size_t axis = 0; axis < access.axes.size(); ++axis) {
      const AxisList& loops = axes[axes.size() - access.axes.size() + axis];
      const Factors& factors = access.axes[axis];
      if (factors.size() == 1) term.runs.push_back({loops, factors[0].stride});
      if (factors.size() <= 1) continue;
      AxisList parts;
      for (const Factor& factor : factors) {
        parts.push_back(trace_.axes.add(factor.size));
        term.runs.push_back({{parts.back()}, factor.stride});
      }
      unify(loops, parts);
    }
    return add(std::move(term));
  }

  std::optional<double> scalar(ValueId value) const {
    const std::shared_ptr<const StoredTensor>& constant = graph_.values[planning_.root[value]].constant;
    if (!constant || storage_bytes(constant->desc) != byte_size(constant->desc.dtype, 1)) return std::nullopt;
    return load_double(constant->desc.dtype, constant->data, 0);
  }

  int load(const Node& node, size_t input, const std::vector<AxisList>& axes) {
    const ValueId value = node.inputs[input];
    const DType dtype = graph_.dtype(value);
    const bool is_power = opcode_of(node) == Opcode::kPow;
    if (const std::optional<double> number = scalar(value)) {
      if (is_power && input == 1) return full(DType::kF32, *number);
      if (dtype == DType::kF32 || dtype == DType::kI32) return full(dtype, *number);
    }
    const int term = add_transfer({Opcode::kLoad, dtype}, value, axes);
    return is_power && !is_float(dtype) ? cast(term, DType::kF32) : term;
  }

  // The terms of the node's inputs, broadcast to `dims`. Returns the loop axes of `dims`.
  Ref operands(const Node& node, const Dims& dims, std::array<int, 3>& terms) {
    Ref result{-1, std::vector<AxisList>(dims.size())};
    bool any_inside = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_inside(node.inputs[i])) continue;
      any_inside = true;
      const Ref ref = inside(node.inputs[i]);
      terms[i] = ref.term;
      for (size_t axis = 0; axis < ref.axes.size(); ++axis) {
        AxisList& own = result.axes[dims.size() - ref.axes.size() + axis];
        if (own.empty()) {
          own = ref.axes[axis];
        } else if (!ref.axes[axis].empty()) {
          unify(own, ref.axes[axis]);
        }
      }
    }
    fill_axes(result, dims, any_inside);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (terms[i] < 0) terms[i] = load(node, i, result.axes);
    }
    return result;
  }

  Ref trace_tuned(const Node& node) {
    if (std::any_of(node.inputs.begin(), node.inputs.end(),
                    [&](ValueId v) { return v != kNoValue && is_inside(v); })) {
      refusal_ = "a tuned kernel reads its inputs from memory";
    }
    Ref ref{add({Opcode::kResult, graph_.dtype(node.outputs[0])}), {}};
    fill_axes(ref, graph_.dims(node.outputs[0]), false);
    trace_.has_result = true;
    if (ref.axes.empty()) return ref;
    trace_.result_rows = ref.flat(0, ref.axes.size() - 1);
    trace_.result_columns = ref.axes.back();
    return ref;
  }

  Ref trace_vector(const Node& node) {
    if (node.op->kind != OpKind::kElementwise) return trace_reduction(node);
    Term term{.dtype = graph_.dtype(node.outputs[0])};
    Ref result = operands(node, graph_.dims(node.outputs[0]), term.operands);
    const std::optional<Opcode> opcode = opcode_of(node);
    const int base = term.operands[0];
    if (!opcode || opcode == Opcode::kCast) {
      const int converted = node.op == &kQuantizeOp     ? quantize(node, term.operands)
                            : node.op == &kDequantizeOp ? dequantize(term.operands)
                                                        : base;
      result.term = cast(converted, term.dtype);
      return result;
    }
    term.opcode = *opcode;
    const double exponent = opcode == Opcode::kPow ? scalar(node.inputs[1]).value_or(0) : 0;
    if (exponent == 2 || exponent == 3) {
      term.opcode = Opcode::kMul;
      term.operands[1] = exponent == 2 ? base : apply(Opcode::kMul, base, base);
    }
    result.term = add(std::move(term));
    return result;
  }

  // `b` may be left out.
  int apply_unless_neutral(Opcode opcode, int a, int b, double neutral) {
    if (b < 0 || (trace_.terms[b].opcode == Opcode::kFull && trace_.terms[b].immediate == neutral)) return a;
    return apply(opcode, a, cast(b, DType::kF32));
  }

  // Up to the last conversion.
  int quantize(const Node& node, const std::array<int, 3>& terms) {
    const auto [x, scale, zero_point] = terms;
    int steps = apply_unless_neutral(Opcode::kDiv, cast(x, DType::kF32), scale, 1);
    if (const int64_t precision = node.attributes.integer("precision"); precision != 0)
      steps = cast(cast(steps, static_cast<DType>(precision)), DType::kF32);
    // A float's zero point turns -0 into 0.
    if (is_float(static_cast<DType>(node.attributes.integer("to"))))
      return zero_point < 0 ? steps : apply(Opcode::kAdd, steps, cast(zero_point, DType::kF32));
    return apply_unless_neutral(Opcode::kAdd, apply(Opcode::kRound, steps), zero_point, 0);
  }

  int dequantize(const std::array<int, 3>& terms) {
    const auto [values, scale, zero_point] = terms;
    const int steps = apply_unless_neutral(Opcode::kSub, cast(values, DType::kF32), zero_point, 0);
    return apply_unless_neutral(Opcode::kMul, steps, scale, 1);
  }

  Ref trace_reduction(const Node& node) {
    const Dims& dims = graph_.dims(node.inputs[0]);
    std::array<int, 3> terms{-1, -1, -1};
    Ref ref = operands(node, dims, terms);
    trace_.tensors.push_back(ref.flat());

    const Shape& axes = node.parameters.as<ReducedAxes>().axes;
    AxisList reduced;
    for (const int64_t axis : axes) {
      reduced.insert(reduced.end(), ref.axes[axis].begin(), ref.axes[axis].end());
      reduced_.emplace_back(dims[axis], ref.axes[axis]);
    }

    const std::optional<Opcode> opcode = opcode_of(node);
    const bool is_masked = terms[1] >= 0;
    if (is_masked) terms[0] = mask(terms[0], terms[1], opcode.value_or(Opcode::kReduceMax));
    if (!opcode) {
      ref.term = node.op->is_norm() ? normalise(node, terms[0], reduced) : softmax(terms[0], reduced);
      return ref;
    }
    ref.term = is_masked && opcode == Opcode::kReduceMean ? masked_mean(terms[0], reduced, node.inputs[1])
                                                          : reduce(*opcode, terms[0], reduced);
    const bool drops_axes = graph_.dims(node.outputs[0]).size() < dims.size();
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      ref.axes[*axis].clear();
      if (drops_axes) ref.axes.erase(ref.axes.begin() + *axis);
    }
    return ref;
  }

  // A reduction's second input marks the lanes that are not padding. The others get a value that counts for
  // nothing.
  int mask(int x, int is_real, Opcode reduction) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const double neutral =
        reduction == Opcode::kReduceMax ? -kInfinity : (reduction == Opcode::kReduceMin ? kInfinity : 0);
    const DType dtype = trace_.terms[x].dtype;
    return add({Opcode::kSelect,
                dtype,
                {is_real, x, full(dtype, dtype == DType::kBool ? std::max(neutral, 0.0) : neutral)}});
  }

  int masked_mean(int x, const AxisList& axes, ValueId is_real) {
    const std::vector<double> lanes = to_doubles(to_plain(*graph_.values[is_real].constant));
    const double ratio =
        static_cast<double>(lanes.size()) / static_cast<double>(std::ranges::count(lanes, 1));
    return apply(Opcode::kMul, reduce(Opcode::kReduceMean, x, axes), full(DType::kF32, ratio));
  }

  int softmax(int x, const AxisList& axes) {
    const int shifted = apply(Opcode::kSub, x, reduce(Opcode::kReduceMax, x, axes));
    const int weights = add({Opcode::kExp, DType::kF32, {shifted, -1, -1}, kSoftmaxWeight});
    return apply(Opcode::kMul, weights,
                 apply(Opcode::kReciprocal, reduce(Opcode::kReduceSum, weights, axes)));
  }

  // The variance comes from the centred values: E[x^2] - E[x]^2 loses it where the mean is large.
  int normalise(const Node& node, int x, const AxisList& axes) {
    if (node.op->kind == OpKind::kLayerNorm)
      x = apply(Opcode::kSub, x, reduce(Opcode::kReduceMean, x, axes, kCentre));
    const int variance = reduce(Opcode::kReduceMean, apply(Opcode::kMul, x, x), axes);
    const int shifted = apply(Opcode::kAdd, variance, full(DType::kF32, node.attributes.real("epsilon")));
    return apply(Opcode::kMul, x, apply(Opcode::kReciprocal, apply(Opcode::kSqrt, shifted)));
  }

  const Planning& planning_;
  const Graph& graph_;
  std::span<const int> nodes_;
  bool reuses_columns_;
  Trace trace_;
  std::vector<std::pair<ValueId, Ref>> refs_;
  std::vector<std::pair<Dim, AxisList>> reduced_;
  Refusal refusal_;
};

}  // namespace

std::variant<Trace, Refusal> trace_group(const Planning& planning, std::span<const int> nodes,
                                         FunctionRef<bool(ValueId)> is_stored, bool reuses_columns) {
  return Tracer(planning, nodes, reuses_columns).run(is_stored);
}

}  // namespace npurt::dvm
