#include "tasks/generate/scheduler.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

namespace npurt::tasks {
namespace {

// Beyond this a larger batch gains nothing, so further replies wait.
constexpr size_t kMostSlots = 64;
// Without slots, each change of turn copies two caches.
constexpr int kStepsPerTurn = 32;

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

Scheduler::Scheduler(const npurt_model* model, const npurt_options* options, const GenerationConfig& config)
    : alone_(model, options),
      together_(model, options),
      caches_(alone_.session(), together_.session(), alone_.is_on_device()),
      context_length_(config.context_length),
      rotary_switch_length_(config.rotary_switch_length) {
  if (alone_.is_on_device()) warm_up();
}

// A device's first runs send it the weights, start its libraries and take its memory, which is part of
// loading. These are the three plans that a chat needs: a prompt, a later one, and a token, whose second run
// is recorded.
void Scheduler::warm_up() {
  const int64_t longest = std::min<int64_t>(static_cast<int64_t>(alone_.chunk_size()), context_length_ / 2);
  const std::vector<TokenId> zeros(longest);
  try {
    for (int64_t past = 0;
         const int64_t count : {longest, std::min<int64_t>(longest, 19), int64_t{1}, int64_t{1}}) {
      const int64_t whole = past + count;
      alone_.run({.tokens = std::span(zeros).first(std::min(count, longest)),
                  .cached = {&past, 1},
                  .whole_lengths = {&whole, 1},
                  .past = past,
                  .wants_logits = true});
      alone_.read_candidates(0, 1, logits_);
      past = whole;
    }
  } catch (const std::runtime_error&) {  // A real prompt may be shorter, and else it reports the cause.
  }
  npu::check(npurt_session_reset_state(alone_.session()));
}

void Scheduler::extend(Reply& reply, Decoder& decoder, size_t item) {
  Sampler& sampler = reply.sampler();
  if (const size_t count = sampler.candidates_needed(Decoder::kCandidates);
      count > 0 && decoder.read_candidates(item, count, logits_)) {
    if (const std::optional<TokenId> token = sampler.choose(logits_, reply.tokens()))
      return reply.extend(*token);
  }
  decoder.read_logits(item, logits_);
  reply.extend(sampler.choose(logits_, reply.tokens()).value());
}

void Scheduler::add(std::shared_ptr<Reply> reply) {
  drop_ended();
  // The slots may have failed only for want of memory.
  if (replies_.empty()) has_slots_ = true;
  if (reply->finish() == NPURT_FINISH_NONE) replies_.push_back(std::move(reply));
}

void Scheduler::drop_ended() {
  for (const std::shared_ptr<Reply>& reply : replies_) {
    if (reply->finish() == NPURT_FINISH_NONE && reply->interrupt->is_raised)
      reply->end(NPURT_FINISH_CANCELLED);
  }
  std::erase_if(replies_, [](const auto& reply) { return reply->finish() != NPURT_FINISH_NONE; });
}

bool Scheduler::is_long(const Reply& reply) const {
  return std::ssize(reply.tokens()) > rotary_switch_length_;
}

bool Scheduler::is_decoding(const Reply& reply) const {
  return !reply.generated().empty() && reply.cache->is_long == is_long(reply) &&
         reply.cache->tokens.size() + 1 == reply.tokens().size();
}

void Scheduler::step() {
  drop_ended();
  if (replies_.empty()) return;
  if (replies_.size() == 1 || !has_slots_) {
    if (++turn_ > kStepsPerTurn) {
      std::rotate(replies_.begin(), replies_.begin() + 1, replies_.end());
      turn_ = 1;
    }
    advance_alone(*replies_[0]);
    end_slots();
    return;
  }
  const std::span batch = std::span(replies_).first(std::min(replies_.size(), kMostSlots));
  const auto prompted = std::ranges::find_if(batch, [&](const auto& reply) { return !is_decoding(*reply); });
  try {
    decode_together(batch);
  } catch (...) {
    // The model or its device has no slots. If it is one reply that fails, it will do so alone too.
    has_slots_ = false;
    end_slots();
  }
  if (prompted != batch.end()) advance_alone(**prompted);
}

void Scheduler::end_slots() noexcept {
  try {
    caches_.end_slots();
  } catch (...) {  // There is no memory to park a cache, so it stays in its slot.
  }
}

void Scheduler::advance_alone(Reply& reply) {
  const Stopwatch watch;
  double& seconds = reply.generated().empty() ? reply.counts.prompt_seconds : reply.counts.decode_seconds;
  try {
    run_alone(reply);
  } catch (const npu::Error& error) {
    // The cancel may have been meant for the run before, so only the reply's own flag ends it.
    if (error.code() != NPURT_CANCELLED) reply.end(NPURT_FINISH_ERROR, std::current_exception());
  } catch (...) {
    reply.end(NPURT_FINISH_ERROR, std::current_exception());
  }
  reply.interrupt->running = nullptr;
  seconds += watch.seconds();
}

void Scheduler::run_alone(Reply& reply) {
  const std::span<const TokenId> tokens = reply.tokens();
  std::vector<TokenId>& cached = reply.cache->tokens;
  if (!reply.has_begun || reply.cache->is_long != is_long(reply)) {
    // The last token runs in any case, for its logits.
    caches_.reuse_prefix(reply.cache, tokens.first(tokens.size() - 1), is_long(reply));
    if (!std::exchange(reply.has_begun, true)) reply.counts.reused_tokens = cached.size();
  }
  caches_.make_alone(reply.cache);
  const int64_t past = std::ssize(cached);
  const int64_t whole = std::ssize(tokens);
  const std::span chunk = tokens.subspan(past, std::min<size_t>(whole - past, alone_.chunk_size()));
  const bool is_last = past + std::ssize(chunk) == whole;
  cached.reserve(std::bit_ceil(tokens.size()));  // So that nothing fails between the run and its record.

  npurt_session_resume(alone_.session());
  reply.interrupt->running = alone_.session();
  if (reply.interrupt->is_raised) return;
  alone_.run({.tokens = chunk,
              .cached = {&past, 1},
              .whole_lengths = {&whole, 1},
              .past = past,
              .wants_logits = is_last || alone_.is_on_device()});  // That saves it two plans.
  cached.insert(cached.end(), chunk.begin(), chunk.end());
  if (is_last) extend(reply, alone_, 0);
}

void Scheduler::decode_together(std::span<const std::shared_ptr<Reply>> batch) {
  const Stopwatch watch;
  std::vector<Reply*> decoding;
  std::vector<SharedCache> caches;
  int64_t longest = 0;
  for (const std::shared_ptr<Reply>& reply : batch) {
    longest = std::max(longest, std::ssize(reply->tokens()));
    if (!is_decoding(*reply)) continue;
    decoding.push_back(reply.get());
    caches.push_back(reply->cache);
    reply->cache->tokens.reserve(std::bit_ceil(reply->tokens().size()));
  }
  if (decoding.empty()) return;
  // The replies that are still at their prompts count, so that the slots are sized once. The model sees the
  // capacity and one more token, which must lie within its context.
  caches_.fit_slots(batch.size(), longest, context_length_ - 1);
  caches_.fill_slots(caches);

  const std::span<const SharedCache> slots = caches_.slots();
  const auto slot_of = [&](const Reply* reply) {
    return std::ranges::find(slots, reply->cache) - slots.begin();
  };
  std::vector<TokenId> tokens(slots.size());
  std::vector<int64_t> cached;
  std::vector<int64_t> whole;
  for (const SharedCache& slot : slots)
    whole.push_back(1 + cached.emplace_back(slot ? std::ssize(slot->tokens) : 0));
  for (const Reply* reply : decoding) tokens[slot_of(reply)] = reply->tokens().back();
  together_.run({.tokens = tokens,
                 .cached = cached,
                 .whole_lengths = whole,
                 .past = caches_.capacity(),
                 .wants_logits = true});
  for (Reply* reply : decoding) {
    reply->cache->tokens.push_back(reply->tokens().back());
    ++reply->counts.batched_tokens;
    try {
      extend(*reply, together_, slot_of(reply));
    } catch (...) {
      reply->end(NPURT_FINISH_ERROR, std::current_exception());
    }
  }
  for (Reply* reply : decoding) reply->counts.decode_seconds += watch.seconds();
}

}  // namespace npurt::tasks
