#include "backends/simt/split_epilogue.h"

#include <algorithm>

#include "graph/half_precision.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

class Splitter {
 public:
  Splitter(BoundProgram program, const Shape& result, const Abilities& abilities)
      : program_(std::move(program)), result_(result), abilities_(abilities) {
    while (program_.code[value_].opcode != Opcode::kResult) ++value_;
  }

  SplitEpilogue run(Workspace& workspace) && {
    for (int user = only_user(value_); user >= 0 && absorb(program_.code[user]); user = only_user(value_))
      value_ = user;
    if (const std::optional<Operand> target = direct_target()) {
      split_.target = *target;
      return std::move(split_);
    }
    split_.target = workspace.add(abilities_.dtype, result_);
    dvm::Instruction& value = program_.code[value_];
    value = {Opcode::kLoad, value.dtype, value.space, {-1, -1, -1}, static_cast<int>(program_.places.size())};
    program_.places.push_back(split_.target.place);
    program_.places.back().strides = dense_strides(program_.axes);
    split_.rest = std::move(program_);
    return std::move(split_);
  }

 private:
  // -1 unless exactly one operand of one instruction is the value.
  int only_user(int value) const {
    int user = -1;
    for (int index = 0; index < std::ssize(program_.code); ++index) {
      for (const int operand : program_.code[index].operands) {
        if (operand != value) continue;
        if (user >= 0) return -1;
        user = index;
      }
    }
    return user;
  }

  // What a load or store reaches, over the result's axes, if a library can take it.
  std::optional<Operand> operand_of(const dvm::Instruction& access) const {
    Place place = program_.places[access.address];
    std::optional<Shape> strides = merge_strides(program_.axes, place.strides, result_);
    const bool suits = abilities_.converts ? place.dtype == DType::kF32 || is_half(place.dtype)
                                           : place.dtype == abilities_.dtype && place.offset % kLanes == 0;
    if (!strides || !suits) return std::nullopt;
    place.strides = std::move(*strides);
    return Operand{result_, std::move(place)};
  }

  bool absorb(const dvm::Instruction& user) {
    if (split_.relu || (user.opcode != Opcode::kAdd && user.opcode != Opcode::kMaximum)) return false;
    const dvm::Instruction& other = program_.code[user.operands[user.operands[0] == value_ ? 1 : 0]];
    if (user.opcode == Opcode::kMaximum)
      return split_.relu = abilities_.relu && other.opcode == Opcode::kFull && other.immediate == 0;

    const std::optional<Operand> addend =
        abilities_.adds && other.opcode == Opcode::kLoad ? operand_of(other) : std::nullopt;
    if (!addend) return false;
    Shape along_last(result_.size());
    along_last.back() = 1;
    std::optional<Place>& slot =
        addend->place.strides == along_last && !split_.bias ? split_.bias : split_.addend;
    if (slot || (&slot == &split_.addend && !addend->is_dense())) return false;
    slot = addend->place;
    return true;
  }

  std::optional<Operand> direct_target() const {
    const auto is_store = [](const dvm::Instruction& instruction) {
      return instruction.opcode == Opcode::kStore;
    };
    int user = only_user(value_);
    // Storing rounds as such a cast does.
    if (abilities_.converts && user >= 0 && program_.code[user].opcode == Opcode::kCast &&
        is_half(program_.code[user].dtype))
      user = only_user(user);
    if (user < 0 || !is_store(program_.code[user]) || std::ranges::count_if(program_.code, is_store) != 1)
      return std::nullopt;
    std::optional<Operand> target = operand_of(program_.code[user]);
    const bool fits =
        target && (target->is_dense() || (abilities_.strided && target->place.strides.back() == 1));
    return fits ? target : std::nullopt;
  }

  BoundProgram program_;
  const Shape& result_;
  Abilities abilities_;
  int value_ = 0;  // The instruction up to which the library computes.
  SplitEpilogue split_;
};

}  // namespace

SplitEpilogue split_epilogue(BoundProgram program, const Shape& result, const Abilities& abilities,
                             Workspace& workspace) {
  return Splitter(std::move(program), result, abilities).run(workspace);
}

}  // namespace npurt::simt
