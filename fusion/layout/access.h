// Where a tensor's elements lie in a buffer, on symbolic sizes. A view changes the access and moves nothing.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace npurt {

struct Factor {
  Dim size;
  Dim stride;
};

// An axis that a reshape flattened out of several keeps them as its factors, outermost first, so an
// address is always a sum of index times stride. An axis of size 1 has no factor.
using Factors = std::vector<Factor>;

struct Access {
  ValueId buffer = kNoValue;  // The value that owns the memory.
  Dim offset;
  std::vector<Factors> axes;
};

Access dense_access(ValueId buffer, const Dims& dims);
bool is_dense(const Access& access);
bool has_one_stride_per_axis(const Access& access);
// Whether each axis of several factors provably has the size that it is broadcast against. Where only a guard
// makes them equal, no loop can be split to match.
bool factors_fit(const Access& access, const Dims& dims);

// These are empty where strides cannot express the result.
std::optional<Access> reshaped(const Access& access, const Dims& dims);
std::optional<Access> sliced(Access access, int axis, const Dim& first, int64_t step, const Dim& length);
// The output of a reshape, Transpose, Slice or Expand node whose input has `access`.
std::optional<Access> viewed(const Access& access, const Graph& graph, const Node& view);

Access expanded(Access access, const Dims& dims);

}  // namespace npurt
