// A decoder of two layers, on any type of cache, and a text for it.
#pragma once

#include <cmath>
#include <numeric>

#include "backends/gguf_rows.h"
#include "formats/element.h"
#include "graph/compose/kv_cache.h"
#include "graph/compose/norms.h"
#include "graph/compose/rotary.h"
#include "runtime/model_case.h"

namespace npurt {

using compose::CacheType;

inline constexpr int64_t kVocabulary = 40;
inline constexpr int64_t kHeadSize = 32;
inline constexpr int64_t kHidden = 3 * kHeadSize;

// Two layers, with three query heads to one key head. The second sees a window of 70 keys.
class SmallDecoder : public ModelCase {
 public:
  explicit SmallDecoder(CacheType type, bool has_blocks = true) : has_blocks_(has_blocks) {
    const std::vector<DeclaredDim> sizes{{-1, "batch"}, {-1, "tokens"}};
    const ValueId tokens = builder.input("input_ids", DType::kI64, sizes);
    const ValueId positions = builder.input("position_ids", DType::kI64, sizes);
    compose::KvCache cache(g_, type, "batch");
    const compose::StoredWeight table = stored(BlockType::kQ8_0, kVocabulary);
    const ValueId angles =
        op("Mul", {g_.unsqueeze(cast(positions, DType::kF32), {1, 3}), weights({kHeadSize / 2})});
    const compose::Angles turns{op("Cos", {angles}), op("Sin", {angles})};
    ValueId x = compose::gather(g_, tokens, table);
    for (const bool has_window : {false, true}) {
      const ValueId qkv = compose::multiply(g_, normed(x), stored(BlockType::kQ5_0, 5 * kHeadSize));
      const auto heads = [&](int64_t first, int64_t count) {
        return compose::split_heads(g_, g_.slice(qkv, 2, first * kHeadSize, (first + count) * kHeadSize),
                                    count);
      };
      compose::AttentionParts parts{g_, compose::rotate(g_, heads(0, 3), turns, 0, has_window),
                                    compose::rotate(g_, heads(3, 1), turns, 0, has_window), heads(4, 1)};
      cache.prepend_past(parts);
      parts.mask_selects = has_window;
      if (has_window)
        parts.hide_unless(parts.keys_that_are("Greater", op("Sub", {parts.query_positions(), g_.index(70)})));
      x = op("Add", {x, compose::merge_heads(g_, parts.attend({}, true, false))});
      const ValueId gate = compose::multiply(g_, normed(x), stored(BlockType::kQ4_1, kHidden));
      x = op("Add", {x, op("MatMul", {op("Mul", {gate, op("Sigmoid", {gate})}),
                                      scaled_weights({kHidden, kHidden}, kHidden)})});
    }
    builder.output("logits", compose::multiply(g_, normed(x), table));
    cache.finish();
  }

  std::shared_ptr<const Model> tied(const std::string& device = "cpu") const {
    return model({.device = device, .state = "past_key_values.*=present.*"});
  }

 private:
  ValueId normed(ValueId x) {
    return compose::normalize(g_, {false, -1, 1e-5}, x, weights({kHidden}), kNoValue);
  }

  compose::StoredWeight stored(BlockType type, int64_t rows) {
    const GgufRows blocks(type, rows, kHidden, 2 * small_unit(type));
    const Tensor halves =
        from_doubles(DType::kBF16, {rows, kHidden}, to_doubles(compose::to_floats(blocks.stored())));
    const compose::StoredRows part =
        has_blocks_ ? blocks.stored()
                    : compose::StoredRows{"w", compose::kGgufBF16, rows, kHidden, halves.bytes()};
    return compose::add_stored_weight(g_, {&part, 1});
  }

  bool has_blocks_;
  compose::Composer g_{builder};
};

// Of one text, from each of `firsts` on.
inline std::vector<double> logits_of(Session& session, const Shape& firsts, int64_t count) {
  Shape positions;
  for (const int64_t first : firsts) {
    for (int64_t i = 0; i < count; ++i) positions.push_back(first + i);
  }
  Shape tokens = positions;
  for (int64_t& token : tokens) token = token * token / 3 % kVocabulary;
  const Shape sizes{std::ssize(firsts), count};
  session.run(std::vector{from_ints(DType::kI64, sizes, tokens), from_ints(DType::kI64, sizes, positions)});
  return to_doubles(session.output(0));
}

inline double relative_distance(const std::vector<double>& a, const std::vector<double>& b) {
  double error = 0;
  for (size_t i = 0; i < a.size(); ++i) error += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(error / std::inner_product(b.begin(), b.end(), b.begin(), 0.0));
}

}  // namespace npurt
