// PairwiseCoupling(r [rows, pairs]) -> [rows, classes]: the classes' probabilities, from the probability that
// class i beats class j for each pair (0, 1), (0, 2), ..., (1, 2), ... It is the second method of Wu, Lin and
// Weng, "Probability Estimates for Multi-class Classification by Pairwise Coupling" (2004).
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

// The iteration stops where LIBSVM's does, which shows in the third decimal.
constexpr int kCouplingSweeps = 100;
constexpr double kCouplingTolerance = 0.005;

void coupling_rule(RuleContext& node) {
  require_floats(node, {0});
  const int64_t classes = node.attributes().integer("classes");
  node.require(classes >= 2 && classes <= 1 << 16, "there cannot be {} classes", classes);
  const Dim rows = dims_of_rank(node, 0, "the input", 2)[0];
  require_dims(node, 0, "the input", {rows, classes * (classes - 1) / 2});
  node.set_dims(0, {rows, classes});
}

// Minimises p'Qp over the p that sum to 1, one coordinate at a time.
class Coupler {
 public:
  explicit Coupler(int64_t classes) : classes_(classes), q_(classes * classes), slopes_(classes) {}

  void solve(const double* wins, std::span<double> p) {
    set_form(wins);
    std::ranges::fill(p, 1.0 / static_cast<double>(classes_));
    for (int sweep = 0; sweep < kCouplingSweeps; ++sweep) {
      for (int64_t i = 0; i < classes_; ++i) slopes_[i] = dot(&q(i, 0), p);
      const double level = dot(slopes_.data(), p);
      const double tolerance = kCouplingTolerance / static_cast<double>(classes_);
      if (std::ranges::none_of(slopes_, [&](double slope) { return std::abs(slope - level) >= tolerance; }))
        return;
      for (int64_t i = 0; i < classes_; ++i) improve(i, p);
    }
  }

 private:
  static double dot(const double* a, std::span<const double> b) {
    return std::inner_product(b.begin(), b.end(), a, 0.0);
  }

  double& q(int64_t i, int64_t j) { return q_[i * classes_ + j]; }

  void set_form(const double* wins) {
    for (int64_t i = 0; i < classes_; ++i) q(i, i) = 0;
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        const double win = *wins++;
        q(i, i) += (1 - win) * (1 - win);
        q(j, j) += win * win;
        q(i, j) = q(j, i) = -win * (1 - win);
      }
    }
  }

  // Keeps the slopes equal to Qp.
  void improve(int64_t i, std::span<double> p) {
    const double step = (dot(slopes_.data(), p) - slopes_[i]) / q(i, i);
    const double shrink = 1 / (1 + step);
    p[i] += step;
    for (int64_t j = 0; j < classes_; ++j) {
      p[j] *= shrink;
      slopes_[j] = (slopes_[j] + step * q(i, j)) * shrink;
    }
  }

  int64_t classes_;
  std::vector<double> q_;
  std::vector<double> slopes_;
};

void coupling_reference(const ReferenceArgs& args) {
  const int64_t pairs = args.inputs[0].shape[1];
  const int64_t classes = args.outputs[0].shape[1];
  const std::vector<double> wins = to_doubles(args.inputs[0]);
  std::vector<double> p(args.outputs[0].count());
  Coupler coupler(classes);
  for (int64_t row = 0; row < args.inputs[0].shape[0]; ++row) {
    poll_stop();
    coupler.solve(&wins[row * pairs], std::span(p).subspan(row * classes, classes));
  }
  store_doubles(args.outputs[0], p);
}

}  // namespace

std::vector<OpDef> pairwise_coupling_ops() {
  return {{.name = "PairwiseCoupling",
           .defaults = {{"classes", int64_t{2}}},
           .rule = coupling_rule,
           .reference = coupling_reference}};
}

}  // namespace npurt
