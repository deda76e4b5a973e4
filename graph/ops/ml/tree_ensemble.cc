// TreeEnsemble(x [rows, columns], nodes, heads, votes, base [targets]) -> [rows, targets]: each row goes down
// every tree of the table (tree_table.h), which reads its first `features` columns. The leaves' weights are
// aggregated in the trees' order and in x's dtype, so that sums tie where ONNX Runtime's do, and then `base`
// is added. The least or greatest of no weights is 0.
#include <algorithm>

#include "base/stop_signal.h"
#include "graph/ops/ml/tree_table.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

template <typename Row>
void require_table(const RuleContext& node, int input, std::string_view role, DType word) {
  if (!node.has(input)) return;
  node.require(node.dtype(input) == word, "the {} must be {}", role, dtype_name(word));
  const int64_t words = int64_t{sizeof(Row)} / byte_size(word, 1);
  require_dims(node, input, role, {dims_of_rank(node, input, role, 2)[0], words});
}

template <typename Real>
void require_tables(const RuleContext& node) {
  require_table<TreeNode<Real>>(node, 1, "nodes", kTreeWord<Real>);
  require_table<TreeHead>(node, 2, "heads", DType::kI32);
  require_table<TreeVote<Real>>(node, 3, "votes", kTreeWord<Real>);
}

void tree_ensemble_rule(RuleContext& node) {
  const DType dtype = node.dtype(0);
  node.require(dtype == DType::kF32 || dtype == DType::kF64, "the op takes float32 or float64");
  require_floats(node, {0, 4});
  tree_aggregate(node.attributes());
  const int64_t features = node.attributes().integer("features");
  const int64_t targets = node.attributes().integer("targets");
  node.require(features >= 1 && targets >= 1, "there must be features and targets");
  (dtype == DType::kF32 ? require_tables<float> : require_tables<double>)(node);
  require_dims(node, 4, "base", {targets});
  const Dims x = dims_of_rank(node, 0, "the input", 2);
  node.require(node.env().expect_at_least(x[1], features), "the trees read {} features of each row",
               features);
  node.set_dims(0, {x[0], targets});
}

template <typename Real>
void walk_each_tree(const ReferenceArgs& args) {
  TreeTable<Real> table(args.attributes, args.inputs);
  if (const std::string problem = table.check(); !problem.empty())
    fail(ErrorCode::kInvalidModel, "{}", problem);
  const Tensor& x = args.inputs[0];
  for (int64_t row = 0; row < x.shape[0]; ++row) {
    poll_stop();
    const Real* features = x.as<Real>() + row * x.shape[1];
    Real* scores = args.outputs[0].as<Real>() + row * table.targets;
    std::fill_n(scores, table.targets, table.start());
    for (int64_t tree = 0; tree < std::ssize(table.heads); ++tree) {
      TreeNode<Real> node = table.nodes[table.heads[tree].root];
      while (node.column != kLeafColumn) {
        const bool exceeds = tree_key(features[node.column / 2], node.column % 2 == 1) > node.value;
        node = table.nodes[node.child + (exceeds ? 1 : 0)];
      }
      table.add_leaf(tree, node.value, scores);
    }
    table.finish(scores, 1);
  }
}

void tree_ensemble_reference(const ReferenceArgs& args) {
  (args.inputs[0].dtype == DType::kF32 ? walk_each_tree<float> : walk_each_tree<double>)(args);
}

}  // namespace

std::vector<OpDef> tree_ensemble_ops() {
  return {{.name = "TreeEnsemble",
           .min_inputs = 3,
           .max_inputs = 5,
           .roles = {kDataInput, kWeightInput, kWeightInput, kWeightInput, kWeightInput},
           .defaults = {{"aggregate", std::string("sum")}, {"features", int64_t{1}}, {"targets", int64_t{1}}},
           .rule = tree_ensemble_rule,
           .reference = tree_ensemble_reference}};
}

}  // namespace npurt
