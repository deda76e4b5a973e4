#include "fusion/segments/padded_sizes.h"

#include <algorithm>
#include <array>
#include <utility>

namespace npurt {
namespace {

// A square leaves the line at once, and a quotient by the last.
constexpr std::array<int64_t, 5> kSampledPaddings{0, 1, 2, 3, 100003};

}  // namespace

PaddedSizes::PaddedSizes(const Graph& graph, const ShapeEnv& env, const std::vector<ValueId>& caches,
                         Dim added)
    : env_(env), added_(std::move(added)) {
  const auto add = [&](int symbol) {
    if (std::ranges::count(symbols_, symbol) == 0) symbols_.push_back(symbol);
  };
  for (const ValueId cache : caches) add(graph.dims(cache)[0].as_symbol().value());
  cache_symbols_ = symbols_.size();
  const int64_t total = env.hints()[symbols_[0]] + added_.evaluate(env.hints());
  const auto is_cache = [&](const Port& port) { return std::ranges::count(caches, port.value) > 0; };
  for (const Port& port : graph.inputs) {
    const Dims& dims = graph.dims(port.value);
    const std::optional<int> width = dims.size() > 1 ? dims.back().as_symbol() : std::nullopt;
    if (width && env.hints()[*width] == total && !is_cache(port)) add(*width);
  }

  Shape others = env.hints();
  for (size_t symbol = 0; symbol < others.size(); ++symbol)
    others[symbol] += 1 + static_cast<int64_t>(symbol);
  for (const int symbol : symbols_) others[symbol] = relation(symbol).evaluate(others);
  for (const Shape& base : {env.hints(), others}) {
    for (const int64_t padding : kSampledPaddings) samples_.push_back(padded(base, padding));
  }
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (!is_cache(graph.inputs[index]) && any_padded(graph.dims(graph.inputs[index].value)))
      masks_.push_back(index);
  }
}

Shape PaddedSizes::padded(Shape symbols, int64_t padding) const {
  for (const int symbol : symbols_) symbols[symbol] += padding;
  return symbols;
}

Dim PaddedSizes::relation(int symbol) const {
  const Dim past = Dim::symbol(symbols_[0]);
  if (std::ranges::count(std::span(symbols_).first(cache_symbols_), symbol) == 0) return past + added_;
  return past + (env_.hints()[symbol] - env_.hints()[symbols_[0]]);
}

void PaddedSizes::assume_relations(ShapeEnv& env) const {
  for (const int symbol : symbols_) env.expect_equal(Dim::symbol(symbol), relation(symbol));
}

std::optional<int64_t> PaddedSizes::rate(const Dim& dim) const {
  if (dim.is_constant()) return 0;
  const int64_t step = dim.evaluate(samples_[1]) - dim.evaluate(samples_[0]);
  int64_t unpadded = 0;
  for (size_t index = 0; index < samples_.size(); ++index) {
    const int64_t padding = kSampledPaddings[index % kSampledPaddings.size()];
    const int64_t size = dim.evaluate(samples_[index]);
    if (padding == 0) unpadded = size;
    if (size - unpadded != step * padding) return std::nullopt;
  }
  return step;
}

bool PaddedSizes::any_padded(std::span<const Dim> dims) const {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return is_padded(dim); });
}

bool PaddedSizes::are_equal(const Dim& a, const Dim& b) const {
  return a == b || std::ranges::all_of(samples_, [&](const Shape& sample) {
           return a.evaluate(sample) == b.evaluate(sample);
         });
}

std::optional<int64_t> PaddedSizes::length_that_fails_a_guard() const {
  std::vector<Guard> guards = env_.guards();
  std::erase_if(guards, [&](const Guard& guard) { return !is_padded(guard.value); });
  const int64_t capacity = env_.hints()[symbols_[0]];
  for (int64_t length = capacity - 1; length > 0 && !guards.empty(); --length) {
    const Shape symbols = padded(env_.hints(), length - capacity);
    if (!std::ranges::all_of(guards, [&](const Guard& guard) { return guard.holds(symbols); })) return length;
  }
  return std::nullopt;
}

}  // namespace npurt
