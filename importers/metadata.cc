#include "importers/metadata.h"

#include <fmt/format.h>

#include "importers/json.h"

namespace npurt {
namespace {

template <typename Item, typename Write>
std::string json_list(std::span<const Item> items, Write write) {
  std::string list = "[";
  for (const Item& item : items) list += (list.size() > 1 ? "," : "") + write(item);
  return list + ']';
}

}  // namespace

std::string labels_json(std::span<const std::string_view> labels) { return json_list(labels, json_string); }

std::string labels_json(std::span<const int64_t> labels) {
  return fmt::format("[{}]", fmt::join(labels, ","));
}

std::string sizes_json(std::span<const DeclaredDim> dims) {
  return json_list(dims, [](const DeclaredDim& dim) {
    return dim.size >= 0 ? std::to_string(dim.size) : (dim.name.empty() ? "null" : json_string(dim.name));
  });
}

}  // namespace npurt
