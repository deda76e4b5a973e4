#include "graph/sizes/dim.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/checked.h"

namespace npurt {
namespace {

// Squaring a sum, or adding quotients of a size to itself, doubles its formula with every node.
constexpr int64_t kMaxFormulaLength = 1 << 14;
constexpr int kMaxQuotientDepth = 128;

void check_formula(int64_t length, int depth) {
  if (length <= kMaxFormulaLength && depth <= kMaxQuotientDepth) return;
  fail(ErrorCode::kUnsupported,
       "a size's formula has over {} symbols or over {} nested quotients; fix the inputs with --shape",
       kMaxFormulaLength, kMaxQuotientDepth);
}

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : (b < a ? 1 : 0);
}

}  // namespace

// A symbol, or else floor(dividend / divisor).
struct Dim::Atom {
  int symbol = -1;
  Dim dividend;
  Dim divisor;
  int64_t length = 1;  // Its symbols and quotients, written out.
  int depth = 0;

  using Ptr = std::shared_ptr<const Atom>;

  static int compare(const Ptr& a, const Ptr& b) {
    if (a == b) return 0;
    if (a->symbol >= 0 || b->symbol >= 0) return order(a->symbol, b->symbol);
    const int divisors = Dim::compare(a->divisor, b->divisor);
    return divisors != 0 ? divisors : Dim::compare(a->dividend, b->dividend);
  }
  static bool before(const Ptr& a, const Ptr& b) { return compare(a, b) < 0; }
};

struct Dim::Term {
  int64_t coefficient = 0;
  std::vector<Atom::Ptr> atoms;  // Sorted; a power repeats its atom.

  // By degree and then by atoms. Multiplication keeps this order, as long division needs.
  static int compare_atoms(const Term& a, const Term& b) {
    int result = order(a.atoms.size(), b.atoms.size());
    for (size_t i = 0; result == 0 && i < a.atoms.size(); ++i) result = Atom::compare(a.atoms[i], b.atoms[i]);
    return result;
  }

  static int64_t length(const Terms& terms) {
    int64_t sum = 0;
    for (const Term& term : terms) {
      for (const Atom::Ptr& atom : term.atoms) sum += atom->length;
    }
    return sum;
  }
};

Dim Dim::symbol(int index) { return from_atom({.symbol = index}); }

Dim Dim::from_monomial(int64_t constant, int64_t coefficient, Monomial monomial) {
  Dim dim = constant;
  if (monomial[0] == 0) {
    dim.constant_ = checked_add(constant, coefficient);
  } else if (coefficient != 0) {
    dim.coefficient_ = coefficient;
    dim.monomial_ = monomial;
  }
  return dim;
}

Dim Dim::from_atom(Atom atom) {
  for (const Dim* part : {&atom.dividend, &atom.divisor}) {
    for (const Term& term : part->all_terms()) {
      for (const Atom::Ptr& inner : term.atoms) {
        atom.length += inner->length;
        atom.depth = std::max(atom.depth, inner->depth + 1);
      }
    }
  }
  check_formula(atom.length, atom.depth);
  return from_terms({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim Dim::from_terms(Terms terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return Term::compare_atoms(a, b) > 0; });
  Dim dim;
  Terms merged;
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      dim.constant_ = checked_add(dim.constant_, term.coefficient);
    } else if (!merged.empty() && Term::compare_atoms(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  check_formula(Term::length(merged), 0);
  const auto is_low_symbol = [](const Atom::Ptr& atom) {
    return atom->symbol >= 0 && atom->symbol < std::numeric_limits<uint16_t>::max();
  };
  if (merged.size() == 1 && merged[0].atoms.size() <= dim.monomial_.size() &&
      std::all_of(merged[0].atoms.begin(), merged[0].atoms.end(), is_low_symbol)) {
    dim.coefficient_ = merged[0].coefficient;
    std::transform(merged[0].atoms.rbegin(), merged[0].atoms.rend(), dim.monomial_.begin(),
                   [](const Atom::Ptr& atom) { return static_cast<uint16_t>(atom->symbol + 1); });
  } else if (!merged.empty()) {
    dim.terms_ = std::make_shared<const Terms>(std::move(merged));
  }
  return dim;
}

Dim::Terms Dim::all_terms() const {
  Terms terms = terms_ ? *terms_ : Terms{};
  if (coefficient_ != 0) {
    Term& term = terms.emplace_back(Term{coefficient_, {}});
    for (auto symbol = monomial_.rbegin(); symbol != monomial_.rend(); ++symbol) {
      if (*symbol != 0) term.atoms.push_back(std::make_shared<const Atom>(Atom{.symbol = *symbol - 1}));
    }
  }
  if (constant_ != 0) terms.push_back({constant_, {}});
  return terms;
}

int Dim::compare(const Dim& a, const Dim& b) {
  int result = order(std::tie(a.constant_, a.coefficient_, a.monomial_),
                     std::tie(b.constant_, b.coefficient_, b.monomial_));
  if (result != 0 || a.terms_ == b.terms_) return result;
  if (!a.terms_ || !b.terms_) return a.terms_ ? 1 : -1;
  result = order(a.terms_->size(), b.terms_->size());
  for (size_t i = 0; result == 0 && i < a.terms_->size(); ++i) {
    const Term& left = (*a.terms_)[i];
    const Term& right = (*b.terms_)[i];
    result = order(left.coefficient, right.coefficient);
    if (result == 0) result = Term::compare_atoms(left, right);
  }
  return result;
}

std::optional<int> Dim::as_symbol() const {
  if (constant_ == 0 && coefficient_ == 1 && monomial_[1] == 0) return monomial_[0] - 1;
  if (constant_ != 0 || !terms_ || terms_->size() != 1) return std::nullopt;
  const Term& term = terms_->front();
  if (term.coefficient != 1 || term.atoms.size() != 1 || term.atoms[0]->symbol < 0) return std::nullopt;
  return term.atoms[0]->symbol;
}

Dim Dim::substituted(std::span<const Dim> symbols) const {
  Dim sum;
  for (const Term& term : all_terms()) {
    Dim value = term.coefficient;
    for (const Atom::Ptr& atom : term.atoms) {
      value = value * (atom->symbol >= 0 ? symbols[atom->symbol]
                                         : floor_div(atom->dividend.substituted(symbols),
                                                     atom->divisor.substituted(symbols)));
    }
    sum = sum + value;
  }
  return sum;
}

int64_t Dim::evaluate_terms(std::span<const int64_t> symbols) const {
  if (!terms_) {
    int64_t value = coefficient_;
    for (size_t i = 0; i < monomial_.size() && monomial_[i] != 0; ++i)
      value = checked_mul(value, symbols[monomial_[i] - 1]);
    return checked_add(constant_, value);
  }
  int64_t sum = constant_;
  for (const Term& term : *terms_) {
    int64_t value = term.coefficient;
    for (const Atom::Ptr& atom : term.atoms) {
      if (atom->symbol >= 0) {
        value = checked_mul(value, symbols[atom->symbol]);
        continue;
      }
      const int64_t divisor = atom->divisor.evaluate(symbols);
      if (divisor == 0) fail(ErrorCode::kInvalidArgument, "a size is divided by zero");
      const int64_t dividend = atom->dividend.evaluate(symbols);
      value = checked_mul(value, divisor == -1 ? checked_mul(dividend, -1) : floor_div(dividend, divisor));
    }
    sum = checked_add(sum, value);
  }
  return sum;
}

std::optional<int64_t> Dim::lower_bound() const {
  int64_t bound = constant_;
  if (!terms_) return coefficient_ < 0 ? std::nullopt : std::optional(checked_add(bound, coefficient_));
  for (const Term& term : *terms_) {
    if (term.coefficient < 0) return std::nullopt;
    int64_t least = term.coefficient;
    for (const Atom::Ptr& atom : term.atoms) {
      if (atom->symbol >= 0) continue;
      const std::optional<int64_t> dividend = atom->dividend.lower_bound();
      if (dividend.value_or(-1) < 0 || atom->divisor.lower_bound().value_or(0) < 1) return std::nullopt;
      least = checked_mul(least, atom->divisor.is_constant() ? *dividend / atom->divisor.constant_ : 0);
    }
    bound = checked_add(bound, least);
  }
  return bound;
}

std::string Dim::text(std::span<const std::string> names) const {
  std::string out;
  for (const Term& term : all_terms()) {
    if (term.coefficient > 0 && !out.empty()) out += '+';
    const char* separator = "";
    if (term.atoms.empty() || (term.coefficient != 1 && term.coefficient != -1)) {
      out += std::to_string(term.coefficient);
      separator = "*";
    } else if (term.coefficient == -1) {
      out += '-';
    }
    for (const Atom::Ptr& atom : term.atoms) {
      out += std::exchange(separator, "*");
      if (atom->symbol < 0) {
        out += fmt::format("floor(({})/({}))", atom->dividend.text(names), atom->divisor.text(names));
      } else if (atom->symbol < std::ssize(names) && !names[atom->symbol].empty()) {
        out += names[atom->symbol];
      } else {
        out += fmt::format("s{}", atom->symbol);
      }
    }
  }
  return out.empty() ? "0" : out;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    Dim sum = a.is_constant() ? b : a;
    sum.constant_ = checked_add(a.constant_, b.constant_);
    return sum;
  }
  if (!a.terms_ && a.monomial_ == b.monomial_)
    return Dim::from_monomial(checked_add(a.constant_, b.constant_),
                              checked_add(a.coefficient_, b.coefficient_), a.monomial_);
  Dim::Terms terms = a.all_terms();
  for (Dim::Term& term : b.all_terms()) terms.push_back(std::move(term));
  return Dim::from_terms(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.constant_, b.constant_);
  if (a.is_constant()) return b * a;
  if (b == 1) return a;
  if (!a.terms_ && b.is_constant())
    return Dim::from_monomial(checked_mul(a.constant_, b.constant_), checked_mul(a.coefficient_, b.constant_),
                              a.monomial_);
  if (!a.terms_ && !b.terms_ && a.constant_ == 0 && b.constant_ == 0) {
    std::array<uint16_t, 8> both{};
    std::merge(a.monomial_.begin(), a.monomial_.end(), b.monomial_.begin(), b.monomial_.end(), both.begin(),
               std::greater());
    if (both[4] == 0)
      return Dim::from_monomial(0, checked_mul(a.coefficient_, b.coefficient_),
                                {both[0], both[1], both[2], both[3]});
  }
  Dim::Terms terms;
  const Dim::Terms left_terms = a.all_terms();
  const Dim::Terms right_terms = b.all_terms();
  check_formula(Dim::Term::length(left_terms) * std::ssize(right_terms) +
                    Dim::Term::length(right_terms) * std::ssize(left_terms),
                0);
  for (const Dim::Term& left : left_terms) {
    for (const Dim::Term& right : right_terms) {
      Dim::Term& term = terms.emplace_back();
      term.coefficient = checked_mul(left.coefficient, right.coefficient);
      std::merge(left.atoms.begin(), left.atoms.end(), right.atoms.begin(), right.atoms.end(),
                 std::back_inserter(term.atoms), Dim::Atom::before);
    }
  }
  return Dim::from_terms(std::move(terms));
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == 1 || b == -1) return a * b;
  if (a == b) return 1;
  if (!a.terms_ && b.is_constant()) {
    if (a.constant_ % b.constant_ != 0 || a.coefficient_ % b.constant_ != 0) return std::nullopt;
    return Dim::from_monomial(a.constant_ / b.constant_, a.coefficient_ / b.constant_, a.monomial_);
  }
  if (a.is_constant()) return a == 0 ? std::optional<Dim>(0) : std::nullopt;
  const Dim::Term lead = b.all_terms().front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Dim::Term top = rest.all_terms().front();
    if ((lead.coefficient != -1 && top.coefficient % lead.coefficient != 0) ||
        !std::includes(top.atoms.begin(), top.atoms.end(), lead.atoms.begin(), lead.atoms.end(),
                       Dim::Atom::before)) {
      return std::nullopt;
    }
    Dim::Term term{
        lead.coefficient == -1 ? checked_mul(top.coefficient, -1) : top.coefficient / lead.coefficient, {}};
    std::set_difference(top.atoms.begin(), top.atoms.end(), lead.atoms.begin(), lead.atoms.end(),
                        std::back_inserter(term.atoms), Dim::Atom::before);
    const Dim step = Dim::from_terms({std::move(term)});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) fail(ErrorCode::kInvalidArgument, "a size is divided by zero");
  if (std::optional<Dim> exact = exact_div(a, b)) return *exact;
  if (!b.is_constant()) return Dim::from_atom({.dividend = a, .divisor = b});
  if (a.is_constant()) return floor_div(a.constant_, b.constant_);
  if (b.constant_ < 0) return floor_div(a * -1, b * -1);

  // Multiples of the divisor move out of the quotient, which leaves one spelling for each value.
  int64_t divisor = b.constant_;
  Dim::Terms whole{{floor_div(a.constant_, divisor), {}}};
  Dim::Terms rest;
  int64_t common = divisor;
  for (const Dim::Term& term : a.all_terms()) {
    if (term.atoms.empty()) continue;
    if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.atoms});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  Dim outside = Dim::from_terms(std::move(whole));
  if (rest.empty()) return outside;
  const int64_t signed_remainder = a.constant_ % divisor;
  const int64_t remainder = (signed_remainder + (signed_remainder < 0 ? divisor : 0)) / common;
  divisor /= common;
  for (Dim::Term& term : rest) term.coefficient /= common;

  // floor((floor(x / c) + r) / d) = floor((x + r c) / (c d)), so strided layers do not nest.
  if (rest.size() == 1 && rest[0].coefficient == 1 && rest[0].atoms.size() == 1) {
    const Dim::Atom& inner = *rest[0].atoms[0];
    if (inner.symbol < 0 && inner.divisor.is_constant()) {
      return outside + floor_div(inner.dividend + inner.divisor * remainder, inner.divisor * divisor);
    }
  }
  return outside +
         Dim::from_atom({.dividend = Dim::from_terms(std::move(rest)) + remainder, .divisor = divisor});
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims to_dims(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols) {
  Shape sizes;
  sizes.reserve(dims.size());
  for (const Dim& dim : dims) sizes.push_back(dim.evaluate(symbols));
  return sizes;
}

std::optional<Shape> constant_shape(std::span<const Dim> dims) {
  if (!std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); }))
    return std::nullopt;
  return evaluate(dims, {});
}

std::string dims_text(std::span<const Dim> dims, std::span<const std::string> names) {
  std::string out = "[";
  for (const Dim& dim : dims) out += (out.size() > 1 ? "," : "") + dim.text(names);
  return out + "]";
}

}  // namespace npurt
