#include "graph/sizes/shape_env.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {
namespace {

// Exporters write INT32_MAX or INT64_MAX, or their negatives, for "to the end". No symbol is that large,
// and subtracting such a constant could overflow.
int beyond_symbols(const Dim& constant, const Dim& other) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  if (!constant.is_constant()) return 0;
  const int64_t limit = other.as_symbol() ? Dim::kMaxSymbol : kHuge;
  return constant.constant() > limit ? 1 : (constant.constant() < -kHuge ? -1 : 0);
}

std::optional<bool> prove_less(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.constant() < b.constant();
  if (const int side = beyond_symbols(b, a)) return side > 0;
  if (const int side = beyond_symbols(a, b)) return side < 0;
  if ((b - a).lower_bound().value_or(0) > 0) return true;
  if ((a - b).lower_bound().value_or(-1) >= 0) return false;
  return std::nullopt;
}

std::optional<bool> prove_equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (prove_less(a, b).value_or(false) || prove_less(b, a).value_or(false)) return false;
  return std::nullopt;
}

// A proof takes each symbol for 1 or more, but an axis may be empty. It rests on a difference that grows with
// each symbol, so it fails first where all are 0.
bool is_always_less(const Dim& a, const Dim& b, size_t symbols) {
  if (!prove_less(a, b).value_or(false)) return false;
  const Shape zeros(symbols);
  try {
    return a.evaluate(zeros) < b.evaluate(zeros);
  } catch (const Error&) {
    return true;  // A size that is divided by a symbol has no value there.
  }
}

}  // namespace

bool Guard::holds(std::span<const int64_t> symbols) const {
  const int64_t number = value.evaluate(symbols);
  return test == Test::kNonNegative ? number >= 0 : (number == 0) == (test == Test::kZero);
}

Dim ShapeEnv::new_symbol(std::string name, int64_t hint) {
  hints_.push_back(hint);
  names_.push_back(std::move(name));
  return Dim::symbol(static_cast<int>(hints_.size()) - 1);
}

void ShapeEnv::assume(Guard guard) {
  // A guard that is kept twice does no harm, so a long list is searched only at its ends.
  constexpr size_t kSearched = 128;
  const std::span<const Guard> all = guards_;
  const size_t count = std::min(all.size(), kSearched);
  if (std::ranges::count(all.first(count), guard) == 0 && std::ranges::count(all.last(count), guard) == 0)
    guards_.push_back(std::move(guard));
}

bool ShapeEnv::equal(const Dim& a, const Dim& b) {
  if (const std::optional<bool> proof = prove_equal(a, b)) return *proof;
  if (is_proving()) throw Undecided{};
  const bool same = a.evaluate(hints_) == b.evaluate(hints_);
  assume({a - b, same ? Guard::Test::kZero : Guard::Test::kNonZero});
  if (same) {
    const bool swap = a.as_symbol().value_or(-1) < b.as_symbol().value_or(-1);
    const std::optional<int> later = (swap ? b : a).as_symbol();
    const Dim& other = swap ? a : b;
    if (later && (other.is_constant() || other.as_symbol())) equalities_.emplace_back(*later, other);
  }
  return same;
}

bool ShapeEnv::less(const Dim& a, const Dim& b) {
  if (const std::optional<bool> proof = prove_less(a, b)) return *proof;
  if (is_proving()) throw Undecided{};
  const bool is_less = a.evaluate(hints_) < b.evaluate(hints_);
  assume({is_less ? b - a - 1 : a - b, Guard::Test::kNonNegative});
  return is_less;
}

int64_t ShapeEnv::fix(const Dim& dim) {
  if (dim.is_constant()) return dim.constant();
  if (is_proving()) throw Undecided{};
  const int64_t value = dim.evaluate(hints_);
  equal(dim, value);
  return value;
}

bool ShapeEnv::expect_equal(const Dim& a, const Dim& b) {
  if (!is_proving()) return equal(a, b);
  return a == b || !(is_always_less(a, b, hints_.size()) || is_always_less(b, a, hints_.size()));
}

bool ShapeEnv::expect_at_least(const Dim& a, const Dim& b) {
  return !(is_proving() ? is_always_less(a, b, hints_.size()) : less(a, b));
}

std::optional<Dim> ShapeEnv::broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) return std::nullopt;
  if (is_proving()) return a.is_constant() ? a : (b.is_constant() ? b : new_symbol());
  const int64_t left = a.evaluate(hints_);
  const int64_t right = b.evaluate(hints_);
  if (left == right && equal(a, b)) return b.is_constant() ? b : a;
  if (right == 1 && equal(b, 1)) return a;
  if (left == 1 && equal(a, 1)) return b;
  return std::nullopt;
}

std::string ShapeEnv::text(std::span<const Dim> dims) const {
  return is_proving() ? dims_text(dims, names_) : shape_text(evaluate(dims, hints_));
}

}  // namespace npurt
