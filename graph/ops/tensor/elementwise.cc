// Arithmetic, comparisons, logic and Where, with NumPy's broadcasting.

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/scalar_maths.h"

namespace npurt {
namespace {

// Sets the broadcast sizes. Where every input is tracked, so is the result of `apply` on their elements.
void broadcast_inputs(RuleContext& node, FunctionRef<Dim(const Dims& operands)> apply) {
  Dims dims = node.dims(0);
  for (int input = 1; input < node.input_count(); ++input) dims = node.broadcast(dims, node.dims(input));
  node.set_dims(0, dims);

  std::vector<Shape> strides;
  for (int input = 0; input < node.input_count(); ++input) {
    const std::optional<Shape> sizes = tracked_shape(node, input);
    if (!sizes) return;
    strides.push_back(broadcast_strides(*sizes, dims.size()));
  }
  const std::optional<Shape> shape = small_shape(dims);
  if (!shape) return;
  try_contents(node, [&] {
    Dims contents;
    Dims operands(strides.size());
    for_each_run(*shape, strides, [&](const Run& run) {
      for (int64_t i = 0; i < run.length; ++i) {
        for (int input = 0; input < node.input_count(); ++input) {
          operands[input] = (*node.value(input).contents)[run.at(input, i)];
        }
        contents.push_back(apply(operands));
      }
    });
    return contents;
  });
}

// Visits runs whose views are the inputs in order; `first` is the run's offset in the output.
void for_each_output_run(const ReferenceArgs& args, FunctionRef<void(const Run&, int64_t first)> visit) {
  const Tensor& output = args.outputs[0];
  std::vector<Shape> strides;
  for (const Tensor& input : args.inputs) strides.push_back(broadcast_strides(input.shape, output.rank()));
  int64_t first = 0;
  for_each_run(output.shape, strides, [&](const Run& run) {
    visit(run, first);
    first += run.length;
  });
}

void maths_rule(RuleContext& node) {
  const ScalarOp& op = scalar_ops()[node.op().row];
  if (op.gives_bool) node.set_dtype(0, DType::kBool);
  for (int input = 0; input < op.arity; ++input) {
    node.require(accepts(op.operands, node.dtype(input)), "the op does not take {}",
                 dtype_name(node.dtype(input)));
  }
  if (op.name != "Pow") require_same_dtype(node, 0, op.arity - 1);
  broadcast_inputs(node, [&](const Dims& operands) {
    return apply_to_contents(op, node.env(), node.dtype(0), operands.front(), operands.back());
  });
}

void maths_reference(const ReferenceArgs& args) {
  const ScalarOp& op = scalar_ops()[args.op.row];
  const size_t last = args.inputs.size() - 1;
  const Tensor& a = args.inputs[0];
  const Tensor& b = args.inputs[last];
  const Tensor& y = args.outputs[0];
  for_each_output_run(args, [&](const Run& run, int64_t first) {
    if (a.dtype == DType::kF32 && b.dtype == DType::kF32 && y.dtype == DType::kF32) {
      for (int64_t i = 0; i < run.length; ++i) {
        y.as<float>()[first + i] =
            static_cast<float>(op.real(a.as<float>()[run.at(0, i)], b.as<float>()[run.at(last, i)]));
      }
    } else if (is_float(a.dtype) || is_float(b.dtype)) {
      for (int64_t i = 0; i < run.length; ++i) {
        store_double(y.dtype, y.data, first + i,
                     op.real(load_double(a.dtype, a.data, run.at(0, i)),
                             load_double(b.dtype, b.data, run.at(last, i))));
      }
    } else {
      for (int64_t i = 0; i < run.length; ++i) {
        store_int(y.dtype, y.data, first + i,
                  op.integer(load_int(a.dtype, a.data, run.at(0, i)),
                             load_int(b.dtype, b.data, run.at(last, i)), a.dtype));
      }
    }
  });
}

void where_rule(RuleContext& node) {
  node.set_dtype(0, node.dtype(1));
  node.require(node.dtype(0) == DType::kBool, "the condition must be bool");
  require_same_dtype(node, 1, 2);
  broadcast_inputs(node,
                   [&](const Dims& operands) { return operands[node.env().equal(operands[0], 0) ? 2 : 1]; });
}

void where_reference(const ReferenceArgs& args) {
  for_each_output_run(args, [&](const Run& run, int64_t first) {
    for (int64_t i = 0; i < run.length; ++i) {
      const size_t chosen = args.inputs[0].as<uint8_t>()[run.at(0, i)] != 0 ? 1 : 2;
      copy_elements(args.inputs[chosen], run.at(chosen, i), args.outputs[0], first + i, 1);
    }
  });
}

}  // namespace

std::vector<OpDef> elementwise_ops() {
  std::vector<OpDef> ops;
  for (const ScalarOp& op : scalar_ops()) {
    ops.push_back({.name = op.name,
                   .kind = OpKind::kElementwise,
                   .min_inputs = op.arity,
                   .max_inputs = op.arity,
                   .rule = maths_rule,
                   .reference = maths_reference,
                   .bound = op.bound,
                   .row = ops.size()});
  }
  ops.push_back({.name = "Where",
                 .kind = OpKind::kElementwise,
                 .min_inputs = 3,
                 .max_inputs = 3,
                 .rule = where_rule,
                 .reference = where_reference,
                 .bound = bound_by_float_inputs});
  return ops;
}

}  // namespace npurt
