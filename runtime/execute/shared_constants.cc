#include "runtime/execute/shared_constants.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "runtime/file/model_file_checksum.h"
#include "runtime/plans/shared_kernels.h"

namespace npurt {
namespace {

using ContentKey = std::pair<uint64_t, uint64_t>;

ContentKey hash_of(Shape numbers) {
  const uint64_t first = weight_checksum(std::as_bytes(std::span(numbers)));
  std::ranges::reverse(numbers);
  return {first, weight_checksum(std::as_bytes(std::span(numbers)))};
}

// For each constant, and each buffer that one step of bytecode makes of buffers that have a key.
std::vector<std::optional<ContentKey>> content_keys(const Plan& plan, std::span<const Step> steps) {
  const std::vector<Value>& values = plan.graph.values;
  std::vector<std::optional<ContentKey>> keys(values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    if (const StoredTensor* stored = values[id].constant.get())
      keys[id] = {std::bit_cast<uintptr_t>(stored->data), storage_bytes(stored->desc)};
  }
  std::vector<int> writers(values.size());
  for (const Step& step : steps) {
    for (const ValueId buffer : step.writes) writers[buffer] += is_transfer(step) ? 0 : 1;
  }
  for (const Step& step : steps) {
    if (step.kind != Step::Kind::kVector || step.writes.size() != 1 || writers[step.writes[0]] != 1) continue;
    StepSignature signature = signature_of(plan, step);
    const auto add_key = [&](ValueId buffer) {
      const std::optional<ContentKey>& key = keys[buffer];
      if (key) signature.numbers.insert(signature.numbers.end(), {int64_t(key->first), int64_t(key->second)});
      return key || buffer == step.writes[0];
    };
    if (std::ranges::all_of(signature.buffers, add_key)) keys[step.writes[0]] = hash_of(signature.numbers);
  }
  return keys;
}

}  // namespace

ConstantSharing::ConstantSharing(const Plan& plan, const StageLifetimes& once, SharedConstants& shared,
                                 ConstantResults& results)
    : shared_(shared), is_omitted_(once.end_step) {
  std::erase_if(shared.entries, [](const auto& entry) { return entry.second.owner.expired(); });
  const std::vector<std::optional<Key>> keys = content_keys(plan, std::span(plan.steps).first(once.end_step));
  // While a key is known, no other constant may come to lie at an address in it.
  for (const Value& value : plan.graph.values) {
    if (value.constant) results.holds.push_back(value.constant);
  }

  enum Need : uint8_t { kNotNeeded, kNeeded, kFound };
  BySide<std::vector<Need>> needs;
  for (const bool on_device : {false, true}) {
    needs[on_device].resize(keys.size());
    for (const BlockLifetime& block : once.blocks[on_device]) {
      if (!block.is_kept) continue;
      needs[on_device][block.buffer] = kNeeded;
      const std::optional<Key>& key = keys[block.buffer];
      if (!on_device || !key) continue;
      const auto entry = shared.entries.find(*key);
      if (auto owner = entry != shared.entries.end() ? entry->second.owner.lock() : nullptr) {
        results.holds.push_back(std::move(owner));
        found_.emplace_back(block.buffer, entry->second.location);
        needs[on_device][block.buffer] = kFound;
      } else {
        own_.emplace_back(block.buffer, *key);
      }
    }
  }
  for (size_t index = once.end_step; index-- > 0;) {
    const Step& step = plan.steps[index];
    std::vector<Need>& written = needs[step.on_device];
    is_omitted_[index] =
        std::ranges::none_of(step.writes, [&](ValueId buffer) { return written[buffer] == kNeeded; });
    if (is_omitted_[index]) continue;
    for (const ValueId buffer : step.writes) written[buffer] = kNeeded;
    for (const ValueId buffer : step.reads) {
      Need& need = needs[step.on_device != is_transfer(step)][buffer];
      need = std::max(need, kNeeded);
    }
  }
}

void ConstantSharing::point_at_found(BufferTables& buffers) const {
  for (const auto& [buffer, location] : found_) buffers.set(buffer, location);
}

void ConstantSharing::offer(const std::shared_ptr<const ConstantResults>& results) const {
  for (const auto& [buffer, key] : own_) shared_.entries[key] = {results, results->buffers.device[buffer]};
}

}  // namespace npurt
