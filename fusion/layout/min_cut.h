// Labels nodes true or false at the least total cost, exactly, by a minimum cut.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace npurt {

class MinCut {
 public:
  // Two nodes whose labels are given.
  static constexpr int kTrue = 0;
  static constexpr int kFalse = 1;

  int add_node();

  // `cost` is paid once unless all of `nodes` have the same label.
  void prefer_same(std::span<const int> nodes, int64_t cost);

  // Of the cheapest labellings, the one with the fewest true nodes.
  std::vector<bool> solve();

 private:
  struct Edge {
    int to;
    int64_t room;
  };

  void add_edge(int from, int to, int64_t capacity);
  std::vector<int> search() const;

  std::vector<Edge> edges_;  // Edge e ^ 1 is the reverse of edge e.
  std::vector<std::vector<int>> leaving_{{}, {}};
};

}  // namespace npurt
