// The tuned TreeEnsemble against its reference, and both on damaged tables. tests/onnx/ml_trees_test.py holds
// the reference to ONNX Runtime.
#include <doctest/doctest.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "formats/element.h"
#include "graph/ops/ml/tree_table.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

template <typename Real>
struct RandomTrees {
  // With several targets, every third tree has votes.
  RandomTrees(int trees, int most_splits, int features, int targets) : features(features), targets(targets) {
    for (int tree = 0; tree < trees; ++tree) {
      const int32_t target = targets > 1 && tree % 3 == 2 ? kVotedTargets : tree % targets;
      const size_t root = nodes.size();
      const size_t most = root + 1 + 2 * (tree % 7 == 5 ? 0 : most_splits);
      heads.push_back({static_cast<int32_t>(root), target});
      nodes.emplace_back();
      for (size_t at = root; at < nodes.size(); ++at) {
        if (nodes.size() == most || (at + 1 < nodes.size() && random() % 3 == 0)) {
          nodes[at] = {leaf_value(target), kLeafColumn, static_cast<uint32_t>(at)};
          continue;
        }
        nodes[at] = {tree_key(number(), false), static_cast<int32_t>(random() % (2 * features)),
                     static_cast<uint32_t>(nodes.size())};
        nodes.resize(nodes.size() + 2);
      }
    }
  }

  Real number() { return std::uniform_real_distribution<Real>(-1, 1)(random); }

  TreeKey<Real> leaf_value(int32_t target) {
    if (target != kVotedTargets) return std::bit_cast<TreeKey<Real>>(number());
    const size_t first = votes.size();
    for (int next = random() % targets; next < targets; next += 1 + random() % 2)
      votes.push_back({next, number()});
    votes.back().code = ~votes.back().code;
    return first;
  }

  template <typename Row>
  static ValueId table(ModelCase& c, DType word, const std::vector<Row>& rows) {
    const Shape sizes{std::ssize(rows), int64_t{sizeof(Row)} / byte_size(word, 1)};
    return rows.empty() ? kNoValue : c.builder.constant(Tensor::of(word, sizes, rows));
  }

  // A row has one column more than the trees read.
  ValueId add_to(ModelCase& c, int64_t rows, const std::string& aggregate = "sum") const {
    const DType dtype = sizeof(Real) == 4 ? DType::kF32 : DType::kF64;
    const ValueId x = c.input({-rows, features + 1}, dtype);
    for (int64_t i = 0; i < rows * features; i += 5)
      c.poke(x, i, i % 2 == 0 ? kNaN : i % 3 == 0 ? kInfinity : -kInfinity);
    return c.op("TreeEnsemble",
                {x, table(c, kTreeWord<Real>, nodes), table(c, DType::kI32, heads),
                 table(c, kTreeWord<Real>, votes), c.weights({targets}, dtype)},
                {{"aggregate", aggregate}, {"features", features}, {"targets", targets}});
  }

  int64_t features;
  int64_t targets;
  std::mt19937 random{1};
  std::vector<TreeNode<Real>> nodes;
  std::vector<TreeHead> heads;
  std::vector<TreeVote<Real>> votes;
};

// The reference takes one row at a time, so neither the batch nor the threads change a bit.
template <typename Real>
void check_tree_bits(const RandomTrees<Real>& trees, int64_t rows, const std::string& aggregate = "sum") {
  INFO(trees.heads.size(), " trees on ", rows, " rows of ", trees.features, ", ", aggregate);
  ModelCase c;
  c.check_tuned({trees.add_to(c, rows, aggregate)});
  const Tensor expected = c.expected(c.inputs)[0];
  for (const NamedSession& named : c.sessions_on_every_isa()) {
    c.check_run(*named.session, c.inputs);
    CHECK(std::ranges::equal(outputs_of(*named.session)[0].bytes(), expected.bytes()));
  }
}

TEST_CASE_TEMPLATE("tree ensembles have the reference's bits", Real, float, double) {
  for (const int trees : {1, 3, 8, 21}) {
    for (const int features : {1, 7, 900}) {
      for (const int64_t rows : {1, 5, 77}) check_tree_bits(RandomTrees<Real>(trees, 20, features, 1), rows);
    }
  }
  for (const char* aggregate : {"sum", "average", "min", "max"}) {
    for (const int trees : {3, 19}) check_tree_bits(RandomTrees<Real>(trees, 9, 5, 4), 9, aggregate);
  }
  // Threads share blocks of rows, and then the trees of one row.
  check_tree_bits(RandomTrees<Real>(17, 100, 40, 3), 1001);
  for (const int targets : {1, 3}) check_tree_bits(RandomTrees<Real>(4003, 12, 6, targets), 1);
}

TEST_CASE("tree keys order as their numbers do") {
  const float least = std::numeric_limits<float>::denorm_min();
  const float infinity = std::numeric_limits<float>::infinity();
  const float nan = std::numeric_limits<float>::quiet_NaN();
  CHECK(tree_key(-0.0F, false) == tree_key(0.0F, true));
  CHECK(tree_key(-least, false) + 2 == tree_key(least, false));
  CHECK(tree_key(-2.0F, false) < tree_key(-1.0F, false));
  for (const float any : {nan, -nan}) {
    CHECK(tree_key(any, false) < tree_key(-infinity, true) - 1);
    CHECK(tree_key(any, true) > tree_key(infinity, true));
  }
}

TEST_CASE("a damaged table of trees is an error on every device") {
  using Trees = RandomTrees<float>;
  const auto last_leaf = [](Trees& t) -> TreeNode<float>& { return t.nodes.back(); };
  const auto lengthen = [](Trees& t) {
    for (int level = 0; level <= kMaxTreeDepth; ++level) {
      const auto at = static_cast<uint32_t>(t.nodes.size() - 1);
      t.nodes.back() = {0, 0, at + 1};
      t.nodes.insert(t.nodes.end(), {{0, kLeafColumn, at + 1}, {0, kLeafColumn, at + 2}});
    }
  };
  const std::pair<const char*, std::function<void(Trees&)>> kDamages[] = {
      {"leads backwards", [](Trees& t) { t.nodes[0].child = 0; }},
      {"out of the tree", [](Trees& t) { t.nodes[0].child = t.heads[1].root - 1; }},
      {"out of the tree", [](Trees& t) { t.nodes[0].child = ~uint32_t{0}; }},
      {"feature is out of range", [](Trees& t) { t.nodes[0].column = 2 * t.features; }},
      {"feature is out of range", [](Trees& t) { t.nodes[0].column = -2; }},
      {"a leaf has a child", [&](Trees& t) { ++last_leaf(t).child; }},
      {"votes are out of range", [&](Trees& t) { last_leaf(t).value = t.votes.size(); }},
      {"root is out of", [](Trees& t) { t.heads[0].root = -1; }},
      {"root is out of", [](Trees& t) { t.heads[1].root = 1 << 30; }},
      {"root is out of", [](Trees& t) { t.heads[1].root = 0; }},
      {"target is out of range", [](Trees& t) { t.heads[0].target = t.targets; }},
      {"target is out of range", [](Trees& t) { t.heads[0].target = -2; }},
      {"vote's target", [](Trees& t) { t.votes.back().code = ~t.targets; }},
      {"have no end", [](Trees& t) { t.votes.back().code = ~t.votes.back().code; }},
      {"more than 10000 deep", lengthen},
  };
  for (const auto& damage : kDamages) {
    Trees trees(3, 6, 4, 3);
    damage.second(trees);
    ModelCase c;
    c.set_outputs({trees.add_to(c, 2)});
    const auto message = [](const std::function<void()>& run) -> std::string {
      try {
        run();
      } catch (const Error& error) {
        return error.what();
      }
      return "no error";
    };
    const auto run_tuned = [&] { Session(c.model(), 1).run(c.inputs); };
    for (const std::string& text : {message([&] { c.expected(c.inputs); }), message(run_tuned)})
      CHECK_MESSAGE(text.find(damage.first) != std::string::npos, text);
  }
}

}  // namespace
}  // namespace npurt
