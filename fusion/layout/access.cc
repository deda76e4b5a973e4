#include "fusion/layout/access.h"

#include <algorithm>

#include "graph/op_def.h"

namespace npurt {
namespace {

// All factors in order, with those that one stride walks made one.
Factors merged_factors(const Access& access) {
  Factors merged;
  for (const Factors& axis : access.axes) {
    for (const Factor& factor : axis) {
      if (!merged.empty() && merged.back().stride == factor.size * factor.stride) {
        merged.back() = {merged.back().size * factor.size, factor.stride};
      } else {
        merged.push_back(factor);
      }
    }
  }
  return merged;
}

// Takes an axis of `size` off the inner end of `rest`.
std::optional<Factors> take_axis(Factors& rest, Dim size) {
  Factors axis;
  while (size != 1) {
    if (rest.empty()) return std::nullopt;
    Factor& inner = rest.back();
    const std::optional<Dim> left = exact_div(inner.size, size);
    // The op's rule has checked the element counts, so the last factor holds whatever remains.
    if (rest.size() == 1 || (left && *left != 1)) {
      axis.insert(axis.begin(), {size, inner.stride});
      inner = {left.value_or(1), inner.stride * size};
      break;
    }
    const std::optional<Dim> outer = exact_div(size, inner.size);
    if (!outer) return std::nullopt;
    axis.insert(axis.begin(), inner);
    rest.pop_back();
    size = *outer;
  }
  return axis;
}

}  // namespace

Access dense_access(ValueId buffer, const Dims& dims) {
  Access access{buffer, 0, std::vector<Factors>(dims.size())};
  Dim stride = 1;
  for (auto axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    if (dims[axis] != 1) access.axes[axis] = {{dims[axis], stride}};
    if (axis > 0) stride = stride * dims[axis];
  }
  return access;
}

bool is_dense(const Access& access) {
  const Factors factors = merged_factors(access);
  return factors.empty() || (factors.size() == 1 && factors[0].stride == 1);
}

bool has_one_stride_per_axis(const Access& access) {
  return std::all_of(access.axes.begin(), access.axes.end(),
                     [](const Factors& axis) { return axis.size() <= 1; });
}

bool factors_fit(const Access& access, const Dims& dims) {
  return std::equal(access.axes.rbegin(), access.axes.rend(), dims.rbegin(),
                    [](const Factors& axis, const Dim& size) {
                      Dim total = 1;
                      for (size_t i = 0; axis.size() > 1 && i < axis.size(); ++i)
                        total = total * axis[i].size;
                      return axis.size() <= 1 || total == size;
                    });
}

std::optional<Access> reshaped(const Access& access, const Dims& dims) {
  Factors rest = merged_factors(access);
  if (rest.empty()) rest.push_back({1, 1});
  Access result{access.buffer, access.offset, std::vector<Factors>(dims.size())};
  for (auto axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    std::optional<Factors> factors = take_axis(rest, dims[axis]);
    if (!factors) return std::nullopt;
    result.axes[axis] = std::move(*factors);
  }
  if (rest.size() > 1) return std::nullopt;
  return result;
}

std::optional<Access> sliced(Access access, int axis, const Dim& first, int64_t step, const Dim& length) {
  Factors& factors = access.axes[axis];
  if (factors.empty()) return access;
  // Only the outermost factor can be cut, so the slice must keep the inner ones whole.
  Dim inner = 1;
  for (size_t i = 1; i < factors.size(); ++i) inner = inner * factors[i].size;
  const std::optional<Dim> outer_first = exact_div(first, inner);
  const std::optional<Dim> outer_length = exact_div(length, inner);
  if (!outer_first || !outer_length || (factors.size() > 1 && step != 1)) return std::nullopt;
  access.offset = access.offset + *outer_first * factors[0].stride;
  if (*outer_length == 1) {
    factors.erase(factors.begin());
  } else {
    factors[0] = {*outer_length, factors[0].stride * step};
  }
  return access;
}

Access expanded(Access access, const Dims& dims) {
  access.axes.insert(access.axes.begin(), dims.size() - access.axes.size(), Factors{});
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (access.axes[axis].empty() && dims[axis] != 1) access.axes[axis] = {{dims[axis], 0}};
  }
  return access;
}

std::optional<Access> viewed(const Access& access, const Graph& graph, const Node& view) {
  const Dims& dims = graph.dims(view.outputs[0]);
  if (view.op->kind == OpKind::kReshape) return reshaped(access, dims);
  if (view.op->kind == OpKind::kExpand)
    return factors_fit(access, dims) ? std::optional(expanded(access, dims)) : std::nullopt;
  std::optional<Access> result = access;
  if (view.op->kind == OpKind::kTranspose) {
    const Shape& order = view.parameters.as<Permutation>().order;
    for (size_t axis = 0; axis < dims.size(); ++axis) result->axes[axis] = access.axes[order[axis]];
    return result;
  }
  const auto& slicing = view.parameters.as<Slicing>();
  for (int axis = 0; result && axis < std::ssize(dims); ++axis)
    result = sliced(std::move(*result), axis, slicing.starts[axis], slicing.steps[axis], dims[axis]);
  return result;
}

}  // namespace npurt
