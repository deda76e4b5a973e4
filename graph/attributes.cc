#include "graph/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {

Attributes::Attributes(std::initializer_list<Entry> entries) {
  for (const auto& [name, value] : entries) set(name, value);
}

void Attributes::set(std::string_view name, Attribute value) {
  const auto place =
      std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.first >= name; });
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, name, std::move(value));
  }
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

template <typename T>
const T& Attributes::get(std::string_view name) const {
  const T* value = std::get_if<T>(find(name));
  if (value == nullptr) fail(ErrorCode::kInternal, "no attribute '{}' of the kind asked for", name);
  return *value;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name); }
double Attributes::real(std::string_view name) const { return get<double>(name); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name); }

const std::vector<int64_t>& Attributes::integers(std::string_view name) const {
  return get<std::vector<int64_t>>(name);
}

const std::vector<double>& Attributes::reals(std::string_view name) const {
  return get<std::vector<double>>(name);
}

const Graph& Attributes::graph(std::string_view name) const {
  const auto& graph = get<std::shared_ptr<const Graph>>(name);
  if (!graph) fail(ErrorCode::kInvalidModel, "the subgraph '{}' is missing", name);
  return *graph;
}

}  // namespace npurt
