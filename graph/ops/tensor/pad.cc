// Pad, which extends or crops each end of each axis.
#include "graph/ops/iteration.h"
#include "graph/ops/rule_parts.h"
#include "graph/ops/tensor/pad_map.h"

namespace npurt {
namespace {

void pad_rule(RuleContext& node) {
  const std::string& mode = node.attributes().text("mode");
  node.require(mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap",
               "there is no mode '{}'", mode);
  if (node.has(2)) {
    require_same_dtype(node, 0, 2);
    require_one_element(node, 2);
  }
  Dims dims = node.dims(0);
  const size_t rank = dims.size();
  const std::vector<int64_t> axes = listed_axes(node, 3, node.rank(0));
  const std::optional<Dims> pads = contents_if_known(node, 1);
  if (!pads) {
    for (const int64_t axis : axes) dims[axis] = node.env().new_symbol("?");
    node.set_dims(0, std::move(dims));
    throw Undecided{1};
  }
  node.require(pads->size() == 2 * axes.size(), "there are {} pads for {} axes", pads->size(), axes.size());
  Padding padding{Dims(rank, 0), Dims(rank, 0)};
  for (size_t i = 0; i < axes.size(); ++i) {
    padding.before[axes[i]] = (*pads)[i];
    padding.after[axes[i]] = (*pads)[axes.size() + i];
    dims[axes[i]] = dims[axes[i]] + (*pads)[i] + (*pads)[axes.size() + i];
  }
  node.set_dims(0, std::move(dims));
  node.set_parameters(std::move(padding));
}

void pad_row(const Tensor& x, int64_t from, const Tensor& y, int64_t to, const Shape& sources) {
  for (int64_t i = 0, length = 1; i < std::ssize(sources); i += length, length = 1) {
    if (sources[i] == kOutside) continue;
    while (i + length < std::ssize(sources) && sources[i + length] == sources[i] + length) ++length;
    copy_elements(x, from + sources[i], y, to + i, length);
  }
}

void pad_reference(const ReferenceArgs& args) {
  const Tensor& x = args.inputs[0];
  const Tensor& y = args.outputs[0];
  const int rank = x.rank();
  if (rank == 0) return copy_elements(x, 0, y, 0, 1);
  args.has(2) ? fill_with(args.inputs[2], y) : fill_zeros(y);
  const auto& padding = args.parameters.as<Padding>();
  std::vector<Shape> sources;
  for (int axis = 0; axis < rank; ++axis) {
    sources.push_back(pad_sources(x.shape[axis], padding.before[axis].evaluate(args.symbols),
                                  padding.after[axis].evaluate(args.symbols), args.attributes.text("mode")));
  }
  const Shape strides = dense_strides(x.shape);
  Shape row(rank - 1);
  int64_t to = 0;
  do {
    int64_t from = 0;
    int axis = 0;
    for (; axis < rank - 1 && sources[axis][row[axis]] != kOutside; ++axis) {
      from += sources[axis][row[axis]] * strides[axis];
    }
    if (axis == rank - 1) pad_row(x, from, y, to, sources.back());
    to += y.shape.back();
  } while (next_index(row, y.shape));
}

}  // namespace

std::vector<OpDef> pad_ops() {
  return {{.name = "Pad",
           .min_inputs = 2,
           .max_inputs = 4,
           .roles = {kDataInput, kParameterInput, kDataInput, kParameterInput},
           .defaults = {{"mode", std::string("constant")}},
           .rule = pad_rule,
           .reference = pad_reference,
           .element_use = ElementUse::kMoved}};
}

}  // namespace npurt
