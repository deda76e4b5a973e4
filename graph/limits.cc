#include "graph/limits.h"

#include "base/error.h"
#include "formats/shape.h"

namespace npurt {

void check_rank(int64_t rank) {
  if (rank > kMaxRank)
    fail(ErrorCode::kUnsupported, "a tensor has {} axes, and the limit is {}; merge some", rank, kMaxRank);
}

void check_node_count(int64_t count) {
  if (count > kMaxNodes)
    fail(ErrorCode::kUnsupported, "the model has over {} nodes; split it, or use a Loop", kMaxNodes);
}

void check_element_count(std::span<const int64_t> sizes) {
  int64_t room = kMaxElements;
  for (const int64_t size : sizes) room /= size > 0 ? size : 1;
  if (room == 0)
    fail(ErrorCode::kInvalidArgument, "the shape {} overflows the limit of 2^48 elements", shape_text(sizes));
}

}  // namespace npurt
