// How a launch's threads cover its axes: which axis the lanes lie along, the order of the others, and how
// many threads share a row.
#pragma once

#include <vector>

#include "backends/simt/bound_program.h"

namespace npurt::simt {

// How several groups share each row's columns.
struct Parts {
  int axis = -1;  // The number of a further row axis, which counts them; -1 for none.
  int64_t count = 1;
  int64_t group = 1;
};

class Walk {
 public:
  // `rows` and `columns` are numbers in `sizes`, and each place has a stride for each size. The order suits
  // the first place best.
  Walk(const Shape& sizes, const std::vector<int>& rows, const std::vector<int>& columns,
       const std::vector<Place>& places, const Parts& parts = {});

  const Geometry& geometry() const { return geometry_; }
  bool has_columns(const Place& place) const;

  // Whether a thread takes so many columns that a second launch would cost less than it can save.
  bool has_long_rows() const;
  // Whether much of a large device would be idle, or a warp read from too many places.
  bool wastes_device() const;
  // As many as fill the device, without their axis.
  Parts choose_parts() const;

  // Fills in how `access` reaches `place`, and returns the lanes' stride. It appends to `terms`.
  int64_t describe(const Place& place, Instruction& access, std::vector<Term>& terms) const;

 private:
  // Neighbours that all places walk alike are one.
  struct Axis {
    int64_t size = 1;
    int number = -1;  // Of the innermost, whose stride it has; -1 for none.
    bool has_lanes = false;

    int64_t stride(const Place& place) const { return number < 0 ? 0 : place.strides[number]; }
    int64_t steps() const { return has_lanes ? (size + kLanes - 1) / kLanes : size; }
  };
  using Axes = std::vector<Axis>;  // The fastest first.

  static Axes arrange(const Shape& sizes, std::vector<int> numbers, const std::vector<Place>& places);
  static int append_terms(const Axes& axes, const Place& place, std::vector<Term>& terms);
  void choose_lanes(const std::vector<Place>& places);
  void choose_group();

  Axes rows_;
  Axes columns_;
  Geometry geometry_;
};

}  // namespace npurt::simt
