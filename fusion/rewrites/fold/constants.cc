// Computes at conversion what depends on no input.
#include "formats/element.h"
#include "fusion/rewrites/rules.h"
#include "graph/evaluate.h"

namespace npurt::rewrites {
namespace {

// A result may take twice the bytes of its operands (halves cast to fp32), and this many more. Anything
// larger is a broadcast or a dequantized weight, which the file is better without.
constexpr double kAlwaysFoldedBytes = 1 << 16;

bool is_worth_storing(const Rewriter& r, const Node& node) {
  const auto bytes = [&](ValueId id) {
    return static_cast<double>(product(r.dims(id)).constant()) * dtype_bits(r.dtype(id)) / 8;
  };
  double allowance = kAlwaysFoldedBytes;
  for (const ValueId input : node.inputs) {
    if (input != kNoValue) allowance += 2 * bytes(input);
  }
  double stored = 0;
  for (const ValueId output : node.outputs) {
    if (!r.value(output).dims || !constant_shape(r.dims(output))) return false;
    stored += bytes(output);
  }
  return stored <= allowance && r.budget().allows(stored);
}

// A weight that the importer transposed keeps its name.
std::string folded_name(const Rewriter& r, const Node& node, size_t output) {
  const std::string& own = r.value(node.outputs[output]).name;
  return own.empty() && node.input(0) != kNoValue ? r.value(node.inputs[0]).name : own;
}

}  // namespace

// Such as one static size out of a shape that also has open ones.
bool fold_known_contents(Rewriter& r, const Node& node) {
  const Value& result = r.value(node.outputs[0]);
  if (node.outputs.size() != 1 || !result.contents || !result.dims) return false;
  const std::optional<Shape> shape = constant_shape(*result.dims);
  const std::optional<Shape> elements = constant_shape(*result.contents);
  return shape && elements && r.replace(node, {r.constant(from_ints(result.dtype, *shape, *elements))});
}

// Most weights of products are transposed, and packing is about to move them anyway. Several readers are
// better off with a plain matrix, as each that is folded would make its own.
bool relabel_transposed_matrix(Rewriter& r, const Node& node) {
  if (!node.parameters.equals(Permutation{{1, 0}}) || r.readers(node.outputs[0]) > 1) return false;
  const std::shared_ptr<const StoredTensor> matrix = r.value(node.inputs[0]).constant;
  if (!matrix || !(is_plain(matrix->desc) || is_column_major(matrix->desc))) return false;
  return r.replace(
      node, {r.constant(std::make_shared<const StoredTensor>(transposed(*matrix)), folded_name(r, node, 0))});
}

bool fold_constants(Rewriter& r, const Node& node) {
  if (node.op->is_impure() || node.op->is_control()) return false;
  // It may stand for quantized weights that a later node can read as they are.
  if (node.op->selects_weights && node.op->element_use == ElementUse::kStored) return false;
  for (const ValueId input : node.inputs) {
    if (input != kNoValue && !r.value(input).constant) return false;
  }
  if (!is_worth_storing(r, node)) return false;

  std::vector<Tensor> tensors;
  for (const ValueId input : node.inputs) {
    tensors.push_back(input == kNoValue ? Tensor{} : to_plain(*r.value(input).constant));
  }
  try {
    tensors = evaluate_node(node, tensors);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) throw;
    return false;  // A run that reaches the node reports it.
  }
  std::vector<ValueId> results;
  for (const Tensor& tensor : tensors)
    results.push_back(r.constant(r.budget().charged(tensor), folded_name(r, node, results.size())));
  return r.replace(node, std::move(results));
}

}  // namespace npurt::rewrites
