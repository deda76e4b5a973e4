// A size that may depend on the inputs' sizes: an integer polynomial in symbols and in floor
// quotients of other such sizes. The form is canonical, so `==` is a proof of equality, while `!=`
// only says that none was found.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/shape.h"

namespace npurt {

class Dim {
 public:
  Dim() = default;
  Dim(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  // Every symbol stands for a number from 1 to kMaxSymbol.
  static Dim symbol(int index);
  static constexpr int64_t kMaxSymbol = (int64_t{1} << 31) - 2;

  bool is_constant() const { return coefficient_ == 0 && terms_ == nullptr; }
  // The constant term.
  int64_t constant() const { return constant_; }
  std::optional<int> as_symbol() const;

  int64_t evaluate(std::span<const int64_t> symbols) const {
    return is_constant() ? constant_ : evaluate_terms(symbols);
  }
  // With each symbol replaced by the entry of its number.
  Dim substituted(std::span<const Dim> symbols) const;
  // A number that the size never falls below, where one is evident.
  std::optional<int64_t> lower_bound() const;
  // Symbols without a name print as s0, s1, ...
  std::string text(std::span<const std::string> names = {}) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && a.coefficient_ == b.coefficient_ && a.monomial_ == b.monomial_ &&
           (a.terms_ == b.terms_ || compare(a, b) == 0);
  }
  // a / b, where b provably divides a.
  friend std::optional<Dim> exact_div(const Dim& a, const Dim& b);
  friend Dim floor_div(const Dim& a, const Dim& b);

 private:
  struct Atom;
  struct Term;
  using Terms = std::vector<Term>;
  // A product of symbols: each one's index plus 1, highest first, and then zeros.
  using Monomial = std::array<uint16_t, 4>;

  static Dim from_monomial(int64_t constant, int64_t coefficient, Monomial monomial);
  static Dim from_terms(Terms terms);
  static Dim from_atom(Atom atom);
  static int compare(const Dim& a, const Dim& b);
  Terms all_terms() const;
  int64_t evaluate_terms(std::span<const int64_t> symbols) const;

  int64_t constant_ = 0;
  // Most sizes have one further term, which is held here and so needs no memory of its own.
  int64_t coefficient_ = 0;
  Monomial monomial_{};
  std::shared_ptr<const Terms> terms_;  // Or else all further terms, highest first.
};

using Dims = std::vector<Dim>;

// For b > 0.
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }

Dim product(std::span<const Dim> dims);
Dims to_dims(std::span<const int64_t> sizes);
Shape evaluate(std::span<const Dim> dims, std::span<const int64_t> symbols);
std::optional<Shape> constant_shape(std::span<const Dim> dims);
std::string dims_text(std::span<const Dim> dims, std::span<const std::string> names = {});

}  // namespace npurt
