#include "importers/hub/safetensors.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "importers/json.h"

namespace npurt::hub {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

int64_t gguf_type_named(std::string_view type) {
  if (type == "F32") return compose::kGgufF32;
  if (type == "F16") return compose::kGgufF16;
  return type == "BF16" ? compose::kGgufBF16 : -1;
}

// Empty unless it is a list of numbers that can be sizes.
std::optional<Shape> counts_in(const Json* list) {
  if (list == nullptr || list->kind != Json::Kind::kList) return std::nullopt;
  Shape counts;
  for (const Json& item : list->items) {
    if (item.kind != Json::Kind::kInteger || item.integer < 0) return std::nullopt;
    counts.push_back(item.integer);
  }
  return counts;
}

}  // namespace

void read_safetensors(const SharedBytes& file, const std::string& name, Checkpoint& checkpoint) {
  constexpr ErrorCode kDamaged = ErrorCode::kInvalidModel;
  const auto require_bytes = [&](uint64_t needed) {
    if (file.bytes.size() >= needed) return;
    fail(kDamaged, "{} is cut short: it has {} bytes and needs at least {}; download it again", name,
         file.bytes.size(), needed);
  };
  uint64_t header_bytes = 0;
  require_bytes(sizeof header_bytes);
  std::memcpy(&header_bytes, file.bytes.data(), sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) fail(kDamaged, "{} is not a safetensors file", name);
  const uint64_t start = sizeof header_bytes + header_bytes;
  require_bytes(start);
  const std::string header_name = "the header of " + name;
  const Json header = parse_json(
      {reinterpret_cast<const char*>(file.bytes.data()) + sizeof header_bytes, header_bytes}, header_name);
  if (header.kind != Json::Kind::kObject) fail(kDamaged, "{} is not a JSON object", header_name);

  for (size_t index = 0; index < header.keys.size(); ++index) {
    const std::string& tensor = header.keys[index];
    if (tensor == "__metadata__") continue;
    const Json& entry = header.items[index];
    const Json* type = entry.find("dtype");
    const std::optional<Shape> shape = counts_in(entry.find("shape"));
    const std::optional<Shape> offsets = counts_in(entry.find("data_offsets"));
    if (type == nullptr || !shape || !offsets || offsets->size() != 2 || offsets->back() < offsets->front())
      fail(kDamaged, "{} has no valid dtype, shape and data_offsets for '{}'", header_name, tensor);
    const int64_t begin = offsets->front();
    const int64_t bytes = offsets->back() - begin;
    require_bytes(start + offsets->back());
    const int64_t gguf_type = gguf_type_named(type->text);
    const DType dtype = gguf_type == compose::kGgufF32 ? DType::kF32 : DType::kF16;
    if (gguf_type >= 0 && byte_size(dtype, element_count(*shape)) != bytes) {
      fail(kDamaged, "{}: the tensor '{}' is {} {}, but has {} bytes", name, tensor, type->text,
           shape_text(*shape), bytes);
    }
    checkpoint.add({.name = tensor,
                    .shape = *shape,
                    .data = file.part(file.bytes.subspan(start + begin, bytes)),
                    .gguf_type = gguf_type,
                    .other_type = gguf_type < 0 ? type->text : ""});
  }
}

}  // namespace npurt::hub
