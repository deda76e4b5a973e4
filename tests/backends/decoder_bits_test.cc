// A decoder on each type of cache: its logits depend on neither how its tokens are cut into runs, nor on its
// neighbours in slots.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "backends/small_decoder.h"
#include "runtime/forced_isa.h"
#include "runtime/state/cache_slots.h"
#include "runtime/state/saved_state.h"

namespace npurt {
namespace {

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
