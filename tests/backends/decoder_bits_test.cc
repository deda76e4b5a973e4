// A decoder on each type of cache: its logits depend on neither how its tokens are cut into runs, nor on its
// neighbours in slots.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/gguf_rows.h"
#include "formats/element.h"
#include "graph/compose/kv_cache.h"
#include "graph/compose/norms.h"
#include "graph/compose/rotary.h"
#include "runtime/forced_isa.h"
#include "runtime/model_case.h"
#include "runtime/state/cache_slots.h"
#include "runtime/state/saved_state.h"

namespace npurt {
namespace {

using compose::CacheType;

constexpr int64_t kVocabulary = 40;
constexpr int64_t kHeadSize = 32;
constexpr int64_t kHidden = 3 * kHeadSize;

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
std::vector<double> logits_of(Session& session, const Shape& firsts, int64_t count) {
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

void check_cuts(const std::shared_ptr<const Model>& model) {
  constexpr int64_t kTokens = 300;
  Session session(model, 1);
  const std::vector<double> whole = logits_of(session, {0}, kTokens);
  REQUIRE(std::ranges::all_of(whole, [](double logit) { return std::isfinite(logit); }));
  const auto matches = [&](std::span<const double> logits, int64_t first) {
    return std::ranges::equal(logits, std::span(whole).subspan(first * kVocabulary, logits.size()));
  };

  Session cut(model, 2);
  int64_t first = 0;
  for (const int64_t count : {1, 1, 5, 119, 1, 1, 1, 1, 2, 61, 63, 1, 1, 42}) {
    CHECK_MESSAGE(matches(logits_of(cut, {first}, count), first), count, " tokens from ", first);
    first += count;
  }

  Session batch(model, 2);
  batch.set_slots(4, kTokens);
  Shape lengths{290, 254, 127, 0};
  for (int64_t slot = 0; slot < 4; ++slot) {
    session.rewind_state(lengths[slot]);
    std::vector<std::byte> saved(saved_state_bytes(session));
    save_state(session, saved);
    restore_state(batch, saved, slot);
  }
  for (const int64_t count : {1, 1, 3, 1}) {
    const std::vector<double> logits = logits_of(batch, lengths, count);
    for (int64_t slot = 0; slot < 4; lengths[slot++] += count) {
      CHECK_MESSAGE(
          matches(std::span(logits).subspan(slot * count * kVocabulary, count * kVocabulary), lengths[slot]),
          count, " tokens in slot ", slot);
    }
  }
}

TEST_CASE("a decoder's logits have the same bits however its tokens are cut, reused or batched") {
  for (const CacheType type : {CacheType::kF32, CacheType::kF16, CacheType::kInt8}) {
    const SmallDecoder decoder(type, type != CacheType::kF32);
    for (const Isa isa : supported_isas()) {
      INFO("cache type ", static_cast<int>(type), " on ", std::string(isa_name(isa)));
      const ForcedIsa forced(isa);
      check_cuts(decoder.tied());
    }
  }
}

double relative_distance(const std::vector<double>& a, const std::vector<double>& b) {
  double error = 0;
  for (size_t i = 0; i < a.size(); ++i) error += (a[i] - b[i]) * (a[i] - b[i]);
  return std::sqrt(error / std::inner_product(b.begin(), b.end(), b.begin(), 0.0));
}

TEST_CASE("narrow caches are read in place, and stay near float32") {
  Session exact(SmallDecoder(CacheType::kF32, false).tied("reference"), 1);
  const std::vector<double> prompt = logits_of(exact, {0}, 20);
  const std::vector<double> token = logits_of(exact, {20}, 1);
  // An element is off by up to 2^-11 of itself, or by up to 1 / 254 of its row's largest.
  for (const auto& [type, limit] : {std::pair{CacheType::kF16, 1e-3}, {CacheType::kInt8, 2e-2}}) {
    const SmallDecoder decoder(type, false);
    for (const std::string& device : {std::string("cpu"), std::string("reference"), tested_device()}) {
      Session session(decoder.tied(device), 1);
      CHECK(relative_distance(logits_of(session, {0}, 20), prompt) < limit);
      CHECK(relative_distance(logits_of(session, {20}, 1), token) < limit);
      if (device != "cpu") continue;
      // A step that widened a cache would be bound anew for each length.
      logits_of(session, {21}, 1);
      CHECK(session.bind_count() == 0);
    }
  }
}

}  // namespace
}  // namespace npurt
