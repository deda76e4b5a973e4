// A size that may depend on the inputs' sizes: an integer polynomial in symbols and in floor
// quotients of other such sizes. The form is canonical, so `==` is a proof of equality, while `!=`
// only says that none was found.
#pragma once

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

  bool is_constant() const { return terms_ == nullptr; }
  // The constant term.
  int64_t constant() const { return constant_; }
  std::optional<int> as_symbol() const;

  int64_t evaluate(std::span<const int64_t> symbols) const {
    return terms_ == nullptr ? constant_ : evaluate_terms(symbols);
  }
  // A number that the size never falls below, where one is evident.
  std::optional<int64_t> lower_bound() const;
  // Symbols without a name print as s0, s1, ...
  std::string text(std::span<const std::string> names = {}) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || compare(a, b) == 0);
  }
  // a / b, where b provably divides a.
  friend std::optional<Dim> exact_div(const Dim& a, const Dim& b);
  friend Dim floor_div(const Dim& a, const Dim& b);

 private:
  struct Atom;
  struct Term;
  using Terms = std::vector<Term>;

  static Dim from_terms(Terms terms);
  static Dim from_atom(Atom atom);
  static int compare(const Dim& a, const Dim& b);
  Terms all_terms() const;
  int64_t evaluate_terms(std::span<const int64_t> symbols) const;

  int64_t constant_ = 0;
  std::shared_ptr<const Terms> terms_;  // The rest, highest first; null for a constant.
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
