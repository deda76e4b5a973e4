#include "fusion/segments/padded_sizes.h"

#include <algorithm>

namespace npurt {

PaddedSizes::PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches,
                         const Dim& added)
    : env_(env) {
  const Shape& hints = env.hints();
  for (int symbol = 0; symbol < std::ssize(hints); ++symbol) related_.push_back(Dim::symbol(symbol));
  const int past = graph.dims(caches[0])[0].as_symbol().value();
  const auto add = [&](int symbol, const Dim& beyond_past) {
    if (std::ranges::count(symbols_, symbol) > 0) return;
    symbols_.push_back(symbol);
    related_[symbol] = Dim::symbol(past) + beyond_past;
  };
  for (const ValueId cache : caches) {
    const int length = graph.dims(cache)[0].as_symbol().value();
    add(length, hints[length] - hints[past]);
  }
  const auto is_cache = [&](const Port& port) { return std::ranges::count(caches, port.value) > 0; };
  for (const Port& port : graph.inputs) {
    const Dims& dims = graph.dims(port.value);
    const std::optional<int> width = dims.size() > 1 ? dims.back().as_symbol() : std::nullopt;
    if (width && hints[*width] == hints[past] + added.evaluate(hints) && !is_cache(port)) add(*width, added);
  }
  padded_ = related_;
  for (const int symbol : symbols_) padded_[symbol] = related_[symbol] + 1;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (!is_cache(graph.inputs[index]) && any_padded(graph.dims(graph.inputs[index].value)))
      masks_.push_back(index);
  }
}

void PaddedSizes::assume_relations(ShapeEnv& env) const {
  for (const int symbol : symbols_) env.expect_equal(Dim::symbol(symbol), related_[symbol]);
}

std::optional<int64_t> PaddedSizes::rate(const Dim& dim) const {
  if (dim.is_constant()) return 0;
  for (const auto& [known, its_rate] : rates_) {
    if (known == dim) return its_rate;
  }
  const Dim step = dim.substituted(padded_) - dim.substituted(related_);
  return rates_.emplace_back(dim, step.is_constant() ? std::optional(step.constant()) : std::nullopt).second;
}

bool PaddedSizes::any_padded(std::span<const Dim> dims) const {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return is_padded(dim); });
}

bool PaddedSizes::depends_on(const Dim& dim, int symbol) const {
  if (dim.is_constant() || dim.as_symbol()) return dim.as_symbol() == symbol;
  Dims others = related_;
  others[symbol] = others[symbol] + 1;
  return dim.substituted(others) != dim.substituted(related_);
}

bool PaddedSizes::are_equal(const Dim& a, const Dim& b) const {
  return a == b || a.substituted(related_) == b.substituted(related_);
}

std::optional<int64_t> PaddedSizes::length_that_fails_a_guard() const {
  std::vector<Guard> guards = env_.guards();
  std::erase_if(guards, [&](const Guard& guard) { return !is_padded(guard.value); });
  Shape symbols = env_.hints();
  while (!guards.empty() && symbols[symbols_[0]] > 1) {
    for (const int symbol : symbols_) --symbols[symbol];
    if (!std::ranges::all_of(guards, [&](const Guard& guard) { return guard.holds(symbols); }))
      return symbols[symbols_[0]];
  }
  return std::nullopt;
}

}  // namespace npurt
