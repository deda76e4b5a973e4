// A QuantConv whose groups fill half a panel becomes one with half as many groups, whose filters are zero
// on the other group's channels. Twice the products of bytes still cost less than floats do.
#include <algorithm>
#include <cstring>

#include "formats/element.h"
#include "fusion/rewrites/match.h"
#include "fusion/rewrites/quantized_forms.h"
#include "graph/ops/quantized/integer_products.h"

namespace npurt::rewrites {
namespace {

using quantized::IntegerOperands;

// The filters of the first `pairs` pairs of groups, each on the channels of both.
ValueId paired_filters(Rewriter& r, const IntegerOperands& operands, int64_t groups, int64_t pairs) {
  const Tensor narrow = to_plain(*r.value(operands.b).constant);
  const std::vector<double> zeros =
      operands.b_zero_point == kNoValue ? std::vector{0.0} : *finite_elements(r, operands.b_zero_point);
  const int64_t filters = narrow.shape[0] / groups;
  const int64_t depth = narrow.count() / narrow.shape[0];
  Shape sizes = narrow.shape;
  sizes[0] = 2 * pairs * filters;
  sizes[1] *= 2;
  const Tensor wide = Tensor::allocate(DType::kI8, sizes);
  for (int64_t filter = 0; filter < sizes[0]; ++filter) {
    int8_t* row = wide.as<int8_t>() + filter * 2 * depth;
    std::fill_n(row, 2 * depth, static_cast<int8_t>(zeros[filter % zeros.size()]));
    std::memcpy(row + filter / filters % 2 * depth, narrow.as<int8_t>() + filter * depth, depth);
  }
  return r.constant(wide, r.value(operands.b).name);
}

}  // namespace

bool has_pairable_groups(const Shape& weights, int64_t groups) {
  return groups > 1 && !integer::has_wide_groups(weights, groups) &&
         integer::has_wide_groups(Shape{2 * weights[0], 2 * weights[1]}, groups);
}

ValueId add_paired_conv(Rewriter& r, const IntegerOperands& operands, Attributes attributes) {
  const int64_t groups = attributes.integer("group");
  const int64_t filters = r.dims(operands.b)[0].constant() / groups;
  const int64_t channels = r.dims(operands.b)[1].constant();
  const auto conv_of = [&](int64_t first, int64_t end) {
    const auto part = [&](ValueId id, int64_t axis, int64_t size) {
      if (id == kNoValue || (r.rank(id) >= 0 && product(r.dims(id)) == 1)) return id;
      return r.add("Slice", {id, r.integers({first * size}), r.integers({end * size}), r.integers({axis})});
    };
    const int64_t pairs = (end - first) / 2;
    attributes.set("group", std::max<int64_t>(pairs, 1));
    const IntegerOperands some{
        .a = part(operands.a, 1, channels),
        .b = pairs > 0 ? paired_filters(r, operands, groups, pairs) : part(operands.b, 0, filters),
        .scale = part(operands.scale, 0, filters),
        .a_zero_point = operands.a_zero_point,
        .b_zero_point = part(operands.b_zero_point, 0, filters),
        .bias = part(operands.bias, 0, filters)};
    return r.add("QuantConv", some.inputs(), attributes);
  };
  if (groups % 2 == 0) return conv_of(0, groups);
  return r.add("Concat", {conv_of(0, groups - 1), conv_of(groups - 1, groups)}, {{"axis", int64_t{1}}});
}

}  // namespace npurt::rewrites
