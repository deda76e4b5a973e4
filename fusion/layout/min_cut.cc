#include "fusion/layout/min_cut.h"

#include <algorithm>
#include <limits>

namespace npurt {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;
constexpr int64_t kLargestCost = int64_t{1} << 40;
constexpr int kUnreached = -1;

}  // namespace

int MinCut::add_node() {
  leaving_.emplace_back();
  return static_cast<int>(leaving_.size()) - 1;
}

void MinCut::add_edge(int from, int to, int64_t capacity) {
  leaving_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  leaving_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

void MinCut::prefer_same(std::span<const int> nodes, int64_t cost) {
  if (std::all_of(nodes.begin(), nodes.end(), [&](int node) { return node == nodes[0]; })) return;
  // Every path from a true member to a false one passes through the one limited edge.
  const int entry = add_node();
  const int exit = add_node();
  add_edge(entry, exit, std::min(cost, kLargestCost));
  for (const int node : nodes) {
    add_edge(node, entry, kUnlimited);
    add_edge(exit, node, kUnlimited);
  }
}

// For each node, the edge by which a breadth-first search from kTrue reached it.
std::vector<int> MinCut::search() const {
  std::vector<int> arrival(leaving_.size(), kUnreached);
  std::vector<int> queue{kTrue};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int edge : leaving_[queue[next]]) {
      const int to = edges_[edge].to;
      if (edges_[edge].room == 0 || to == kTrue || to == kFalse || arrival[to] != kUnreached) continue;
      arrival[to] = edge;
      queue.push_back(to);
    }
  }
  return arrival;
}

std::vector<bool> MinCut::solve() {
  while (true) {
    std::vector<int> arrival = search();
    bool pushed = false;
    // One search serves every path of its tree that ends next to kFalse.
    for (const int reverse : leaving_[kFalse]) {
      if (arrival[edges_[reverse].to] == kUnreached) continue;
      arrival[kFalse] = reverse ^ 1;
      int64_t flow = kUnlimited;
      for (int node = kFalse; node != kTrue && flow > 0; node = edges_[arrival[node] ^ 1].to) {
        flow = std::min(flow, edges_[arrival[node]].room);
      }
      for (int node = kFalse; node != kTrue && flow > 0; node = edges_[arrival[node] ^ 1].to) {
        edges_[arrival[node]].room -= flow;
        edges_[arrival[node] ^ 1].room += flow;
        pushed = true;
      }
    }
    if (pushed) continue;
    std::vector<bool> labels(arrival.size());
    for (size_t node = 0; node < labels.size(); ++node) {
      labels[node] = node == kTrue || (node != kFalse && arrival[node] != kUnreached);
    }
    return labels;
  }
}

}  // namespace npurt
