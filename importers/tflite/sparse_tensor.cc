#include "importers/tflite/sparse_tensor.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "formats/element.h"

namespace npurt::tflite {
namespace {

void require_tree(bool holds) {
  if (!holds) fail(ErrorCode::kInvalidModel, "a sparse tensor's indices do not match its shape and values");
}

Shape index_list(ModelReader& reader, fb::IndexVector type, const void* list) {
  require_tree(list != nullptr && type != fb::IndexVector::NONE && type <= fb::IndexVector::MAX);
  if (type == fb::IndexVector::Int32Vector)
    return reader.numbers(static_cast<const fb::Int32Vector*>(list)->values());
  if (type == fb::IndexVector::Uint16Vector)
    return reader.numbers(static_cast<const fb::Uint16Vector*>(list)->values());
  return reader.numbers(static_cast<const fb::Uint8Vector*>(list)->values());
}

struct Level {
  int64_t size;
  int64_t stride;  // In the dense tensor.
  bool is_dense;
  Shape segments;  // Node n of the level above has the children from segments[n] up to segments[n + 1].
  Shape indices;   // Each child's place along the axis.
};

std::vector<Level> read_levels(ModelReader& reader, const fb::Sparsity& sparsity, const Shape& shape) {
  const Shape order = reader.numbers(sparsity.traversal_order());
  const Shape blocked = reader.numbers(sparsity.block_map());
  const size_t rank = shape.size();
  require_tree(blocked.size() <= rank && order.size() == rank + blocked.size() &&
               std::ssize(order) == count_of(sparsity.levels()));
  Shape all(order.size());
  std::iota(all.begin(), all.end(), 0);
  require_tree(std::ranges::is_permutation(order, all));

  // A blocked axis is cut in two, and its inner part follows all the others.
  Shape sizes = shape;
  Shape strides = dense_strides(shape);
  for (const int64_t axis : blocked) {
    const auto level = std::ranges::find(order, std::ssize(sizes)) - order.begin();
    const int64_t block = sparsity.levels()->Get(level)->dense_size();
    require_tree(axis >= 0 && axis < std::ssize(shape) && block > 0 && sizes[axis] % block == 0);
    sizes.push_back(block);
    strides.push_back(int64_t{strides[axis]});
    sizes[axis] /= block;
    strides[axis] *= block;
  }
  std::vector<Level> levels;
  for (const int64_t axis : order) {
    const fb::SparseLevel& saved = *sparsity.levels()->Get(levels.size());
    Level& level = levels.emplace_back(Level{sizes[axis], strides[axis], saved.format() == 0});
    if (level.is_dense) continue;
    level.segments = index_list(reader, saved.segments_type(), saved.segments());
    level.indices = index_list(reader, saved.indices_type(), saved.indices());
    require_tree(!level.segments.empty() && level.segments.front() >= 0 &&
                 std::ranges::is_sorted(level.segments) &&
                 level.segments.back() <= std::ssize(level.indices));
  }
  return levels;
}

struct LeafCopier {
  void visit(std::span<const Level> levels, int64_t node, int64_t position) const {
    if (levels.empty()) {
      require_tree(byte_size(dense.dtype, node + 1) <= std::ssize(values));
      return store_bits(dense.dtype, dense.data, position, load_bits(dense.dtype, values.data(), node));
    }
    const Level& level = levels[0];
    require_tree(level.is_dense || node + 1 < std::ssize(level.segments));
    const int64_t first = level.is_dense ? checked_mul(node, level.size) : level.segments[node];
    const int64_t end = level.is_dense ? first + level.size : level.segments[node + 1];
    for (int64_t child = first; child < end; ++child) {
      const int64_t index = level.is_dense ? child - first : level.indices[child];
      require_tree(index >= 0 && index < level.size);
      visit(levels.subspan(1), child, position + index * level.stride);
    }
  }

  const Tensor& dense;
  std::span<const std::byte> values;
};

}  // namespace

Tensor densify(ModelReader& reader, const fb::Sparsity& sparsity, DType dtype, const Shape& shape,
               std::span<const std::byte> values) {
  const std::vector<Level> levels = read_levels(reader, sparsity, shape);
  Tensor dense = Tensor::allocate(dtype, shape);
  if (dense.count() > 0) LeafCopier{dense, values}.visit(levels, 0, 0);
  return dense;
}

}  // namespace npurt::tflite
