// NGramCounts(x [..., length]) -> float32 [..., columns]: how often each listed n-gram of integers occurs
// along the last axis. N-gram g has lengths[g] entries of `pool` and counts toward column indices[g].
#include <algorithm>
#include <map>
#include <set>

#include "formats/element.h"
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

void ngram_rule(RuleContext& node) {
  node.set_dtype(0, DType::kF32);
  require_indices(node, 0);
  const Shape& lengths = node.attributes().integers("lengths");
  const Shape& indices = node.attributes().integers("indices");
  const int64_t columns = node.attributes().integer("columns");
  node.require(lengths.size() == indices.size(), "there must be an index for each n-gram");
  int64_t unused = std::ssize(node.attributes().integers("pool"));
  for (size_t gram = 0; gram < lengths.size(); ++gram) {
    node.require(lengths[gram] >= 1 && lengths[gram] <= unused, "the n-grams overrun the pool");
    node.require(indices[gram] >= 0 && indices[gram] < columns, "an n-gram's index is out of range");
    unused -= lengths[gram];
  }
  node.require(node.attributes().integer("max_skip_count") >= 0, "max_skip_count is negative");
  Dims dims = node.dims(0);
  node.require(!dims.empty(), "the input is a scalar");
  dims.back() = columns;
  node.set_dims(0, std::move(dims));
}

using Columns = std::map<Shape, int64_t>;

// Counts the n-grams of one length whose tokens lie `step` apart.
void count_ngrams(std::span<const int64_t> row, int64_t length, int64_t step, const Columns& columns,
                  float* counts) {
  Shape gram(length);
  for (int64_t start = 0; start + (length - 1) * step < std::ssize(row); ++start) {
    for (int64_t i = 0; i < length; ++i) gram[i] = row[start + i * step];
    if (const auto found = columns.find(gram); found != columns.end()) ++counts[found->second];
  }
}

void ngram_reference(const ReferenceArgs& args) {
  const Shape& lengths = args.attributes.integers("lengths");
  Columns columns;
  auto entry = args.attributes.integers("pool").begin();
  for (size_t gram = 0; gram < lengths.size(); entry += lengths[gram++]) {
    columns[Shape(entry, entry + lengths[gram])] = args.attributes.integers("indices")[gram];
  }
  const Shape tokens = to_ints(args.inputs[0]);
  const int64_t width = args.inputs[0].shape.back();
  const int64_t skips = std::min(args.attributes.integer("max_skip_count"), width);
  const Tensor& y = args.outputs[0];
  fill_zeros(y);
  for (const int64_t length : std::set<int64_t>(lengths.begin(), lengths.end())) {
    for (int64_t row = 0; row < y.count() / y.shape.back(); ++row) {
      for (int64_t step = 1; step <= (length == 1 ? 1 : skips + 1); ++step) {
        count_ngrams(std::span(tokens).subspan(row * width, width), length, step, columns,
                     y.as<float>() + row * y.shape.back());
      }
    }
  }
}

}  // namespace

std::vector<OpDef> ngram_ops() {
  return {{.name = "NGramCounts",
           .defaults = {{"pool", Shape{}},
                        {"lengths", Shape{}},
                        {"indices", Shape{}},
                        {"columns", int64_t{0}},
                        {"max_skip_count", int64_t{0}}},
           .rule = ngram_rule,
           .reference = ngram_reference}};
}

}  // namespace npurt
