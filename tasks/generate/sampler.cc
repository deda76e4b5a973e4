// Nothing sorts the vocabulary. Each filter finds a floor, and tokens that tie with it stay.
#include "tasks/generate/sampler.h"

#include <hwy/highway.h>
// It needs highway.h first.
#include <hwy/contrib/math/math-inl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "base/error.h"

namespace npurt::tasks {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::FixedTag<float, 4> kFloats;
constexpr size_t kLanes = 4;
constexpr size_t kLogitBlock = 64;
constexpr float kNever = -std::numeric_limits<float>::infinity();

size_t rounded_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

// Returns the greatest of all.
HWY_ATTR float find_block_maxima(Logits& logits) {
  logits.block_maxima.resize(logits.values.size() / kLogitBlock);
  const auto infinity = hn::Set(kFloats, -kNever);
  auto is_valid = hn::FirstN(kFloats, kLanes);
  for (size_t block = 0; block < logits.block_maxima.size(); ++block) {
    auto greatest = hn::Set(kFloats, kNever);
    for (size_t at = block * kLogitBlock; at < (block + 1) * kLogitBlock; at += kLanes) {
      const auto values = hn::LoadU(kFloats, &logits.values[at]);
      greatest = hn::Max(greatest, values);
      is_valid = hn::And(is_valid, hn::Lt(values, infinity));
    }
    logits.block_maxima[block] = hn::GetLane(hn::MaxOfLanes(kFloats, greatest));
  }
  if (!hn::AllTrue(kFloats, is_valid)) {
    fail(ErrorCode::kInvalidModel,
         "the model's logits hold NaN or infinity; its weights are damaged, or it needs more precision");
  }
  const float greatest = std::ranges::max(logits.block_maxima);
  if (greatest == kNever) fail(ErrorCode::kInvalidModel, "the model and its settings rule out every token");
  return greatest;
}

// The first, as in argmax.
TokenId find_logit(const Logits& logits, float greatest) {
  const size_t block = std::ranges::find(logits.block_maxima, greatest) - logits.block_maxima.begin();
  const float* values = logits.values.data();
  return static_cast<TokenId>(std::find(values + block * kLogitBlock, values + logits.size, greatest) -
                              values);
}

float kth_greatest(std::vector<float>& numbers, size_t k) {
  std::ranges::nth_element(numbers, numbers.begin() + std::ptrdiff_t(k - 1), std::greater());
  return numbers[k - 1];
}

// Moves the k greatest logits to the front and lists their ids. Returns how many they are, with ties.
size_t keep_top_k(Logits& logits, size_t k) {
  // Each of the k best blocks has a logit that reaches this.
  float floor =
      k > logits.block_maxima.size() ? kNever : kth_greatest(logits.selection = logits.block_maxima, k);
  logits.selection.clear();
  for (size_t block = 0; block < logits.block_maxima.size(); ++block) {
    if (logits.block_maxima[block] < floor) continue;
    for (size_t id = block * kLogitBlock; id < (block + 1) * kLogitBlock; ++id) {
      if (logits.values[id] < floor) continue;
      logits.ids.push_back(static_cast<TokenId>(id));
      logits.selection.push_back(logits.values[id]);
    }
  }
  floor = kth_greatest(logits.selection, k);
  std::erase_if(logits.ids, [&](TokenId id) { return logits.values[id] < floor; });
  for (size_t index = 0; index < logits.ids.size(); ++index)
    logits.values[index] = logits.values[logits.ids[index]];
  return logits.ids.size();
}

// Turns the logits into probabilities, scaled so that the greatest is 1. Whole vectors are written.
HWY_ATTR void exponentiate(std::span<float> values, float greatest, double temperature) {
  // Within these bounds no product is 0 times infinity.
  const auto scale = hn::Set(kFloats, static_cast<float>(std::clamp(1 / temperature, 1e-30, 1e30)));
  const auto least = hn::Set(kFloats, -80);  // Above the subnormal results, which are slow.
  for (size_t at = 0; at < values.size(); at += kLanes) {
    const auto power = hn::Mul(hn::Sub(hn::LoadU(kFloats, &values[at]), hn::Set(kFloats, greatest)), scale);
    const auto weight = hn::Exp(kFloats, hn::Max(power, least));
    hn::StoreU(hn::IfThenElseZero(hn::Gt(power, least), weight), kFloats, &values[at]);
  }
}

// The least weight among the fewest that have `share` of the total. A histogram over their leading bits
// leaves one bucket to sort.
float top_p_floor(std::span<const float> weights, double share, std::vector<float>& selection) {
  const auto bucket_of = [](float weight) { return std::bit_cast<uint32_t>(weight) >> 20; };
  std::array<double, 1024> masses{};  // Enough for weights below 2.
  for (const float weight : weights) masses[bucket_of(weight)] += weight;
  double wanted = 0;
  for (const double mass : masses) wanted += mass * share;
  size_t bucket = bucket_of(1);
  while (bucket > 0 && wanted > masses[bucket]) wanted -= masses[bucket--];
  selection.clear();
  for (const float weight : weights) {
    if (bucket_of(weight) == bucket) selection.push_back(weight);
  }
  std::ranges::sort(selection, std::greater());
  for (const float weight : selection) {
    if ((wanted -= weight) <= 0) return weight;
  }
  return selection.empty() ? 0 : selection.back();  // Rounding left a trace.
}

// The index at which the weights that reach `floor` add up to more than `fraction` of their total.
HWY_ATTR size_t draw_index(std::span<const float> weights, float floor, double fraction,
                           std::vector<float>& sums) {
  sums.clear();
  double rest = 0;
  for (size_t first = 0; first < weights.size(); first += kLogitBlock) {
    auto sum = hn::Zero(kFloats);
    for (size_t at = first; at < std::min(first + kLogitBlock, weights.size()); at += kLanes) {
      const auto some = hn::LoadU(kFloats, &weights[at]);
      sum = hn::Add(sum, hn::IfThenZeroElse(hn::Lt(some, hn::Set(kFloats, floor)), some));
    }
    rest += sums.emplace_back(hn::GetLane(hn::SumOfLanes(kFloats, sum)));
  }
  rest *= fraction;
  // Where rounding leaves a trace, each loop ends on its last item that may be drawn.
  while (sums.back() == 0) sums.pop_back();
  size_t block = 0;
  while (block + 1 < sums.size() && rest >= sums[block]) rest -= sums[block++];
  size_t drawn = 0;
  for (size_t at = block * kLogitBlock; at < std::min((block + 1) * kLogitBlock, weights.size()); ++at) {
    if (weights[at] < floor || weights[at] == 0) continue;
    drawn = at;
    if ((rest -= weights[at]) < 0) break;
  }
  return drawn;
}

}  // namespace

std::span<float> Logits::resize(size_t count) {
  size = count;
  candidates.clear();
  values.resize(rounded_up(count, kLogitBlock));
  std::ranges::fill(std::span(values).subspan(count), kNever);
  return std::span(values).first(count);
}

void Logits::assign_candidates(std::span<const float> greatest, std::span<const int64_t> their_ids) {
  resize(greatest.size());
  candidates.assign(their_ids.begin(), their_ids.end());
  std::ranges::sort(candidates);
  for (size_t index = 0; index < size; ++index) *find(their_ids[index]) = greatest[index];
  ceiling = greatest.back();
}

float* Logits::find(size_t id) {
  if (candidates.empty()) return id < size ? &values[id] : nullptr;
  const auto place = std::ranges::lower_bound(candidates, static_cast<TokenId>(id));
  return place != candidates.end() && std::cmp_equal(*place, id) ? &values[place - candidates.begin()]
                                                                 : nullptr;
}

size_t Sampler::candidates_needed(size_t most) const {
  constexpr size_t kSpare = 8;  // For ties, and tokens that are ruled out.
  const auto kept = static_cast<size_t>(settings_.do_sample ? settings_.top_k : 1);
  // A penalty below 1 raises logits.
  if (kept == 0 || kept >= most || settings_.repetition_penalty < 1) return 0;
  return settings_.repetition_penalty == 1 ? std::min(kept + kSpare, most) : most;
}

void Sampler::penalize(Logits& logits, std::span<const TokenId> tokens) {
  for (; counted_ < tokens.size(); ++counted_) {
    const auto place = std::ranges::lower_bound(distinct_, tokens[counted_]);
    if (place == distinct_.end() || *place != tokens[counted_]) distinct_.insert(place, tokens[counted_]);
  }
  const auto penalty = static_cast<float>(settings_.repetition_penalty);
  for (const size_t id : distinct_) {
    if (float* logit = logits.find(id)) *logit = *logit < 0 ? *logit * penalty : *logit / penalty;
  }
}

void Sampler::forbid(Logits& logits, std::span<const TokenId> tokens) const {
  const auto rule_out = [&](std::span<const TokenId> ids) {
    for (const size_t id : ids) {
      if (float* logit = logits.find(id)) *logit = kNever;
    }
  };
  if (const auto n = static_cast<size_t>(settings_.no_repeat_ngram_size); n > 0 && n <= tokens.size()) {
    for (size_t first = 0; first + n <= tokens.size(); ++first) {
      if (std::ranges::equal(tokens.subspan(first, n - 1), tokens.last(n - 1)))
        rule_out(tokens.subspan(first + n - 1, 1));
    }
  }
  const auto generated = static_cast<int64_t>(tokens.size() - prompt_size_);
  if (generated < settings_.min_new_tokens || std::ssize(tokens) < settings_.min_length)
    rule_out(settings_.stop_tokens);
  rule_out(settings_.suppress_tokens);
  if (generated == 0) rule_out(settings_.begin_suppress_tokens);
}

std::optional<TokenId> Sampler::choose(Logits& logits, std::span<const TokenId> tokens) {
  if (settings_.repetition_penalty != 1) penalize(logits, tokens);
  forbid(logits, tokens);
  const auto is_sure = [&](float logit) { return logit > logits.ceiling; };
  if (!logits.candidates.empty() &&
      std::ranges::count_if(logits.values, is_sure) < (settings_.do_sample ? settings_.top_k : 1))
    return std::nullopt;
  const auto token_at = [&](size_t place) {
    return logits.candidates.empty() ? static_cast<TokenId>(place) : logits.candidates[place];
  };
  const float greatest = find_block_maxima(logits);
  if (!settings_.do_sample) return token_at(find_logit(logits, greatest));

  logits.ids.clear();
  const auto k = static_cast<size_t>(settings_.top_k);
  const size_t count = k > 0 && k < logits.size ? keep_top_k(logits, k) : logits.size;
  const std::span<float> weights = std::span(logits.values).first(rounded_up(count, kLanes));
  std::ranges::fill(weights.subspan(count), kNever);
  exponentiate(weights, greatest, settings_.temperature);
  auto floor = static_cast<float>(settings_.min_p);
  if (settings_.top_p < 1) floor = std::max(floor, top_p_floor(weights, settings_.top_p, logits.selection));
  // The standard fixes the engine's numbers, but not its distributions'.
  const double fraction = std::ldexp(static_cast<double>(random_() >> 11), -53);
  const size_t drawn = draw_index(weights, floor, fraction, logits.selection);
  return token_at(logits.ids.empty() ? drawn : logits.ids[drawn]);
}

}  // namespace npurt::tasks
