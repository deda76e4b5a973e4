#include "fusion/placement/half_products.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "fusion/placement/magnitude_bounds.h"
#include "graph/builder.h"
#include "graph/built_ops.h"
#include "graph/half_precision.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// Attributes that only plans have.
constexpr std::string_view kDeclared = "declared_dtype";
constexpr std::string_view kHalfFactors = "half_factors";  // A bit for each input.

// With a lower bound, too many elements could be among float16's subnormal numbers.
constexpr double kLeastBound = 0x1p-4;

DType declared_dtype(const Node& node) { return static_cast<DType>(node.attributes.integer(kDeclared)); }

bool scales_result(const dvm::Program& program) {
  return std::ranges::any_of(program.code, [&](const dvm::Instruction& instruction) {
    const auto reads = [&](dvm::Opcode opcode) {
      return std::ranges::any_of(instruction.operands, [&](int operand) {
        return operand >= 0 && program.code[operand].opcode == opcode;
      });
    };
    return (instruction.opcode == dvm::Opcode::kMul || instruction.opcode == dvm::Opcode::kDiv) &&
           reads(dvm::Opcode::kResult) && reads(dvm::Opcode::kFull);
  });
}

// For each value, the dtype of the constant that it is a cast or a view of, if any.
std::vector<DType> find_weight_dtypes(const Graph& graph) {
  std::vector<DType> dtypes;
  for (const Value& value : graph.values) dtypes.push_back(value.constant ? value.dtype : DType::kF32);
  for (const Node& node : graph.nodes) {
    const bool widens = is_cast(node) && graph.dtype(node.outputs[0]) == DType::kF32;
    if (widens || node.op->kind == OpKind::kTranspose || node.op->kind == OpKind::kReshape)
      dtypes[node.outputs[0]] = dtypes[node.inputs[0]];
  }
  return dtypes;
}

// A build that is trimmed to some models may lack the ops.
bool can_scale_rows() {
  return !any_word("Abs Div Max Min ReduceMax",
                   [](std::string_view op) { return std::ranges::count(all_ops(), op, &OpDef::name) == 0; });
}

// Divides each row of the left factor by a scale that brings it into float16's range, and multiplies the
// row's results by it. The scale of a row that is in range already is 1.
void add_with_scaled_rows(Graph& graph, ShapeEnv& env, const Node& product) {
  GraphBuilder builder(graph, env);
  builder.set_origin(product.name);
  const auto clamp = [&](ValueId id, double low, double high) {
    const ValueId raised = builder.add("Max", {id, builder.scalar(DType::kF32, low)});
    return builder.add("Min", {raised, builder.scalar(DType::kF32, high)});
  };
  const ValueId rows = product.inputs[0];
  const ValueId largest = clamp(builder.add("ReduceMax", {builder.add("Abs", {rows}), builder.integers({-1})},
                                            {{"keepdims", int64_t{1}}}),
                                std::numeric_limits<float>::min(), std::numeric_limits<float>::max());
  const ValueId scale = builder.add("Div", {largest, clamp(largest, kLeastBound, kLargestFloat16)});
  const ValueId sums = builder.add("MatMul", {builder.add("Div", {rows, scale}), product.inputs[1]});
  graph.nodes.back().attributes = product.attributes;
  builder.add("Mul", {sums, scale});
  graph.nodes.back().outputs = product.outputs;
}

}  // namespace

void note_half_product(Node& node, DType declared) {
  if (node.op->factors() > 0) node.attributes.set(kDeclared, static_cast<int64_t>(declared));
}

void choose_half_factors(Graph& graph, ShapeEnv& env) {
  const auto is_float16_product = [](const Node& node) {
    return is_half_product(node) && declared_dtype(node) == DType::kF16;
  };
  const std::vector<double> bounds =
      std::ranges::any_of(graph.nodes, is_float16_product) ? magnitude_bounds(graph) : std::vector<double>();
  const std::vector<DType> weight_dtypes = find_weight_dtypes(graph);

  for (Node& node : std::exchange(graph.nodes, {})) {
    bool scales_rows = false;
    if (is_half_product(node)) {
      const DType half = declared_dtype(node);
      // Libraries round these two ops' results to the factors' dtype. An attention's is no larger than its
      // values, but a convolution's may overflow, and still lacks its bias.
      bool all_fit = !node.op->is_convolution();
      int64_t weights = 0;
      for (int factor = 0; factor < node.op->factors(); ++factor) {
        const ValueId id = node.inputs[factor];
        if (weight_dtypes[id] == half) {
          weights |= int64_t{1} << factor;
        } else if (half == DType::kF16) {
          all_fit &= bounds[id] >= kLeastBound && bounds[id] <= kLargestFloat16;
        }
      }
      const std::optional<Dims>& right = graph.values[node.inputs[1]].dims;
      scales_rows = !all_fit && weights == 0b10 && node.op->kind == OpKind::kMatMul && right &&
                    right->size() > 1 && can_scale_rows();
      node.attributes.set(kHalfFactors,
                          all_fit || scales_rows ? (int64_t{1} << node.op->factors()) - 1 : weights);
    }
    if (scales_rows) {
      add_with_scaled_rows(graph, env, node);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
}

bool is_half_product(const Node& node) { return node.attributes.find(kDeclared) != nullptr; }

std::optional<DType> half_factor_dtype(const Node& node, int factor) {
  if (!is_half_product(node) || (node.attributes.integer(kHalfFactors) >> factor & 1) == 0)
    return std::nullopt;
  return declared_dtype(node);
}

DType factor_dtype(const Plan& plan, const Step& step, DType storage) {
  const Node& node = plan.graph.nodes[step.node];
  if (!is_half_product(node) || storage != DType::kF32) return storage;
  for (int factor = 0; factor < node.op->factors(); ++factor) {
    if (half_factor_dtype(node, factor) != plan.graph.dtype(step.inputs[factor].buffer)) return storage;
  }
  return declared_dtype(node);
}

DType matmul_result_dtype(const Plan& plan, const Step& step, DType storage) {
  const bool is_stored_narrow =
      std::ranges::all_of(step.writes, [&](ValueId buffer) { return plan.graph.dtype(buffer) == storage; });
  return is_stored_narrow && !scales_result(*step.program) ? storage : DType::kF32;
}

}  // namespace npurt
