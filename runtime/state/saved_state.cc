#include "runtime/state/saved_state.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/checked.h"
#include "runtime/file/model_file_checksum.h"
#include "runtime/state/cache_slots.h"

namespace npurt {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kWord = sizeof(int64_t);
constexpr int64_t kMagic = std::bit_cast<int64_t>(std::array{'N', 'P', 'U', 'S', 'T', 'A', 'T', 'E'});
constexpr int64_t kVersion = 1;
// The magic, the version, the length and the checksum, which covers all that follows it.
constexpr int64_t kSealBytes = 4 * kWord;
constexpr int64_t kNoRank = -1;

int64_t checksum(std::span<const std::byte> saved) {
  return static_cast<int64_t>(weight_checksum(saved.subspan(kSealBytes)));
}

// Without a target, it only counts.
struct Writer {
  // Pads to whole words.
  std::byte* skip(int64_t bytes) {
    const int64_t start = std::exchange(size, checked_add(size, round_up(bytes, kWord)));
    if (target == nullptr) return nullptr;
    std::fill(target + start + bytes, target + size, std::byte{0});
    return target + start;
  }
  void copy(const void* data, int64_t bytes) {
    if (std::byte* place = skip(bytes)) std::memcpy(place, data, bytes);
  }
  void word(int64_t number) { copy(&number, kWord); }

  std::byte* target = nullptr;
  int64_t size = 0;
};

void write_states(const Session& session, std::optional<int64_t> slot, Writer& writer) {
  if (slot) session.slots().length(*slot);
  const StateStore& store = slot ? session.states() : session.whole_states();
  writer.word(std::ssize(store.ports()));
  for (size_t index = 0; index < store.ports().size(); ++index) {
    const Port& port = store.ports()[index].port;
    writer.word(std::ssize(port.name));
    writer.copy(port.name.data(), std::ssize(port.name));
    writer.word(static_cast<int64_t>(port.dtype));
    writer.word(store.has_value(index) ? std::ssize(store.sizes(index)) : kNoRank);
    if (!store.has_value(index)) continue;
    const Shape sizes = slot ? session.slots().sizes(index, *slot) : store.sizes(index);
    for (const int64_t size : sizes) writer.word(size);
    std::byte* place = writer.skip(byte_size(port.dtype, element_count(sizes)));
    if (place != nullptr)
      slot ? session.slots().copy_plain(index, *slot, place) : store.copy_plain(index, place);
  }
}

struct Reader {
  std::span<const std::byte> take(int64_t bytes) {
    if (bytes < 0 || bytes > std::ssize(rest) / kWord * kWord) fail(kInvalid, "it is damaged or cut short");
    return std::exchange(rest, rest.subspan(round_up(bytes, kWord))).first(bytes);
  }
  int64_t word() {
    int64_t number = 0;
    std::memcpy(&number, take(kWord).data(), kWord);
    return number;
  }

  std::span<const std::byte> rest;
};

void check_seal(Reader& reader, std::span<const std::byte> saved) {
  if (std::ssize(saved) < kWord || reader.word() != kMagic) fail(kInvalid, "it is not a saved state");
  if (const int64_t version = reader.word(); version != kVersion) {
    fail(ErrorCode::kUnsupported, "it has format version {}, and this release reads {}; use a newer npurt",
         version, kVersion);
  }
  if (const int64_t length = reader.word(); length != std::ssize(saved))
    fail(kInvalid, "it is damaged or cut short: it has {} bytes, and should have {}", saved.size(), length);
  if (const int64_t sum = reader.word(); sum != checksum(saved))
    fail(kInvalid, "it is damaged: it does not match its checksum");
}

// It borrows the bytes. Empty for a state that had no value.
std::optional<Tensor> read_state(Reader& reader, const Port& port) {
  const std::span<const std::byte> text = reader.take(reader.word());
  const std::string_view name(reinterpret_cast<const char*>(text.data()), text.size());
  if (name != port.name)
    fail(kInvalid, "it is from another model: it has '{}' where this has '{}'", name, port.name);
  const int64_t dtype = reader.word();
  const int64_t rank = reader.word();
  if (dtype != static_cast<int64_t>(port.dtype) || (rank != kNoRank && rank != std::ssize(*port.dims)))
    fail(kInvalid, "it is from another model: its '{}' is not {}", name, port_type_text(port));
  if (rank == kNoRank) return std::nullopt;
  Tensor value{port.dtype, Shape(rank)};
  for (int64_t& size : value.shape) size = reader.word();
  value.data = const_cast<std::byte*>(reader.take(byte_size(value.dtype, value.count())).data());
  return value;
}

std::vector<std::optional<Tensor>> read_states(const Session& session, std::span<const std::byte> saved) {
  const StateStore& store = session.states();
  Reader reader{saved};
  check_seal(reader, saved);
  const auto fingerprint = static_cast<uint64_t>(reader.word());
  if (const int64_t count = reader.word(); count != std::ssize(store.ports()))
    fail(kInvalid, "it is from another model: it has {} states, and this has {}", count,
         store.ports().size());
  std::vector<std::optional<Tensor>> values;
  for (const StatePort& state : store.ports()) values.push_back(read_state(reader, state.port));
  if (!reader.rest.empty()) fail(kInvalid, "it is damaged: bytes follow its last state");
  if (fingerprint != session.model().fingerprint())
    fail(kInvalid, "it is from another model: the states match, but the weights or the ops differ");
  return values;
}

}  // namespace

size_t saved_state_bytes(const Session& session, std::optional<int64_t> slot) {
  Writer counter{.size = kSealBytes + kWord};
  write_states(session, slot, counter);
  return counter.size;
}

void save_state(const Session& session, std::span<std::byte> target, std::optional<int64_t> slot) {
  Writer body{target.data(), kSealBytes};
  body.word(static_cast<int64_t>(session.model().fingerprint()));
  write_states(session, slot, body);
  Writer seal{target.data()};
  for (const int64_t word : {kMagic, kVersion, body.size, checksum(target)}) seal.word(word);
}

void restore_state(Session& session, std::span<const std::byte> saved, std::optional<int64_t> slot) {
  try {
    const std::vector<std::optional<Tensor>> values = read_states(session, saved);
    if (slot) return session.slots().fill(*slot, values);
    StateStore& store = session.whole_states();
    store.discard();
    for (size_t index = 0; index < values.size(); ++index)
      store.stage(index, values[index] ? &*values[index] : nullptr);
    store.commit();
  } catch (const Error& error) {
    fail(error.code(), "cannot restore the state: {}", error.what());
  }
}

}  // namespace npurt
