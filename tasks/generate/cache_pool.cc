#include "tasks/generate/cache_pool.h"

#include <algorithm>
#include <utility>

namespace npurt::tasks {
namespace {

// Computing a token's entries takes longer than copying those of this many.
constexpr size_t kCopiesPerToken = 32;

}  // namespace

// A run adds an entry to the idle slots too, which this takes off again.
void CachePool::rewind_slot(size_t slot) const {
  npu::check(npurt_session_rewind_slot(together_, slot, slots_[slot] ? std::ssize(slots_[slot]->tokens) : 0));
}

std::vector<char> CachePool::save(const SharedCache& cache) const {
  const size_t slot = std::ranges::find(slots_, cache) - slots_.begin();
  if (cache != in_alone_ && slot == slots_.size()) return cache->parked;
  if (cache != in_alone_) rewind_slot(slot);
  size_t size = 0;
  const auto save_to = [&](char* data) {
    npu::check(cache == in_alone_ ? npurt_session_save_state(alone_, data, size, &size)
                                  : npurt_session_save_slot(together_, slot, data, size, &size));
  };
  save_to(nullptr);
  std::vector<char> saved(size);
  save_to(saved.data());
  return saved;
}

// Empties a place. A cache that nothing else holds is dropped.
void CachePool::park(SharedCache& place) {
  if (place.use_count() > 1 && !place->tokens.empty()) {
    place->parked = save(place);
  } else if (place) {
    place->tokens.clear();
  }
  place.reset();
}

// Empties a cache, and its place.
void CachePool::forget(const SharedCache& cache) {
  cache->tokens.clear();
  cache->parked = std::vector<char>();
  if (in_alone_ == cache) in_alone_.reset();
  std::ranges::replace(slots_, cache, nullptr);
}

void CachePool::make_alone(const SharedCache& cache) {
  if (cache == in_alone_) return;
  park(in_alone_);
  if (const auto slot = std::ranges::find(slots_, cache); slot != slots_.end()) park(*slot);
  npu::check(cache->tokens.empty()
                 ? npurt_session_reset_state(alone_)
                 : npurt_session_restore_state(alone_, cache->parked.data(), cache->parked.size()));
  cache->parked = std::vector<char>();
  in_alone_ = cache;
}

void CachePool::reuse_prefix(const SharedCache& cache, std::span<const TokenId> tokens, bool is_long) {
  const auto common_length = [&](const Cache& other) -> size_t {
    return other.is_long != is_long ? 0 : std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin();
  };
  std::erase_if(known_,
                [&](const std::weak_ptr<Cache>& other) { return other.expired() || other.lock() == cache; });
  SharedCache source = cache;
  size_t kept = common_length(*cache);
  for (const std::weak_ptr<Cache>& known : known_) {
    const SharedCache other = known.lock();
    const size_t length = other ? common_length(*other) : 0;
    if (length <= kept || (other != in_alone_ && (length - kept) * kCopiesPerToken < other->tokens.size()))
      continue;
    source = other;
    kept = length;
  }
  known_.push_back(cache);

  if (kept == 0 || source != cache) forget(cache);
  if (source != cache && source == in_alone_) {
    cache->tokens = source->tokens;
    source.reset();
    try {
      park(in_alone_);  // The session still has its entries.
    } catch (...) {
      cache->tokens.clear();
      throw;
    }
    in_alone_ = cache;
  } else if (source != cache) {
    cache->parked = save(source);
    cache->tokens = source->tokens;
  }
  cache->is_long = is_long;
  make_alone(cache);
  if (kept == cache->tokens.size()) return;
  const npu::detail::Owned<npurt_status> refusal(
      npurt_session_rewind_state(alone_, static_cast<int64_t>(kept)));
  cache->tokens.resize(refusal ? 0 : kept);
  // A state that is no cache, such as a window of fixed size, can only start again.
  if (refusal) npu::check(npurt_session_reset_state(alone_));
}

void CachePool::resize_slots(size_t count, int64_t capacity) {
  if (count == 0 && slots_.empty()) return;
  for (SharedCache& slot : slots_) park(slot);
  slots_.clear();
  npu::check(npurt_session_set_slots(together_, 0, 0));
  npu::check(count == 0 ? npurt_session_trim(together_)
                        : npurt_session_set_slots(together_, count, capacity));
  slots_.resize(count);
  capacity_ = capacity;
}

// Resizing copies every cache, and a free slot costs as much to run as a full one. So there may be up to a
// third more slots than sequences, and the capacity grows by a half. On a device a free slot costs little,
// and parking is slow, so there they only grow.
void CachePool::fit_slots(size_t count, int64_t length, int64_t limit) {
  constexpr int64_t kLeastRoom = 128;
  const int64_t wanted = std::min(length + std::max(length / 2, kLeastRoom), limit);
  const bool is_too_large = !is_on_device_ && (3 * slots_.size() > 4 * count || capacity_ > 2 * wanted);
  if (slots_.empty() || is_too_large) return resize_slots(count, wanted);
  if (count <= slots_.size() && length <= capacity_) return;
  count = std::max(count, slots_.size());
  const int64_t capacity = std::max(wanted, capacity_);
  slots_.reserve(count);
  npu::check(npurt_session_resize_slots(together_, count, capacity));
  slots_.resize(count);
  capacity_ = capacity;
}

void CachePool::fill_slots(std::span<const SharedCache> caches) {
  const auto is_idle = [&](const SharedCache& slot) { return std::ranges::count(caches, slot) == 0; };
  for (const SharedCache& cache : caches) {
    if (std::ranges::count(slots_, cache) > 0) continue;
    auto slot = std::ranges::find(slots_, nullptr);
    if (slot == slots_.end()) slot = std::ranges::find_if(slots_, is_idle);
    park(*slot);
    const size_t number = slot - slots_.begin();
    npu::check(cache == in_alone_ ? npurt_session_copy_to_slot(together_, number, alone_)
                                  : npurt_session_restore_slot(together_, number, cache->parked.data(),
                                                               cache->parked.size()));
    if (cache == in_alone_) in_alone_.reset();
    cache->parked = std::vector<char>();
    *slot = cache;
  }
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot] && std::ssize(slots_[slot]->tokens) == capacity_) park(slots_[slot]);
    rewind_slot(slot);
  }
}

}  // namespace npurt::tasks
