// Moves that rearrange elements.
#include <algorithm>
#include <limits>

#include "formats/element.h"
#include "runtime/random_graph.h"

namespace npurt {

// Merges two axes, splits one, or refactors a pair, with the other sizes read off x as exporters do.
ValueId RandomGraph::reshape(ValueId x) {
  if (rank(x) == 0 || (rank(x) < 5 && one_in(6))) return op("Unsqueeze", {x, ints({between(0, rank(x))})});
  const Sizes own = sizes(x);
  const int64_t first = between(0, rank(x) - 1);
  if (own[first] == 1 && one_in(2)) return op("Squeeze", {x, ints({first})});
  const int64_t end = std::min<int64_t>(first + between(1, 2), rank(x));

  int64_t count = 1;
  for (int64_t axis = first; axis < end; ++axis) count *= own[axis].is_open() ? 1 : own[axis].most();
  Shape divisors;
  for (int64_t divisor = 2; divisor <= count; ++divisor) {
    if (count % divisor == 0) divisors.push_back(divisor);
  }
  Shape middle = {-1};
  if (!divisors.empty() && rank(x) < 5 && (end == first + 1 || one_in(2))) {
    const int64_t divisor = divisors[between(0, std::ssize(divisors) - 1)];
    middle = one_in(2) ? Shape{-1, divisor} : Shape{divisor, -1};
  }
  const ValueId target = op("Concat",
                            {first == 0 ? ints({}) : op("Shape", {x}, {{"end", first}}), ints(middle),
                             end == rank(x) ? ints({}) : op("Shape", {x}, {{"start", end}})},
                            {{"axis", int64_t{0}}});
  return op("Reshape", {x, target});
}

ValueId RandomGraph::transpose(ValueId x) {
  refuse_unless(rank(x) >= 2);
  return op("Transpose", {x}, {{"perm", permutation(rank(x))}});
}

ValueId RandomGraph::slice(ValueId x) {
  refuse_unless(rank(x) > 0);
  constexpr int64_t kFar = std::numeric_limits<int64_t>::max();
  Shape axes = permutation(rank(x));
  axes.resize(between(1, std::min(rank(x), 2)));
  Shape starts;
  Shape ends;
  Shape steps;
  for (const int64_t axis : axes) {
    const int64_t length = sizes(x)[axis].least();
    const int64_t step = one_of({1, 1, 1, 2, 3, -1, -1, -2});
    // What is cut from the two ends leaves an element in every run.
    const int64_t head = between(0, (length - 1) / 2);
    const int64_t tail = between(0, (length - 1) / 2);
    steps.push_back(step);
    starts.push_back(step > 0 ? head : -1 - tail);
    if (step < 0) {
      ends.push_back(head == 0 ? -kFar : head - 1);
    } else {
      ends.push_back(one_in(3) ? length - tail : (tail == 0 ? kFar : -tail));
    }
  }
  return op("Slice", {x, ints(starts), ints(ends), ints(axes), ints(steps)});
}

ValueId RandomGraph::expand(ValueId x) {
  Sizes own = sizes(x);
  if (kind_ == Kind::kAny && rank(x) < 5 && one_in(2)) own.insert(own.begin(), 1);
  Shape target;
  int64_t spare = room(x);
  for (const Size& size : own) {
    target.push_back(size == 1 && !one_in(4) ? awkward_length(spare) : 1);
    spare /= target.back();
  }
  refuse_unless(element_count(target) > 1);
  return op("Expand", {x, ints(target)});
}

ValueId RandomGraph::concat(ValueId x) {
  refuse_unless(rank(x) > 0 && room(x) > 1);
  const int64_t axis = rank(x) > 2 && one_in(2) ? 1 : between(0, rank(x) - 1);
  std::vector<ValueId> parts = {x};
  for (int64_t more = between(1, 2); more > 0; --more) {
    Sizes other = sizes(x);
    other[axis] = maybe_open(other[axis].most() + 1);
    ValueId part = kNoValue;
    for (const ValueId y : pool_) {
      Sizes earlier = sizes(y);
      if (earlier.size() == other.size()) earlier[axis] = other[axis];
      if (earlier == other && dtype(y) == dtype(x) && one_in(2)) part = y;
    }
    if (part == kNoValue) part = operand(dtype(x), other);
    parts.insert(parts.begin() + between(0, std::ssize(parts)), part);
  }
  return op("Concat", parts, {{"axis", axis}});
}

ValueId RandomGraph::gather(ValueId x) {
  refuse_unless(rank(x) > 0);
  const int64_t axis = between(0, rank(x) - 1);
  const int64_t length = sizes(x)[axis].least();
  Shape shape(between(0, rank(x) < 5 ? 2 : 1));
  int64_t spare = room(x) * length;
  for (int64_t& size : shape) {
    size = awkward_length(spare);
    spare /= size;
  }
  const DType type = one_of({DType::kI64, DType::kI32});
  std::vector<Tensor> samples;
  for (int run = 0; run < traced_.runs(); ++run) {
    Shape indices(element_count(shape));
    for (int64_t& index : indices) index = between(-length, length - 1);
    samples.push_back(from_ints(type, shape, indices));
  }
  return op("Gather", {x, one_in(2) ? traced_.constant(samples[0]) : traced_.input(samples)},
            {{"axis", axis}});
}

ValueId RandomGraph::pad(ValueId x) {
  refuse_unless(rank(x) > 0);
  const std::string mode = one_of({"constant", "constant", "constant", "reflect", "edge", "wrap"});
  Shape pads(2 * rank(x));
  for (int i = 0; i < 2 * rank(x); ++i) {
    const int64_t length = sizes(x)[i % rank(x)].least();
    if (one_in(2)) continue;
    pads[i] =
        mode == "constant" ? between(length > 2 ? -1 : 0, 2) : between(0, std::min<int64_t>(length - 1, 2));
  }
  const ValueId fill = mode == "constant" && one_in(2) ? weights(dtype(x), {}) : kNoValue;
  return op("Pad", {x, ints(pads), fill}, {{"mode", mode}});
}

}  // namespace npurt
