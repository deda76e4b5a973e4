#include "fusion/dvm/loop_axes.h"

#include <algorithm>

namespace npurt::dvm {

int LoopAxes::add(Dim size) {
  axes_.push_back({std::move(size), {}});
  return count() - 1;
}

void LoopAxes::expose_last_leaf(AxisList& list) const {
  while (!axes_[list.back()].parts.empty()) {
    const AxisList& parts = axes_[list.back()].parts;
    list.pop_back();
    list.insert(list.end(), parts.begin(), parts.end());
  }
}

AxisList LoopAxes::leaves(const AxisList& list) const {
  AxisList result;
  result.reserve(list.size());
  for_each_leaf(list, [&](int leaf) { result.push_back(leaf); });
  return result;
}

bool LoopAxes::unify(AxisList a, AxisList b) {
  while (!a.empty() && !b.empty()) {
    expose_last_leaf(a);
    expose_last_leaf(b);
    // The last axes of both have the same size, even where that rests on a guard.
    if (size(a.back()) == size(b.back()) || (a.size() == 1 && b.size() == 1)) {
      if (a.back() != b.back()) axes_[b.back()].parts = {a.back()};
      a.pop_back();
      b.pop_back();
      continue;
    }
    std::optional<Dim> outer = exact_div(size(a.back()), size(b.back()));
    if (!outer) {
      std::swap(a, b);
      outer = exact_div(size(a.back()), size(b.back()));
    }
    if (!outer) return false;
    const int rest = add(*outer);
    axes_[a.back()].parts = {rest, b.back()};
    a.back() = rest;
    b.pop_back();
  }
  return a.empty() && b.empty();
}

}  // namespace npurt::dvm
