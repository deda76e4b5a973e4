#include "runtime/state/state_store.h"

#include <algorithm>

#include "base/checked.h"

namespace npurt {
namespace {

// Spares a cache its first, frequent moves. Pages cost nothing until they are written.
constexpr int64_t kLeastCacheBytes = int64_t{512} << 10;

// A plan's sizes count a run's entries behind the capacity, so a run of more than these takes more memory.
int64_t room_for_slots(int64_t bytes, int64_t length) {
  constexpr int64_t kSpareEntries = 16;
  return checked_mul(bytes / length, length + kSpareEntries);
}

// Copies [rows][columns] runs of `bytes` to [columns][rows].
void swap_axes(const std::byte* from, std::byte* to, int64_t rows, int64_t columns, int64_t bytes) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      std::copy_n(from + (row * columns + column) * bytes, bytes, to + (column * rows + row) * bytes);
  }
}

// Between a state's plain form and its memory.
void reorder(const StatePort& state, const Shape& sizes, bool to_memory, const std::byte* from,
             std::byte* to) {
  const int64_t bytes = byte_size(state.port.dtype, element_count(sizes));
  if (bytes == 0) return;
  const int64_t outer = element_count(std::span(sizes).first(std::max(state.cache_axis, 0)));
  const int64_t length = state.cache_axis < 0 ? 1 : sizes[state.cache_axis];
  swap_axes(from, to, to_memory ? outer : length, to_memory ? length : outer, bytes / outer / length);
}

std::string untold_size(const StatePort& state, size_t axis) {
  return fmt::format(
      "the model does not tell the first size of axis {} of the state '{}' ({}); set its first value", axis,
      state.port.name, port_type_text(state.port));
}

}  // namespace

StateStore::StateStore(std::span<const StatePort> ports, int64_t capacity, ExecutionContext& context)
    : ports_(ports), capacity_(capacity), context_(context), states_(ports.size()) {
  for (size_t index = 0; index < ports.size(); ++index)
    states_[index].sizes = states_[index].staged_sizes = Shape(ports[index].first_sizes.size());
}

int64_t StateStore::bytes(size_t index, const Shape& sizes) const {
  return byte_size(ports_[index].port.dtype, element_count(sizes));
}

std::span<std::byte> StateStore::memory(size_t index) const {
  const Held& held = states_[index];
  const std::lock_guard lock(downloading_);
  if (held.current.device() != nullptr) {
    Buffer copy;
    copy.reserve(bytes(index), nullptr);
    context_.copy_now(copy.start(), held.current.start(), bytes(index));
    held.current = std::move(copy);
  }
  return {held.current.start().address(), static_cast<size_t>(bytes(index))};
}

void StateStore::start(size_t index, std::span<const Tensor> inputs) {
  Held& held = states_[index];
  std::ranges::transform(ports_[index].first_sizes, held.sizes.begin(), [&](const FirstSize& first) {
    return first.input < 0 ? first.size : inputs[first.input].shape[first.axis];
  });
  // An empty cache keeps its memory, wherever that is.
  if (bytes(index) == 0 && held.current.size() > 0) return;
  held.current.reserve(bytes(index), nullptr);
  std::fill_n(held.current.start().address(), bytes(index), std::byte{0});
}

void StateStore::supply(std::span<const Tensor> inputs, std::span<Tensor> states) {
  discard();
  for (size_t index = 0; index < states_.size(); ++index) {
    if (!has_value(index)) start(index, inputs);
    Tensor& state = states[index];
    state.dtype = ports_[index].port.dtype;
    state.shape = states_[index].sizes;
    state.data = states_[index].current.start().address();
    if (const int axis = ports_[index].cache_axis; axis > 0)
      std::rotate(state.shape.begin(), state.shape.begin() + axis, state.shape.begin() + axis + 1);
  }
}

void StateStore::check_result(size_t index) const {
  const StatePort& state = ports_[index];
  const Held& held = states_[index];
  if (!admits(state.port, held.staged_sizes)) {
    fail(kInvalid, "the output '{}' is {}, so it cannot become the state '{}', which is {}", state.output,
         shape_text(held.staged_sizes), state.port.name, port_type_text(state.port));
  }
  for (size_t axis = 0; !held.has_value && !state.has_placeholder && axis < held.sizes.size(); ++axis) {
    if (state.first_sizes[axis].is_certain() || held.sizes[axis] == held.staged_sizes[axis]) continue;
    fail(kInvalid, "{}", untold_size(state, axis));
  }
}

std::string StateStore::advice(std::span<const Tensor> inputs) const {
  std::string cache;
  for (size_t index = 0; index < states_.size(); ++index) {
    const StatePort& state = ports_[index];
    const Shape& now = sizes(index);
    for (size_t axis = 0; axis < now.size(); ++axis) {
      const FirstSize& first = state.first_sizes[axis];
      if (first.is_guess && !has_value(index)) return untold_size(state, axis);
      if (first.input < 0 || now[axis] == inputs[first.input].shape[first.axis]) continue;
      return fmt::format("the state '{}' is {}, so reset it before '{}' changes to {}", state.port.name,
                         shape_text(now), (*state.port.dims)[axis].name,
                         inputs[first.input].shape[first.axis]);
    }
    if (state.cache_axis >= 0 && cache.empty())
      cache = fmt::format("the state '{}' has {} entries", state.port.name, now[state.cache_axis]);
  }
  return cache;
}

Location StateStore::stage_in_next(size_t index, const Device* device, bool may_grow) {
  Held& held = states_[index];
  const int64_t needed = bytes(index, held.staged_sizes);
  int64_t room = needed;
  // Doubling keeps the copying to about once for each entry, however long the cache grows.
  if (const int axis = ports_[index].cache_axis;
      axis >= 0 && may_grow && room > (held.next.device() == device ? held.next.size() : 0)) {
    const int64_t length = held.staged_sizes[axis];
    room = checked_mul(room / length, length <= capacity_ ? capacity_ : 2 * length);
    if (capacity_ == 0) room = std::max(room, kLeastCacheBytes);
    if (held.has_slots) room = room_for_slots(needed, length);
  }
  try {
    held.next.reserve(room, device);
  } catch (const Error&) {
    // The caches that have grown already would keep the device full.
    if (device != nullptr) trim();
    throw;
  }
  held.staged = Staged::kInNext;
  return held.next.start();
}

Location StateStore::stage_result(size_t index, const Shape& stored_sizes, const Device* writer,
                                  bool in_place) {
  Held& held = states_[index];
  if (ports_[index].has_placeholder && element_count(stored_sizes) == 0) {
    if (!held.has_value && std::ranges::any_of(ports_[index].first_sizes,
                                               [](const FirstSize& first) { return !first.is_certain(); })) {
      fail(kInvalid,
           "the run needs the state '{}', which no earlier run has given; start with the branch that "
           "computes it, or set its first value",
           ports_[index].port.name);
    }
    held.next.reserve(0, held.next.device());
    return held.next.start();
  }
  const int axis = ports_[index].cache_axis;
  Shape& sizes = held.staged_sizes = stored_sizes;
  if (axis > 0) std::rotate(sizes.begin(), sizes.begin() + 1, sizes.begin() + axis + 1);
  check_result(index);
  // An empty cache has nothing to lose, but its first, minimal buffer lacks the capacity that was asked for.
  if ((in_place || (bytes(index) == 0 && held.current.size() > kAlignment)) &&
      held.current.device() == writer && bytes(index, sizes) <= held.current.size()) {
    held.staged = Staged::kInCurrent;
    return held.current.start();
  }
  const Location next = stage_in_next(index, writer);
  if (in_place) context_.copy_now(next, held.current.start(), bytes(index));
  return next;
}

void StateStore::stage(size_t index, const Tensor* value) {
  const StatePort& state = ports_[index];
  if (value == nullptr) {
    states_[index].staged = Staged::kNoValue;
    return;
  }
  if (value->dtype != state.port.dtype || !admits(state.port, value->shape)) {
    fail(kInvalid, "the state '{}' must be {}, but it is {} {}", state.port.name, port_type_text(state.port),
         dtype_name(value->dtype), shape_text(value->shape));
  }
  states_[index].staged_sizes = value->shape;
  // With a device, the next run takes it there.
  reorder(state, value->shape, true, value->data, stage_in_next(index, nullptr, !context_.link).address());
}

void StateStore::commit() noexcept {
  for (size_t index = 0; index < states_.size(); ++index) {
    Held& held = states_[index];
    if (held.staged == Staged::kNothing) continue;
    held.has_value = held.staged != Staged::kNoValue;
    if (held.has_value) std::swap(held.sizes, held.staged_sizes);
    if (held.staged != Staged::kInNext) continue;
    std::swap(held.current, held.next);
    if (ports_[index].cache_axis >= 0 && held.next.size() < held.current.size()) held.next = {};
  }
  discard();
}

void StateStore::discard() noexcept {
  for (Held& held : states_) held.staged = Staged::kNothing;
}

void StateStore::reset() noexcept {
  discard();
  for (Held& held : states_) held.has_value = false;
}

void StateStore::trim() noexcept {
  discard();
  for (Held& held : states_) {
    held.next = {};
    if (!held.has_value) held.current = {};
  }
}

void StateStore::rewind(int64_t length) {
  if (states_.empty()) fail(kInvalid, "the model has no state to rewind; load it with the option 'state'");
  for (size_t index = 0; index < states_.size(); ++index) {
    const StatePort& state = ports_[index];
    if (state.cache_axis < 0) {
      fail(ErrorCode::kUnsupported,
           "the state '{}' is not one that runs append to, so it cannot be rewound; save and restore it",
           state.port.name);
    }
    const int64_t entries = has_value(index) ? sizes(index)[state.cache_axis] : 0;
    if (length < 0 || length > entries)
      fail(kInvalid, "the state '{}' has {} entries, so it cannot be rewound to {}", state.port.name, entries,
           length);
  }
  discard();
  shorten(length);
}

void StateStore::shorten(int64_t length) noexcept {
  for (size_t index = 0; index < states_.size(); ++index)
    states_[index].sizes[ports_[index].cache_axis] = length;
}

ExecutionContext::Rows StateStore::stage_slots(size_t index, const Shape& sizes) {
  Held& held = states_[index];
  const int64_t room = room_for_slots(bytes(index, sizes), sizes[ports_[index].cache_axis]);
  held.next = {};
  held.next.reserve(room, context_.space(context_.link.has_value()));
  context_.zero_now(held.next.start(), room);
  held.staged_sizes = sizes;
  held.staged = Staged::kInNext;
  held.has_slots = true;
  return {held.next.start(), bytes(index, sizes) / sizes[ports_[index].cache_axis]};
}

void StateStore::end_slots() noexcept {
  for (Held& held : states_) held.has_slots = false;
}

void StateStore::strides(size_t index, Shape& strides) const {
  const Shape& all = sizes(index);
  strides.resize(all.size());
  int64_t stride = 1;
  for (auto axis = std::ssize(all) - 1; axis >= 0; --axis) {
    if (axis == ports_[index].cache_axis) continue;
    strides[axis] = stride;
    stride = checked_mul(stride, all[axis]);
  }
  if (ports_[index].cache_axis >= 0) strides[ports_[index].cache_axis] = stride;
}

// [entries][slots][bytes]
ExecutionContext::Rows StateStore::slot_entries(size_t index, int64_t slot) const {
  const int64_t pitch = bytes(index) / sizes(index)[ports_[index].cache_axis];
  return {location(index) + slot * (pitch / sizes(index)[0]), pitch};
}

void StateStore::read_slot(size_t index, int64_t slot, const Shape& own_sizes, std::byte* target) const {
  const int64_t entries = own_sizes[ports_[index].cache_axis];
  if (bytes(index, own_sizes) == 0) return;
  const AlignedBuffer stored(bytes(index, own_sizes));
  const int64_t entry_bytes = bytes(index, own_sizes) / entries;
  const std::lock_guard lock(downloading_);
  context_.copy_rows_now({{nullptr, stored.data()}, entry_bytes}, slot_entries(index, slot), entries,
                         entry_bytes);
  reorder(ports_[index], own_sizes, false, stored.data(), target);
}

void StateStore::write_slot(size_t index, int64_t slot, const Tensor& value, std::byte* scratch) {
  if (value.count() == 0) return;
  const int64_t entries = value.shape[ports_[index].cache_axis];
  const int64_t entry_bytes = bytes(index, value.shape) / entries;
  reorder(ports_[index], value.shape, true, value.data, scratch);
  context_.copy_rows_now(slot_entries(index, slot), {{nullptr, scratch}, entry_bytes}, entries, entry_bytes);
}

void StateStore::copy_plain(size_t index, std::byte* target) const {
  reorder(ports_[index], sizes(index), false, memory(index).data(), target);
}

}  // namespace npurt
