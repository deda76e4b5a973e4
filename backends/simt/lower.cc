#include "backends/simt/lower.h"

#include <set>

#include "backends/simt/detached_reduction.h"
#include "backends/simt/launch_builder.h"
#include "base/error.h"

namespace npurt::simt {
namespace {

using dvm::Opcode;

// Halves the stores until each launch fits the tables.
void add_stores(const BoundProgram& program, int space, const Numbers& stores,
                std::vector<Launch>& launches) {
  if (stores.empty()) return;
  Launch launch = build_launch(program, rows_and(program, space), {}, stores);
  if (launch.fits<LargeTables>() || stores.size() == 1) return launches.push_back(std::move(launch));
  const auto middle = stores.begin() + std::ssize(stores) / 2;
  add_stores(program, space, {stores.begin(), middle}, launches);
  add_stores(program, space, {middle, stores.end()}, launches);
}

std::vector<Launch> lower_apart(BoundProgram program, const Numbers& stores, Workspace& workspace) {
  std::vector<Launch> launches;
  for (int index = 0; index < std::ssize(program.code); ++index) {
    if (dvm::is_reduction(program.code[index].opcode)) detach_reduction(program, index, workspace, launches);
  }
  for (int space = 0; space < std::ssize(program.spaces); ++space) {
    Numbers own = stores;
    std::erase_if(own, [&](int store) {
      return program.code[store].opcode != Opcode::kStore || program.code[store].space != space;
    });
    add_stores(program, space, own, launches);
  }
  if (!std::ranges::all_of(launches, &Launch::fits<LargeTables>))
    fail(ErrorCode::kUnsupported, "a fused kernel has too many operands for the device; turn fusion off");
  return launches;
}

}  // namespace

std::vector<Launch> lower(const BoundProgram& program, Workspace& workspace) {
  if (std::ranges::find(program.axes, 0) != program.axes.end()) return {};
  Numbers stores;
  std::set<int> spaces;
  bool reduces = false;
  bool needs_parts = false;
  for (int index = 0; index < std::ssize(program.code); ++index) {
    const dvm::Instruction& instruction = program.code[index];
    if (instruction.opcode == Opcode::kStore) stores.push_back(index);
    if (instruction.space != dvm::kRowSpace) spaces.insert(instruction.space);
    if (!dvm::is_reduction(instruction.opcode)) continue;
    reduces = true;
    needs_parts = needs_parts || gains_from_parts(program, index);
  }
  if (reduces && !needs_parts && spaces.size() == 1) {
    Launch launch =
        build_launch(program, rows_and(program, dvm::kRowSpace), program.spaces[*spaces.begin()], stores);
    if (launch.fits<LargeTables>()) return {std::move(launch)};
  }
  return lower_apart(program, stores, workspace);
}

}  // namespace npurt::simt
