// The axes that a kernel loops over, found by matching up the axes of its tensors.
//
// Where a reshape flattens or splits axes, the coarser one is split to match the finer ones. The axes
// that remain unsplit, the leaves, are the loops, and every access is a plain stride along each.
#pragma once

#include <vector>

#include "graph/sizes/dim.h"

namespace npurt::dvm {

// Outermost first; together they make one tensor axis, or a run of them.
using AxisList = std::vector<int>;

class LoopAxes {
 public:
  int add(Dim size);
  const Dim& size(int axis) const { return axes_[axis].size; }
  int count() const { return static_cast<int>(axes_.size()); }

  AxisList leaves(const AxisList& list) const;
  template <class Visit>
  void for_each_leaf(const AxisList& list, const Visit& visit) const {
    for (const int axis : list)
      axes_[axis].parts.empty() ? visit(axis) : for_each_leaf(axes_[axis].parts, visit);
  }

  // Makes two lists of the same total size walk together. False where neither's sizes divide the other's.
  bool unify(AxisList a, AxisList b);

 private:
  struct Axis {
    Dim size;
    AxisList parts;  // Empty for a leaf.
  };

  void expose_last_leaf(AxisList& list) const;

  std::vector<Axis> axes_;
};

}  // namespace npurt::dvm
