#include "runtime/plans/variant.h"

#include <algorithm>

#include "formats/element.h"

namespace npurt {
namespace {

// A symbol of 0 is not bound yet.
bool bind_symbol(const Dim& dim, int64_t value, Shape& symbols) {
  if (dim.is_constant()) return dim.constant() == value;
  int64_t& bound = symbols[*dim.as_symbol()];
  if (bound == 0) bound = value;
  return bound == value && value >= 1 && value <= Dim::kMaxSymbol;
}

}  // namespace

bool Variant::matches_input(size_t index, const Tensor& tensor, Shape& symbols) const {
  const InputPattern& pattern = patterns[index];
  if (pattern.dtype != tensor.dtype || pattern.dims.size() != tensor.shape.size()) return false;
  for (size_t axis = 0; axis < pattern.dims.size(); ++axis) {
    if (!bind_symbol(pattern.dims[axis], tensor.shape[axis], symbols)) return false;
  }
  for (int64_t i = 0; pattern.contents && i < std::ssize(*pattern.contents); ++i) {
    if (!bind_symbol((*pattern.contents)[i], load_int(tensor.dtype, tensor.data, i), symbols)) return false;
  }
  return !pattern.constant ||
         std::equal(tensor.bytes().begin(), tensor.bytes().end(), pattern.constant->data);
}

bool Variant::passes_guards(const Shape& symbols) const {
  // In order: an earlier guard may be what keeps a later one's divisor from zero.
  return std::all_of(guards.begin(), guards.end(), [&](const Guard& guard) { return guard.holds(symbols); });
}

int64_t Variant::constant_bytes() const {
  int64_t total = 0;
  for (const std::vector<BlockLifetime>& side : lifetimes.stages[static_cast<size_t>(Stage::kOnce)].blocks) {
    for (const BlockLifetime& block : side) {
      if (block.is_kept)
        total += byte_size(plan.graph.dtype(block.buffer), product(plan.graph.dims(block.buffer)).constant());
    }
  }
  return total;
}

// The factors are rough. For a chain of small ops, malloc counts about 85% of this.
int64_t Variant::bytes() const {
  int64_t total = 3000 + 400 * std::ssize(plan.graph.values) + 500 * std::ssize(plan.graph.nodes) +
                  3000 * std::ssize(plan.steps);
  for (const InputPattern& pattern : patterns)
    total += pattern.constant ? storage_bytes(pattern.constant->desc) : 0;
  return total;
}

}  // namespace npurt
