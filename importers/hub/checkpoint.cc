#include "importers/hub/checkpoint.h"

#include <algorithm>

#include "base/error.h"

namespace npurt::hub {

compose::StoredRows Weight::rows() const {
  const int64_t depth = shape.empty() ? 1 : shape.back();
  return {name, gguf_type, element_count(shape) / depth, depth, data.bytes};
}

void Checkpoint::add(Weight weight) {
  const std::string name = weight.name;
  if (const std::span<const std::byte> bytes = weight.data.bytes; !bytes.empty()) {
    const std::less<> before;
    const auto next = ends_.lower_bound(bytes.data());
    if ((next != ends_.end() && before(next->first, bytes.data() + bytes.size())) ||
        (next != ends_.begin() && before(bytes.data(), std::prev(next)->second)))
      fail(ErrorCode::kInvalidModel, "the tensor '{}' overlaps another", name);
    ends_.emplace(bytes.data(), bytes.data() + bytes.size());
  }
  bytes_ += std::ssize(weight.data.bytes);
  if (!weights_.emplace(name, std::move(weight)).second)
    fail(ErrorCode::kInvalidModel, "it has two tensors named '{}'", name);
}

const Weight& Checkpoint::get(const std::string& name, const Shape& shape) {
  const auto found = weights_.find(name_in_file(name));
  if (found == weights_.end())
    fail(ErrorCode::kInvalidModel, "it lacks the tensor '{}', which its settings call for",
         name_in_file(name));
  Weight& weight = found->second;
  const auto suits = [](int64_t size, int64_t wanted) { return size > 0 && (size == wanted || wanted < 0); };
  if (!std::ranges::equal(weight.shape, shape, suits)) {
    fail(ErrorCode::kInvalidModel, "the tensor '{}' is {}, but the model's settings call for {}", weight.name,
         shape_text(weight.shape), shape_text(shape));
  }
  if (weight.gguf_type < 0) {
    fail(ErrorCode::kUnsupported,
         "the tensor '{}' has the type '{}'; npurt reads safetensors in F32, F16 and BF16", weight.name,
         weight.other_type);
  }
  if (!weight.is_used) used_bytes_ += std::ssize(weight.data.bytes);
  weight.is_used = true;
  return weight;
}

void Checkpoint::refuse_unused(std::string_view prefix) const {
  for (const auto& [name, weight] : weights_) {
    // Old checkpoints hold the rotary frequencies, which follow from the settings.
    if (weight.is_used || !name.starts_with(prefix) || name.ends_with(".inv_freq")) continue;
    fail(ErrorCode::kUnsupported,
         "it has the tensor '{}', for which its architecture and settings have no place", name);
  }
}

bool Checkpoint::has_blocks() const {
  return std::ranges::any_of(weights_, [](const auto& named) {
    const int64_t type = named.second.gguf_type;
    return type >= 0 && type != compose::kGgufF32 && type != compose::kGgufF16 && type != compose::kGgufBF16;
  });
}

}  // namespace npurt::hub
