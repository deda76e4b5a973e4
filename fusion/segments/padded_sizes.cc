#include "fusion/segments/padded_sizes.h"

#include <algorithm>

namespace npurt {

PaddedSizes::PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches)
    : env_(env), is_padded_(env.hints().size()) {
  for (const ValueId cache : caches) {
    const int length = graph.dims(cache)[0].as_symbol().value();
    is_padded_[length] = true;
    capacity_ = env.hints()[length];
  }
  for (const Port& port : graph.inputs) {
    const Dims& dims = graph.dims(port.value);
    const std::optional<int> width = dims.size() > 1 ? dims.back().as_symbol() : std::nullopt;
    if (width && env.hints()[*width] > capacity_ && std::ranges::count(caches, port.value) == 0)
      is_padded_[*width] = true;
  }
}

Shape PaddedSizes::at_length(int64_t length) const {
  Shape symbols = env_.hints();
  for (size_t symbol = 0; symbol < symbols.size(); ++symbol)
    symbols[symbol] -= is_padded_[symbol] ? capacity_ - length : 0;
  return symbols;
}

std::optional<int64_t> PaddedSizes::rate(const Dim& dim) const {
  if (dim.is_constant()) return 0;
  const int64_t first = dim.evaluate(at_length(1));
  const int64_t step = dim.evaluate(at_length(2)) - first;
  // A quotient or a square leaves the line at the ends.
  for (const int64_t length : {int64_t{3}, capacity_ - 1, capacity_, 2 * capacity_}) {
    if (dim.evaluate(at_length(length)) - first != step * (length - 1)) return std::nullopt;
  }
  return step;
}

bool PaddedSizes::any_padded(std::span<const Dim> dims) const {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return is_padded(dim); });
}

std::optional<int64_t> PaddedSizes::length_that_fails_a_guard() const {
  std::vector<Guard> guards = env_.guards();
  std::erase_if(guards, [&](const Guard& guard) { return !is_padded(guard.value); });
  for (int64_t length = capacity_ - 1; length > 0 && !guards.empty(); --length) {
    const Shape symbols = at_length(length);
    if (!std::ranges::all_of(guards, [&](const Guard& guard) { return guard.holds(symbols); })) return length;
  }
  return std::nullopt;
}

}  // namespace npurt
