#include "tasks/text/models/trie.h"

#include <deque>
#include <utility>

#include "base/error.h"
#include "tasks/text/unicode/unicode.h"

namespace npurt::text {

Trie::Trie(const Vocabulary& vocabulary, std::string_view prefix) : Trie() {
  std::vector<std::pair<std::string_view, TokenId>> tokens;
  for (const Vocabulary::Entry& entry : vocabulary.entries()) {
    const std::string_view token = vocabulary.text(entry);
    if (token.size() > kLongestToken) {
      fail(ErrorCode::kUnsupported, "tokenizer.json: the token \"{}\" is longer than {} bytes",
           excerpt(token), kLongestToken);
    }
    if (token.starts_with(prefix)) tokens.emplace_back(token.substr(prefix.size()), entry.id);
  }
  std::sort(tokens.begin(), tokens.end(), [](const auto& a, const auto& b) { return a.first < b.first; });

  // Breadth first, so that a node's children are neighbours. Each waits with the tokens that pass through it.
  struct Waiting {
    size_t begin, end, depth;
  };
  std::deque<Waiting> queue{{0, tokens.size(), 0}};
  for (size_t node = 0; !queue.empty(); ++node, queue.pop_front()) {
    auto [at, end, depth] = queue.front();
    if (at < end && tokens[at].first.size() == depth) nodes_[node].id = tokens[at++].second;
    nodes_[node].first_child = nodes_.size();
    while (at < end) {
      const size_t begin = at;
      const char byte = tokens[at].first[depth];
      while (at < end && tokens[at].first[depth] == byte) ++at;
      queue.push_back({begin, at, depth + 1});
      nodes_.emplace_back();
      labels_.push_back(byte);
      ++nodes_[node].children;
    }
  }
}

}  // namespace npurt::text
