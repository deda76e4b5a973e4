#include "graph/compose/kv_cache.h"

#include <cmath>
#include <limits>
#include <utility>

#include "formats/quantized/hadamard.h"

namespace npurt::compose {
namespace {

Tensor orthonormal_hadamard(int64_t size) {
  const Tensor matrix = Tensor::allocate(DType::kF32, {size, size});
  for (int64_t first = 0; first < size; first += hadamard_block(size - first)) {
    const int64_t block = hadamard_block(size - first);
    for (int64_t i = first; i < first + block; ++i)
      matrix.as<float>()[i * size + i] = 1 / std::sqrt(static_cast<float>(block));
  }
  hadamard_transform(matrix.as<float>(), size, size);
  return matrix;
}

// It rounds, where Composer::cast() need not.
ValueId converted(Composer& graph, ValueId x, DType to) {
  return graph.add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

}  // namespace

std::optional<CacheType> cache_type_named(std::string_view name) {
  if (name == "f32") return CacheType::kF32;
  if (name == "f16") return CacheType::kF16;
  if (name == "int8") return CacheType::kInt8;
  return std::nullopt;
}

KvCache::KvCache(Composer& graph, CacheType type, std::string batch)
    : graph_(graph), type_(type), batch_(std::move(batch)) {}

void KvCache::prepend_past(AttentionParts& parts) {
  if (type_ == CacheType::kInt8) {
    parts.q = turn(parts.q);
    parts.k = turn(parts.k);
  }
  const size_t first_input = graph_.builder().graph().inputs.size();
  parts.k = store(fmt::format("{}.key", layers_), parts.k);
  parts.v = store(fmt::format("{}.value", layers_), parts.v);
  parts.past_keys = graph_.builder().graph().inputs[first_input].value;
  parts.ends_together = true;
  ++layers_;
}

size_t KvCache::finish() {
  for (const auto& [name, value] : presents_) graph_.builder().output("present." + name, value);
  return presents_.size();
}

ValueId KvCache::append(const std::string& name, ValueId entries) {
  const std::vector<DeclaredDim> dims{
      {-1, batch_}, {graph_.fixed_size(entries, 1)}, {-1, "past"}, {graph_.fixed_size(entries, 3)}};
  const ValueId past = graph_.builder().input("past_key_values." + name, graph_.dtype(entries), dims);
  return presents_.emplace_back(name, graph_.concat({past, entries}, 2)).second;
}

// fusion/grouping/narrow_caches.h knows these two ways to widen a cache.
ValueId KvCache::store(const std::string& name, ValueId entries) {
  if (type_ == CacheType::kF32) return append(name, entries);
  if (type_ == CacheType::kF16)
    return converted(graph_, append(name, converted(graph_, entries, DType::kF16)), DType::kF32);

  const ValueId largest = graph_.reduce("ReduceMax", graph_.add("Abs", {entries}), {3}, true);
  const ValueId scales = graph_.with_scalar("Div", largest, 127);
  const ValueId divisors = graph_.with_scalar("Max", scales, std::numeric_limits<float>::min());
  const ValueId levels = graph_.add("Round", {graph_.add("Div", {entries, divisors})});
  const ValueId bytes = append(name, converted(graph_, levels, DType::kI8));
  return graph_.add("Mul", {converted(graph_, bytes, DType::kF32), append(name + "_scale", scales)});
}

ValueId KvCache::turn(ValueId x) {
  const int64_t size = graph_.fixed_size(x, 3);
  if (hadamard_ == kNoValue || graph_.fixed_size(hadamard_, 0) != size)
    hadamard_ = graph_.builder().constant(orthonormal_hadamard(size), std::string(kCacheRotationName));
  return graph_.add("MatMul", {x, hadamard_});
}

}  // namespace npurt::compose
