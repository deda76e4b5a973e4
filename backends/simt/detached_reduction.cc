#include "backends/simt/detached_reduction.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <optional>

namespace npurt::simt {
namespace {

using dvm::Opcode;

int append(BoundProgram& program, const dvm::Instruction& instruction) {
  program.code.push_back(instruction);
  return static_cast<int>(program.code.size()) - 1;
}

// A load, or a store of `operand`.
int append_access(BoundProgram& program, const Place& place, int operand = -1) {
  program.places.push_back(place);
  return append(program, {operand < 0 ? Opcode::kLoad : Opcode::kStore,
                          place.dtype,
                          dvm::kRowSpace,
                          {operand, -1, -1},
                          static_cast<int>(program.places.size()) - 1});
}

int append_on_floats(BoundProgram& program, Opcode opcode, int a, int b) {
  return append(program, {opcode, DType::kF32, dvm::kRowSpace, {a, b, -1}});
}

// The program's sizes along `axes`, and 1 along the others.
Shape sizes_along(const BoundProgram& program, const Numbers& axes) {
  Shape sizes(program.axes.size(), 1);
  for (const int axis : axes) sizes[axis] = program.axes[axis];
  return sizes;
}

// Null unless a store is all that reads the instruction.
dvm::Instruction* only_store_of(BoundProgram& program, int index) {
  const auto reads = [&](const dvm::Instruction& user) {
    return std::ranges::count(user.operands, index) > 0;
  };
  if (std::ranges::count_if(program.code, reads) != 1) return nullptr;
  dvm::Instruction& user = *std::ranges::find_if(program.code, reads);
  return user.opcode == Opcode::kStore && user.space == program.code[index].space ? &user : nullptr;
}

class DetachedReduction {
 public:
  DetachedReduction(const BoundProgram& program, int index)
      : program_(program),
        index_(index),
        reduction_(program.code[index]),
        rows_(rows_and(program, reduction_.space)),
        columns_(program.spaces[program.code[reduction_.operands[0]].space]),
        places_(places_read_by(program, index)) {
    std::erase_if(columns_, [&](int axis) { return std::ranges::find(rows_, axis) != rows_.end(); });
  }

  bool gains_from_parts() const {
    if (places_.empty()) return false;
    const Walk walk(program_.axes, rows_, columns_, places_);
    return walk.has_long_rows() && (walk.wastes_device() || !short_runs().empty());
  }

  // These return the place of the result, which is `target` if there is one.
  Place add_whole(const std::optional<Place>& target, Workspace& workspace,
                  std::vector<Launch>& launches) const {
    BoundProgram program = program_;
    Place result = target ? *target : workspace.add(reduction_.dtype, sizes_along(program, rows_)).place;
    const int store = append_access(program, result, index_);
    launches.push_back(build_launch(program, rows_, columns_, {store}));
    return result;
  }

  Place add_in_parts(const std::optional<Place>& target, Workspace& workspace,
                     std::vector<Launch>& launches) const {
    std::optional<Place> centre;
    // The mean of the differences from a rounded mean is what the rounding lost.
    if (reduction_.immediate == dvm::kCentre) centre = add_two_launches({}, {}, workspace, launches);
    return add_two_launches(centre, target, workspace, launches);
  }

 private:
  // The columns that lie within a row's stride in memory, if they are few: a group's channels in NHWC.
  Numbers short_runs() const {
    constexpr int64_t kLongRun = 64;
    const Shape& strides = places_[0].strides;
    int64_t nearest_row = std::numeric_limits<int64_t>::max();
    for (const int axis : rows_) {
      if (strides[axis] != 0) nearest_row = std::min(nearest_row, std::abs(strides[axis]));
    }
    Numbers axes = columns_;
    std::erase_if(axes,
                  [&](int axis) { return strides[axis] == 0 || std::abs(strides[axis]) >= nearest_row; });
    return element_count(sizes_along(program_, axes)) < kLongRun ? axes : Numbers();
  }

  // The first launch takes short runs as rows, so that its lanes cross them. The result is repeated along
  // them, so that those of later launches can too.
  Place add_two_launches(const std::optional<Place>& centre, const std::optional<Place>& target,
                         Workspace& workspace, std::vector<Launch>& launches) const {
    const Numbers runs = short_runs();
    Numbers rows = rows_;
    rows.insert(rows.end(), runs.begin(), runs.end());
    Numbers columns = columns_;
    std::erase_if(columns, [&](int axis) { return std::ranges::find(runs, axis) != runs.end(); });
    Parts parts = Walk(program_.axes, rows, columns, places_).choose_parts();
    parts.axis = static_cast<int>(program_.axes.size());

    BoundProgram first = program_;
    dvm::Instruction partial = reduction_;
    partial.immediate = 0;
    if (partial.opcode == Opcode::kReduceMean) partial.opcode = Opcode::kReduceSum;
    if (centre)
      partial.operands[0] =
          append_on_floats(first, Opcode::kSub, partial.operands[0], append_access(first, *centre));
    first.axes.push_back(parts.count);
    for (Place& place : first.places) place.strides.push_back(0);
    Shape sizes = sizes_along(first, rows);
    sizes.back() = parts.count;
    Place totals = workspace.add(reduction_.dtype, sizes).place;
    const int store = append_access(first, totals, append(first, partial));
    launches.push_back(build_launch(first, rows, columns, {store}, parts));

    // A row's runs and parts lie side by side, and become one axis.
    for (const int axis : runs) {
      sizes.back() *= sizes[axis];
      totals.strides[axis] = 0;
    }
    totals.strides.back() = 1;
    Place result = target ? *target : workspace.add(reduction_.dtype, sizes_along(program_, rows)).place;
    launches.push_back(reduce_totals({sizes, totals}, partial.opcode, target ? rows_ : rows, centre, result));
    return result;
  }

  Launch reduce_totals(const Operand& totals, Opcode opcode, const Numbers& rows,
                       const std::optional<Place>& centre, const Place& result) const {
    BoundProgram program{totals.sizes};
    int value = append(
        program, {opcode, reduction_.dtype, dvm::kRowSpace, {append_access(program, totals.place), -1, -1}});
    if (reduction_.opcode == Opcode::kReduceMean) {
      const auto count = static_cast<double>(element_count(sizes_along(program_, columns_)));
      value = append_on_floats(program, Opcode::kDiv, value, append(program, {.immediate = count}));
    }
    if (centre) value = append_on_floats(program, Opcode::kAdd, append_access(program, *centre), value);
    const int store = append_access(program, result, value);
    for (Place& place : program.places) place.strides.resize(program.axes.size());
    return build_launch(program, rows, {static_cast<int>(program.axes.size()) - 1}, {store});
  }

  const BoundProgram& program_;
  int index_;
  dvm::Instruction reduction_;
  Numbers rows_;
  Numbers columns_;
  std::vector<Place> places_;
};

}  // namespace

Numbers rows_and(const BoundProgram& program, int space) {
  Numbers axes(program.row_axes);
  std::iota(axes.begin(), axes.end(), 0);
  axes.insert(axes.end(), program.spaces[space].begin(), program.spaces[space].end());
  return axes;
}

bool gains_from_parts(const BoundProgram& program, int reduction) {
  return DetachedReduction(program, reduction).gains_from_parts();
}

void detach_reduction(BoundProgram& program, int reduction, Workspace& workspace,
                      std::vector<Launch>& launches) {
  const DetachedReduction detached(program, reduction);
  dvm::Instruction* store = only_store_of(program, reduction);
  const auto target = store != nullptr ? std::optional(program.places[store->address]) : std::nullopt;
  program.places.push_back(detached.gains_from_parts() ? detached.add_in_parts(target, workspace, launches)
                                                       : detached.add_whole(target, workspace, launches));
  if (store != nullptr) *store = {};
  dvm::Instruction& load = program.code[reduction];
  load = {Opcode::kLoad, load.dtype, load.space, {-1, -1, -1}, static_cast<int>(program.places.size()) - 1};
}

}  // namespace npurt::simt
