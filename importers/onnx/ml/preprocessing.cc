// The ops that scale, fill, pick and join features, and ZipMap.
#include <cmath>

#include "formats/element.h"
#include "graph/compose/expectations.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/ml/predictions.h"

namespace npurt::onnx {
namespace {

// `numbers`, provided that there is one, or one for each feature of `x`.
ValueId per_feature(Composer& graph, std::string_view name, ValueId numbers, ValueId x) {
  return compose::expect_broadcast(graph, numbers, name, numbers, {graph.size_list(x, -1)});
}

void lower_scaler(Lowering& node) {
  const DType dtype = node.dtype(node.input(0)) == DType::kF64 ? DType::kF64 : DType::kF32;
  const ValueId x = node.cast(node.input(0), dtype);
  ValueId y = x;
  for (const auto& [name, op] : {std::pair("offset", "Sub"), {"scale", "Mul"}}) {
    if (const std::vector<double> numbers = node.reals(name); !numbers.empty())
      y = node.add(op, {y, per_feature(node, name, float_list(node, numbers, dtype), x)});
  }
  node.result(node.cast(y, DType::kF32));
}

// MAX divides by the greatest feature, and not by the greatest magnitude.
ValueId row_norms(Lowering& node, ValueId x) {
  const std::string norm = node.text("norm", "MAX");
  if (norm == "L1") return node.reduce("ReduceSum", node.add("Abs", {x}), {-1}, true);
  if (norm == "L2") return node.add("Sqrt", {node.reduce("ReduceSum", node.add("Mul", {x, x}), {-1}, true)});
  node.require(norm == "MAX", "there is no norm '{}'", norm);
  const ValueId lowest = node.scalar_like(x, std::numeric_limits<float>::lowest());
  return node.reduce("ReduceMax", node.add("Where", {node.add("Greater", {x, lowest}), x, lowest}), {-1},
                     true);
}

void lower_normalizer(Lowering& node) {
  const ValueId x = node.cast(node.input(0), DType::kF32);
  node.require(node.known_rank(x).value_or(2) <= 2, "the input must have rank 1 or 2");
  const ValueId norms = row_norms(node, x);
  const ValueId divisors =
      node.add("Where", {node.with_scalar("Equal", norms, 0), node.scalar_like(x, 1), norms});
  node.result(node.add("Div", {x, divisors}));
}

void lower_imputer(Lowering& node) {
  const ValueId x = node.input(0);
  const DType dtype = node.dtype(x);
  const std::string_view name = is_float(dtype) ? "imputed_value_floats" : "imputed_value_int64s";
  const ValueId values = is_float(dtype) ? float_list(node, node.reals(name), dtype)
                                         : node.cast(node.list(node.integers(name)), dtype);
  node.require(node.fixed_size(values, 0) > 0, "an input of {} needs {}", dtype_name(dtype), name);
  ValueId is_missing = kNoValue;
  if (!is_float(dtype)) {
    is_missing =
        node.add("Equal", {node.cast(x, DType::kI64), node.index(node.integer("replaced_value_int64", 0))});
  } else {
    const double replaced = node.real("replaced_value_float", 0);
    is_missing = std::isnan(replaced) ? node.add("IsNaN", {x}) : node.with_scalar("Equal", x, replaced);
  }
  node.result(node.add("Where", {is_missing, per_feature(node, name, values, x), x}));
}

void lower_binarizer(Lowering& node) {
  const ValueId x = node.input(0);
  const ValueId compared = is_float(node.dtype(x)) ? x : node.cast(x, DType::kF64);
  node.result(node.cast(node.with_scalar("Greater", compared, node.real("threshold", 0)), node.dtype(x)));
}

// The picks from a vector make a matrix of one row.
void lower_feature_extractor(Lowering& node) {
  const ValueId x = node.input(0);
  ValueId indices = node.input(1);
  if (node.known_tensor(indices)) compose::expect_not_negative(node, indices, "an index");
  if (node.known_rank(indices) != 1) indices = node.reshape_to(indices, {-1});
  const ValueId y = node.add("Gather", {x, indices}, {{"axis", int64_t{-1}}, {"non_negative", int64_t{1}}});
  const std::optional<int> rank = node.known_rank(x);
  if (!rank) return node.result(node.add("Expand", {y, node.list({1, 1})}));
  node.result(rank == 1 ? node.unsqueeze(y, {0}) : y);
}

// Each input's rows are cut, or filled with zeros, to its length.
void lower_feature_vectorizer(Lowering& node) {
  const Shape lengths = node.integers("inputdimensions");
  node.require(!lengths.empty() && std::ssize(lengths) == node.input_count(),
               "there are {} inputdimensions for {} inputs", lengths.size(), node.input_count());
  std::vector<ValueId> parts;
  for (int input = 0; input < node.input_count(); ++input) {
    const int64_t length = lengths[input];
    node.require(length >= 0, "an input cannot have {} features", length);
    const ValueId x = node.cast(node.input(input), DType::kF32);
    ValueId rows = node.add("Flatten", {x}, {{"axis", int64_t{node.rank(x) == 1 ? 0 : 1}}});
    if (node.known_size(rows, 1) != length) {
      const ValueId lacking = node.add("Sub", {node.list({length}), node.size_list(rows, 1)});
      rows = node.add("Pad", {rows, node.concat({node.list({0, 0, 0}), lacking})});
    }
    parts.push_back(rows);
  }
  node.result(node.concat(std::move(parts), 1));
}

// The maps' keys go into the metadata: see text_labels.h.
void lower_zip_map(Lowering& node) {
  const size_t texts = node.texts("classlabels_strings").size();
  const size_t labels = texts > 0 ? texts : node.integers("classlabels_int64s").size();
  node.require(node.dtype(node.input(0)) == DType::kF32, "the op takes float32");
  node.result(feature_rows(node, static_cast<int64_t>(labels)));
}

}  // namespace

std::vector<LoweringDef> preprocessing_lowerings() {
  return {
      {"ArrayFeatureExtractor", "", lower_feature_extractor, "", kMlDomain},
      {"Binarizer", "threshold", lower_binarizer, "", kMlDomain},
      {"FeatureVectorizer", "inputdimensions", lower_feature_vectorizer,
       "The inputs' ranks must be known at conversion.", kMlDomain},
      {"Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
       lower_imputer, "", kMlDomain},
      {"Normalizer", "norm", lower_normalizer, "", kMlDomain},
      {"Scaler", "offset scale", lower_scaler, "", kMlDomain},
      {"ZipMap", "classlabels_int64s classlabels_strings", lower_zip_map,
       "Only as an output, which is then its tensor.", kMlDomain},
  };
}

}  // namespace npurt::onnx
