// Finds the tokens that a text starts with.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tasks/text/models/vocabulary.h"

namespace npurt::text {

class Trie {
 public:
  // A search takes a step for each byte, so this keeps the time linear in the text.
  static constexpr size_t kLongestToken = 1024;

  Trie() : nodes_(1), labels_(1) {}
  // Of the tokens that start with the prefix, without it.
  explicit Trie(const Vocabulary& vocabulary, std::string_view prefix = {});

  bool empty() const { return nodes_.size() == 1; }

  // Calls found(size, id), for the shortest first.
  template <typename Found>
  void find_prefixes(std::string_view text, const Found& found) const {
    const Node* node = nodes_.data();
    for (size_t at = 0; at < text.size();) {
      const auto byte = static_cast<unsigned char>(text[at++]);
      const auto first = labels_.begin() + node->first_child, last = first + node->children;
      const auto label = std::lower_bound(first, last, byte);
      if (label == last || *label != byte) return;
      node = &nodes_[label - labels_.begin()];
      if (node->id != kNoToken) found(at, node->id);
    }
  }

 private:
  struct Node {
    uint32_t first_child = 0, children = 0;
    TokenId id = kNoToken;
  };
  std::vector<Node> nodes_;
  std::vector<unsigned char> labels_;  // The byte that leads to each node.
};

}  // namespace npurt::text
