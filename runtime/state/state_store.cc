#include "runtime/state/state_store.h"

#include <algorithm>

#include "base/checked.h"

namespace npurt {
namespace {

// Spares a cache its first, frequent moves. Pages cost nothing until they are written.
constexpr int64_t kLeastCacheBytes = int64_t{512} << 10;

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

StateStore::StateStore(std::span<const StatePort> ports, int64_t capacity)
    : ports_(ports), capacity_(capacity), slots_(ports.size()) {
  for (size_t index = 0; index < ports.size(); ++index)
    slots_[index].sizes = slots_[index].staged_sizes = Shape(ports[index].first_sizes.size());
}

int64_t StateStore::bytes(size_t index, const Shape& sizes) const {
  return byte_size(ports_[index].port.dtype, element_count(sizes));
}

std::span<std::byte> StateStore::memory(size_t index) const {
  return {slots_[index].current.data(), static_cast<size_t>(bytes(index, slots_[index].sizes))};
}

void StateStore::start(size_t index, std::span<const Tensor> inputs) {
  Slot& slot = slots_[index];
  std::ranges::transform(ports_[index].first_sizes, slot.sizes.begin(), [&](const FirstSize& first) {
    return first.input < 0 ? first.size : inputs[first.input].shape[first.axis];
  });
  slot.current.reserve(bytes(index, slot.sizes));
  std::ranges::fill(memory(index), std::byte{0});
}

void StateStore::supply(std::span<const Tensor> inputs, std::span<Tensor> states) {
  discard();
  for (size_t index = 0; index < slots_.size(); ++index) {
    if (!has_value(index)) start(index, inputs);
    Tensor& state = states[index];
    state.dtype = ports_[index].port.dtype;
    state.shape = slots_[index].sizes;
    state.data = slots_[index].current.data();
    if (const int axis = ports_[index].cache_axis; axis > 0)
      std::rotate(state.shape.begin(), state.shape.begin() + axis, state.shape.begin() + axis + 1);
  }
}

void StateStore::check_result(size_t index) const {
  const StatePort& state = ports_[index];
  const Slot& slot = slots_[index];
  if (!admits(state.port, slot.staged_sizes)) {
    fail(kInvalid, "the output '{}' is {}, so it cannot become the state '{}', which is {}", state.output,
         shape_text(slot.staged_sizes), state.port.name, port_type_text(state.port));
  }
  for (size_t axis = 0; !slot.has_value && !state.has_placeholder && axis < slot.sizes.size(); ++axis) {
    if (state.first_sizes[axis].is_certain() || slot.sizes[axis] == slot.staged_sizes[axis]) continue;
    fail(kInvalid, "{}", untold_size(state, axis));
  }
}

std::string StateStore::advice(std::span<const Tensor> inputs) const {
  std::string cache;
  for (size_t index = 0; index < slots_.size(); ++index) {
    const StatePort& state = ports_[index];
    const Shape& held = sizes(index);
    for (size_t axis = 0; axis < held.size(); ++axis) {
      const FirstSize& first = state.first_sizes[axis];
      if (first.is_guess && !has_value(index)) return untold_size(state, axis);
      if (first.input < 0 || held[axis] == inputs[first.input].shape[first.axis]) continue;
      return fmt::format("the state '{}' is {}, so reset it before '{}' changes to {}", state.port.name,
                         shape_text(held), (*state.port.dims)[axis].name,
                         inputs[first.input].shape[first.axis]);
    }
    if (state.cache_axis >= 0 && cache.empty())
      cache = fmt::format("the state '{}' has {} entries", state.port.name, held[state.cache_axis]);
  }
  return cache;
}

std::byte* StateStore::stage_in_next(size_t index) {
  Slot& slot = slots_[index];
  int64_t room = bytes(index, slot.staged_sizes);
  // Doubling keeps the copying to about once for each entry, however long the cache grows.
  if (const int axis = ports_[index].cache_axis; axis >= 0 && room > slot.next.size()) {
    const int64_t length = slot.staged_sizes[axis];
    room = checked_mul(room / length, length <= capacity_ ? capacity_ : 2 * length);
    if (capacity_ == 0) room = std::max(room, kLeastCacheBytes);
  }
  slot.next.reserve(room);
  slot.staged = Staged::kInNext;
  return slot.next.data();
}

std::byte* StateStore::stage_result(size_t index, const Shape& stored_sizes, bool extends) {
  Slot& slot = slots_[index];
  if (ports_[index].has_placeholder && element_count(stored_sizes) == 0) {
    if (!slot.has_value && std::ranges::any_of(ports_[index].first_sizes,
                                               [](const FirstSize& first) { return !first.is_certain(); })) {
      fail(kInvalid,
           "the run needs the state '{}', which no earlier run has given; start with the branch that "
           "computes it, or set its first value",
           ports_[index].port.name);
    }
    slot.next.reserve(0);
    return slot.next.data();
  }
  const int axis = ports_[index].cache_axis;
  Shape& sizes = slot.staged_sizes = stored_sizes;
  if (axis > 0) std::rotate(sizes.begin(), sizes.begin() + 1, sizes.begin() + axis + 1);
  check_result(index);
  const std::span<std::byte> old = memory(index);
  // An empty cache has nothing to lose, but its first, minimal buffer lacks the capacity that was asked for.
  if ((extends || (old.empty() && slot.current.size() > kAlignment)) &&
      bytes(index, sizes) <= slot.current.size()) {
    slot.staged = Staged::kInCurrent;
    return slot.current.data();
  }
  std::byte* data = stage_in_next(index);
  if (extends) std::ranges::copy(old, data);
  return data;
}

void StateStore::stage(size_t index, const Tensor* value) {
  const StatePort& state = ports_[index];
  if (value == nullptr) {
    slots_[index].staged = Staged::kNoValue;
    return;
  }
  if (value->dtype != state.port.dtype || !admits(state.port, value->shape)) {
    fail(kInvalid, "the state '{}' must be {}, but it is {} {}", state.port.name, port_type_text(state.port),
         dtype_name(value->dtype), shape_text(value->shape));
  }
  slots_[index].staged_sizes = value->shape;
  reorder(state, value->shape, true, value->data, stage_in_next(index));
}

void StateStore::commit() noexcept {
  for (size_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    if (slot.staged == Staged::kNothing) continue;
    slot.has_value = slot.staged != Staged::kNoValue;
    if (slot.has_value) std::swap(slot.sizes, slot.staged_sizes);
    if (slot.staged != Staged::kInNext) continue;
    std::swap(slot.current, slot.next);
    if (ports_[index].cache_axis >= 0 && slot.next.size() < slot.current.size()) slot.next = {};
  }
  discard();
}

void StateStore::discard() noexcept {
  for (Slot& slot : slots_) slot.staged = Staged::kNothing;
}

void StateStore::reset() noexcept {
  discard();
  for (Slot& slot : slots_) slot.has_value = false;
}

void StateStore::trim() noexcept {
  discard();
  for (Slot& slot : slots_) {
    slot.next = {};
    if (!slot.has_value) slot.current = {};
  }
}

void StateStore::rewind(int64_t length) {
  if (slots_.empty()) fail(kInvalid, "the model has no state to rewind; load it with the option 'state'");
  for (size_t index = 0; index < slots_.size(); ++index) {
    const StatePort& state = ports_[index];
    if (state.cache_axis < 0) {
      fail(ErrorCode::kUnsupported,
           "the state '{}' is not one that runs append to, so it cannot be rewound; save and restore it",
           state.port.name);
    }
    const int64_t held = has_value(index) ? sizes(index)[state.cache_axis] : 0;
    if (length < 0 || length > held)
      fail(kInvalid, "the state '{}' has {} entries, so it cannot be rewound to {}", state.port.name, held,
           length);
  }
  discard();
  for (size_t index = 0; index < slots_.size(); ++index)
    slots_[index].sizes[ports_[index].cache_axis] = length;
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

void StateStore::copy_plain(size_t index, std::byte* target) const {
  reorder(ports_[index], sizes(index), false, slots_[index].current.data(), target);
}

}  // namespace npurt
