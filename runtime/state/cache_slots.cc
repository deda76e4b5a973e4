#include "runtime/state/cache_slots.h"

#include <algorithm>
#include <cstring>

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
  if (count < 1 || capacity < 2 || std::max(count, capacity) > Dim::kMaxSymbol / 2)
    fail(kInvalid, "there cannot be {} slots of {} entries; the capacity is from 2 to 2^30", count, capacity);
  states.discard();
  for (size_t state = 0; state < states.ports().size(); ++state)
    states.stage_slots(state, slot_sizes(states.ports()[state], count, capacity));
  padding_.assign(count, capacity);
  states.commit();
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

void CacheSlots::for_each_run(size_t state, int64_t slot, int64_t entries,
                              FunctionRef<void(std::byte*, int64_t, int64_t)> visit) const {
  const int64_t heads =
      element_count(std::span(states_.sizes(state)).subspan(1, states_.ports()[state].cache_axis - 1));
  const int64_t entry_bytes = states_.bytes(state) / capacity_;
  if (entry_bytes == 0) return;
  const int64_t bytes = entry_bytes / count() / heads;
  std::byte* first = states_.memory(state).data() + slot * heads * bytes;
  for (int64_t entry = 0; entry < entries; ++entry) {
    for (int64_t head = 0; head < heads; ++head)
      visit(first + entry * entry_bytes + head * bytes, (head * entries + entry) * bytes, bytes);
  }
}

void CacheSlots::copy_plain(size_t state, int64_t slot, std::byte* target) const {
  for_each_run(state, slot, length(slot), [&](std::byte* stored, int64_t plain, int64_t bytes) {
    std::memcpy(target + plain, stored, bytes);
  });
}

void CacheSlots::fill(int64_t slot, std::span<const std::optional<Tensor>> values) {
  const auto length_of = [&](size_t state) {
    return values[state] ? values[state]->shape[states_.ports()[state].cache_axis] : 0;
  };
  const int64_t entries = length_of(0);
  for (size_t state = 0; state < values.size(); ++state) {
    Shape wanted = sizes(state, slot);
    wanted[states_.ports()[state].cache_axis] = entries;
    if (values[state] ? values[state]->shape == wanted : entries == 0) continue;
    fail(kInvalid, "a slot of the state '{}' must be {}, but it is {}; save a session with a batch of 1",
         states_.ports()[state].port.name, shape_text(wanted),
         values[state] ? shape_text(values[state]->shape) : "missing");
  }
  if (entries > capacity_)
    fail(kInvalid, "it has {} entries, but the slots' capacity is {}", entries, capacity_);
  for (size_t state = 0; state < values.size(); ++state) {
    for_each_run(state, slot, entries, [&](std::byte* stored, int64_t plain, int64_t bytes) {
      std::memcpy(stored, values[state]->data + plain, bytes);
    });
  }
  padding_[slot] = capacity_ - entries;
}

}  // namespace npurt
