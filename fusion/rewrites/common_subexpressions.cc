#include "fusion/rewrites/common_subexpressions.h"

#include "graph/op_def.h"

namespace npurt::rewrites {
namespace {

constexpr int64_t kMaxComparedBytes = 1024;

struct Hasher {
  template <typename T>
  void operator()(const T& item) {
    hash = hash * 1000003 + std::hash<T>{}(item);
  }
  template <typename T>
  void operator()(const std::vector<T>& items) {
    for (const T& item : items) (*this)(item);
  }

  size_t hash = 0;
};

size_t hash_node(const Node& node) {
  Hasher hasher;
  hasher(node.op);
  hasher(node.inputs);
  for (const auto& [name, attribute] : node.attributes.entries()) std::visit(hasher, attribute);
  return hasher.hash;
}

std::string constant_key(const StoredTensor& stored) {
  if (const StorageDesc& desc = stored.desc; storage_bytes(desc) > kMaxComparedBytes) {
    std::string key = fmt::format("{}{}{}", static_cast<const void*>(stored.data), dtype_name(desc.dtype),
                                  shape_text(desc.base_sizes));
    for (const LayoutPart& part : desc.layout) key += fmt::format(" {}/{}", part.axis, part.block);
    return key;
  }
  const Tensor plain = to_plain(stored);
  return fmt::format("{}{}", dtype_name(plain.dtype), shape_text(plain.shape))
      .append(plain.as<const char>(), plain.bytes().size());
}

}  // namespace

void CommonSubexpressions::remember(const Node& node) {
  // A subgraph may hold a random op.
  if (!node.op->is_impure() && !node.op->is_control()) nodes_.emplace(hash_node(node), &node);
}

const Node* CommonSubexpressions::find_equal(const Node& node) const {
  for (auto [entry, end] = nodes_.equal_range(hash_node(node)); entry != end; ++entry) {
    const Node& other = *entry->second;
    if (other.op == node.op && other.inputs == node.inputs && other.attributes == node.attributes &&
        other.outputs.size() == node.outputs.size()) {
      return &other;
    }
  }
  return nullptr;
}

ValueId CommonSubexpressions::first_constant(const Graph& graph, ValueId id) {
  ValueId& first = constants_.try_emplace(constant_key(*graph.values[id].constant), id).first->second;
  if (!graph.values[first].constant) first = id;
  return first;
}

}  // namespace npurt::rewrites
