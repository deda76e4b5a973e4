// Answers the questions that shape rules ask about symbolic sizes.
//
// When proving (at conversion), only what holds for every size is answered. When assuming (at load
// and bind), each symbol has a hint; a question without a proof is answered as the hints answer it,
// and the answer is kept as a guard that the real sizes must pass.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/sizes/dim.h"

namespace npurt {

// Thrown inside a shape rule that cannot go on with what is known. infer_node() catches it.
struct Undecided {
  int input = -1;  // The input whose elements the rule needs, if that is the cause.
};

struct Guard {
  enum class Test { kZero, kNonZero, kNonNegative };
  Dim value;
  Test test;

  bool holds(std::span<const int64_t> symbols) const;
  bool operator==(const Guard&) const = default;
};

class ShapeEnv {
 public:
  enum class Mode { kProve, kAssume };
  explicit ShapeEnv(Mode mode) : mode_(mode) {}

  bool is_proving() const { return mode_ == Mode::kProve; }
  Dim new_symbol(std::string name = {}, int64_t hint = 1);

  // These throw Undecided when proving finds no answer.
  bool equal(const Dim& a, const Dim& b);
  bool less(const Dim& a, const Dim& b);
  // The number itself. Assuming it ties the plan to one size, so ask only where a Dim will not do.
  int64_t fix(const Dim& dim);

  // Conditions without which the op is an error. They are false only where the condition is known to
  // fail, and never undecided.
  bool expect_equal(const Dim& a, const Dim& b);
  bool expect_at_least(const Dim& a, const Dim& b);

  // These throw Undecided too.
  Dim min(const Dim& a, const Dim& b) { return less_or_equal(a, b) ? a : b; }
  Dim max(const Dim& a, const Dim& b) { return less_or_equal(b, a) ? a : b; }

  // NumPy's rule for two sizes; empty where they clash. Proving falls back to a new symbol.
  std::optional<Dim> broadcast(const Dim& a, const Dim& b);

  const std::vector<Guard>& guards() const { return guards_; }
  const Shape& hints() const { return hints_; }
  const std::vector<std::string>& names() const { return names_; }
  // Pairs of a symbol and what a guard equates it with: an earlier symbol or a constant.
  const std::vector<std::pair<int, Dim>>& equalities() const { return equalities_; }
  // For messages: the hinted sizes when assuming, else the symbolic ones.
  std::string text(std::span<const Dim> dims) const;

 private:
  bool less_or_equal(const Dim& a, const Dim& b) { return !less(b, a); }
  void assume(Guard guard);

  Mode mode_;
  Shape hints_;
  std::vector<std::string> names_;
  std::vector<Guard> guards_;
  std::vector<std::pair<int, Dim>> equalities_;
};

}  // namespace npurt
