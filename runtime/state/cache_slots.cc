#include "runtime/state/cache_slots.h"

#include <algorithm>

#include "base/checked.h"
#include "formats/element.h"

namespace npurt {
namespace {

Shape slot_sizes(const StatePort& state, int64_t count, int64_t capacity) {
  if (state.cache_axis <= 0) {
    fail(ErrorCode::kUnsupported,
         "the state '{}' is not a cache with its batch first, so it cannot have slots", state.port.name);
  }
  Shape sizes;
  for (const FirstSize& first : state.first_sizes) {
    if (!sizes.empty() && !first.is_certain())
      fail(ErrorCode::kUnsupported,
           "the model does not tell the size of axis {} of the state '{}', so it cannot have slots",
           sizes.size(), state.port.name);
    sizes.push_back(first.size);
  }
  sizes[0] = count;
  sizes[state.cache_axis] = capacity;
  if (!admits(state.port, sizes))
    fail(kInvalid, "the state '{}' is {}, so it cannot have {} slots", state.port.name,
         port_type_text(state.port), count);
  return sizes;
}

}  // namespace

CacheSlots::CacheSlots(StateStore& states, int64_t count, int64_t capacity)
    : states_(states), capacity_(capacity) {
  if (states.ports().empty())
    fail(kInvalid, "the model has no state to divide into slots; load it with the option 'state'");
  resize(count, capacity);
}

void CacheSlots::resize(int64_t new_count, int64_t capacity) {
  if (new_count < 1 || capacity < 2 || std::max(new_count, capacity) > Dim::kMaxSymbol / 2)
    fail(kInvalid, "there cannot be {} slots of {} entries; the capacity is from 2 to 2^30", new_count,
         capacity);
  const int64_t kept = std::min(new_count, count());
  int64_t longest = 0;
  for (int64_t slot = 0; slot < kept; ++slot) longest = std::max(longest, length(slot));
  if (longest > capacity)
    fail(kInvalid, "a slot has {} entries, so the capacity cannot be {}", longest, capacity);
  states_.discard();
  for (size_t state = 0; state < states_.ports().size(); ++state) {
    const ExecutionContext::Rows target =
        states_.stage_slots(state, slot_sizes(states_.ports()[state], new_count, capacity));
    if (longest > 0)
      states_.context().copy_rows_now(target, states_.slot_entries(state, 0), longest,
                                      target.pitch / new_count * kept);
  }
  padding_.resize(new_count, capacity_);
  for (int64_t& padding : padding_) padding += capacity - capacity_;
  capacity_ = capacity;
  states_.commit();
}

int64_t CacheSlots::length(int64_t slot) const {
  if (slot < 0 || slot >= count()) fail(kInvalid, "there is no slot {}; the session has {}", slot, count());
  return capacity_ - padding_[slot];
}

void CacheSlots::describe_padding(Tensor& tensor) {
  tensor.dtype = DType::kI64;
  tensor.shape.assign(1, count());
  tensor.data = reinterpret_cast<std::byte*>(padding_.data());
}

std::string CacheSlots::advice(std::span<const Tensor> inputs) const {
  const auto has_batch = [&](const Tensor& input) { return input.rank() > 0 && input.shape[0] == count(); };
  const auto covers_past = [&](const Tensor& input) {
    return input.rank() > 0 && input.shape.back() > capacity_;
  };
  if (std::ranges::all_of(inputs, has_batch) && std::ranges::any_of(inputs, covers_past)) {
    const auto has_zeros = [&](const Tensor& input) {
      return covers_past(input) && is_integer(input.dtype) && input.data != nullptr &&
             std::ranges::count(to_ints(input), 0) > 0;
    };
    return std::ranges::any_of(inputs, has_zeros) ? "a mask has zeros, but with slots it must be all ones"
                                                  : "";
  }
  return fmt::format(
      "with slots, the batch is {} and the model sees a past of {} entries, which a mask must cover too",
      count(), capacity_);
}

int64_t CacheSlots::added() const {
  return states_.staged_sizes(0)[states_.ports()[0].cache_axis] - capacity_;
}

void CacheSlots::check_room() const {
  for (size_t state = 0; state < states_.ports().size(); ++state) {
    const StatePort& port = states_.ports()[state];
    const Shape& sizes = states_.staged_sizes(state);
    if (sizes[0] != count() || sizes[port.cache_axis] != capacity_ + added() || added() < 0)
      fail(ErrorCode::kUnsupported, "the state '{}' does not grow as the others do, so it cannot have slots",
           port.port.name);
  }
  const int64_t fullest = std::ranges::min_element(padding_) - padding_.begin();
  if (added() > padding_[fullest]) {
    fail(kInvalid,
         "slot {} has {} entries and the run adds {}, but its capacity is {}; rewind it, or give the slots "
         "more",
         fullest, length(fullest), added(), capacity_);
  }
}

void CacheSlots::commit() noexcept {
  const int64_t entries = added();
  states_.commit();
  for (int64_t& padding : padding_) padding -= entries;
  states_.shorten(capacity_);
}

void CacheSlots::clear() noexcept { std::ranges::fill(padding_, capacity_); }

void CacheSlots::check_rewind(int64_t slot, int64_t kept) const {
  if (const int64_t held = length(slot); kept < 0 || kept > held)
    fail(kInvalid, "slot {} has {} entries, so it cannot be rewound to {}", slot, held, kept);
}

void CacheSlots::rewind(int64_t slot, int64_t kept) {
  check_rewind(slot, kept);
  padding_[slot] = capacity_ - kept;
}

void CacheSlots::rewind_all(int64_t kept) {
  for (int64_t slot = 0; slot < count(); ++slot) check_rewind(slot, kept);
  for (int64_t slot = 0; slot < count(); ++slot) rewind(slot, kept);
}

Shape CacheSlots::sizes(size_t state, int64_t slot) const {
  Shape own = states_.sizes(state);
  own[0] = 1;
  own[states_.ports()[state].cache_axis] = length(slot);
  return own;
}

void CacheSlots::copy_plain(size_t state, int64_t slot, std::byte* target) const {
  states_.read_slot(state, slot, sizes(state, slot), target);
}

int64_t CacheSlots::check_entries(int64_t slot, FunctionRef<const Shape*(size_t)> sizes_of) const {
  const int64_t entries = sizes_of(0) != nullptr ? (*sizes_of(0))[states_.ports()[0].cache_axis] : 0;
  for (size_t state = 0; state < states_.ports().size(); ++state) {
    const Shape* given = sizes_of(state);
    Shape wanted = sizes(state, slot);
    wanted[states_.ports()[state].cache_axis] = entries;
    if (given != nullptr ? *given == wanted : entries == 0) continue;
    fail(kInvalid, "a slot of the state '{}' must be {}, but it is {}; save a session with a batch of 1",
         states_.ports()[state].port.name, shape_text(wanted),
         given != nullptr ? shape_text(*given) : "missing");
  }
  if (entries > capacity_)
    fail(kInvalid, "it has {} entries, but the slots' capacity is {}", entries, capacity_);
  return entries;
}

void CacheSlots::fill(int64_t slot, std::span<const std::optional<Tensor>> values) {
  const int64_t entries =
      check_entries(slot, [&](size_t state) { return values[state] ? &values[state]->shape : nullptr; });
  if (entries > 0) {
    // All memory comes first, so that a lack of it leaves the slot as it was.
    AlignedBuffer scratch;
    for (const std::optional<Tensor>& value : values) scratch.reserve(std::ssize(value->bytes()));
    ExecutionContext& context = states_.context();
    if (context.link) context.arenas[1].reserve(scratch.size(), context.space(true));
    for (size_t state = 0; state < values.size(); ++state)
      states_.write_slot(state, slot, *values[state], scratch.data());
  }
  padding_[slot] = capacity_ - entries;
}

void CacheSlots::copy_from(int64_t slot, const StateStore& source) {
  const int64_t entries = check_entries(
      slot, [&](size_t state) { return source.has_value(state) ? &source.sizes(state) : nullptr; });
  for (size_t state = 0; entries > 0 && state < states_.ports().size(); ++state) {
    const ExecutionContext::Rows target = states_.slot_entries(state, slot);
    states_.context().copy_rows_now(target, source.slot_entries(state, 0), entries, target.pitch / count());
  }
  padding_[slot] = capacity_ - entries;
}

}  // namespace npurt
