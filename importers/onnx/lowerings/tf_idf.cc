// TfIdfVectorizer, on integer tokens.
#include <algorithm>

#include "base/checked.h"
#include "formats/element.h"
#include "importers/onnx/lowering.h"

namespace npurt::onnx {
namespace {

// The attributes of NGramCounts, for the pool's n-grams that have a wanted length.
Attributes ngram_table(const Lowering& node, int64_t columns) {
  const Shape pool = node.integers("pool_int64s");
  const Shape indices = node.integers("ngram_indexes");
  Shape starts = node.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  Shape kept_pool;
  Shape kept_lengths;
  Shape kept_indices;
  size_t gram = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const bool wanted =
        length >= node.integer("min_gram_length") && length <= node.integer("max_gram_length");
    for (int64_t at = starts[length - 1]; at < starts[length]; at += length, ++gram) {
      node.require(at >= 0 && at <= std::ssize(pool) - length && gram < indices.size(),
                   "ngram_counts, ngram_indexes and the pool do not match");
      if (!wanted) continue;
      kept_pool.insert(kept_pool.end(), pool.begin() + at, pool.begin() + at + length);
      kept_lengths.push_back(length);
      kept_indices.push_back(indices[gram]);
    }
  }
  return {{"pool", kept_pool},
          {"lengths", kept_lengths},
          {"indices", kept_indices},
          {"columns", columns},
          {"max_skip_count", node.integer("max_skip_count")}};
}

void lower_tf_idf(Lowering& node) {
  const std::string mode = node.text("mode");
  node.require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "there is no mode '{}'", mode);
  const Shape indices = node.integers("ngram_indexes");
  node.require(!indices.empty(), "there are no n-grams");
  const int64_t columns = checked_add(std::ranges::max(indices), 1);
  ValueId y = node.add("NGramCounts", {node.input(0)}, ngram_table(node, columns));
  if (mode == "IDF") y = node.with_scalar("Min", y, 1);
  // Implementations weigh by output column.
  if (const std::vector<double> weights = node.reals("weights"); mode != "TF" && !weights.empty()) {
    y = node.add("Mul", {y, node.constant(from_doubles(DType::kF32, {std::ssize(weights)}, weights))});
  }
  node.result(y);
}

}  // namespace

std::vector<LoweringDef> tf_idf_lowerings() {
  return {
      {"TfIdfVectorizer",
       "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
       lower_tf_idf, "No strings."},
  };
}

}  // namespace npurt::onnx
