// A decoder's keys and values as states, in the types that the CPU's attention reads in place.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/compose/attention.h"

namespace npurt::compose {

enum class CacheType { kF32, kF16, kInt8 };

// The name of the constant that turns queries and keys for an int8 cache. A conversion leaves it in float32.
inline constexpr std::string_view kCacheRotationName = "npurt.cache_rotation";

// "f32", "f16" or "int8".
std::optional<CacheType> cache_type_named(std::string_view name);

// Make one after the model's other inputs are declared, and call finish() after its other outputs are. The
// states are then the last ports on both sides, in the same order.
class KvCache {
 public:
  // `batch` is the name of the open size that the model's inputs have first.
  KvCache(Composer& graph, CacheType type, std::string batch);

  // In the place of AttentionParts::prepend_past(). `parts` has this run's float32 q, k and v, whose heads
  // and head sizes are fixed. Afterwards k and v are float32 and start with the past.
  //
  // It declares the inputs past_key_values.N.key and .value, [batch, heads, past, size], where N counts the
  // calls. In int8 each has a sibling, .key_scale or .value_scale, with a float32 for each head and token,
  // and queries and keys are first turned by a Hadamard matrix, which spreads the keys' outlier channels.
  void prepend_past(AttentionParts& parts);

  // Declares the outputs present.N.key and so on, and returns how many states there are.
  size_t finish();

 private:
  ValueId append(const std::string& name, ValueId entries);
  ValueId store(const std::string& name, ValueId entries);
  ValueId turn(ValueId x);

  Composer& graph_;
  CacheType type_;
  std::string batch_;
  int layers_ = 0;
  ValueId hadamard_ = kNoValue;
  std::vector<std::pair<std::string, ValueId>> presents_;
};

}  // namespace npurt::compose
