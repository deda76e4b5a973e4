#include "fusion/layout/min_cut.h"

#include <doctest/doctest.h>

#include <bit>
#include <random>

namespace npurt {
namespace {

// A labelling, like a set of nodes, has a bit for each node.
struct Preference {
  unsigned nodes;
  int64_t cost;
};

unsigned by_brute_force(int nodes, const std::vector<Preference>& preferences) {
  const auto rank = [&](unsigned labels) {
    int64_t cost = 0;
    for (const Preference& preference : preferences) {
      const unsigned trues = labels & preference.nodes;
      if (trues != 0 && trues != preference.nodes) cost += preference.cost;
    }
    return std::pair{cost, std::popcount(labels)};
  };
  unsigned best = 1U << MinCut::kTrue;
  for (unsigned labels = best; labels < 1U << nodes; labels += 4) {
    if (rank(labels) < rank(best)) best = labels;
  }
  return best;
}

TEST_CASE("the minimum cut is the cheapest labelling with the fewest true nodes") {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    MinCut cut;
    int nodes = 2;
    for (int more = below(9); more > 0; --more) nodes = cut.add_node() + 1;

    std::vector<Preference> preferences(below(20));
    for (Preference& preference : preferences) {
      // Small costs make ties.
      preference.cost = below(seed % 2 == 0 ? 4 : 1000000);
      std::vector<int> members(1 + below(4));
      for (int& member : members) preference.nodes |= 1U << (member = below(nodes));
      cut.prefer_same(members, preference.cost);
    }
    const std::vector<bool> labels = cut.solve();
    unsigned got = 0;
    for (int node = 0; node < nodes; ++node) got |= labels[node] ? 1U << node : 0;
    CHECK(got == by_brute_force(nodes, preferences));
  }
}

}  // namespace
}  // namespace npurt
