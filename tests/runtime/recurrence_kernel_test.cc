#include <doctest/doctest.h>

#include <cmath>

#include "formats/element.h"
#include "runtime/kernel_case.h"
#include "runtime/session.h"

namespace npurt {
namespace {

struct Cell {
  std::string op;
  int64_t gates;
  Attributes attributes;
};

std::vector<Cell> cells() {
  return {{"Rnn", 1, {}},
          {"Rnn", 1, {{"f", "relu"}}},
          {"Gru", 3, {}},
          {"Gru", 3, {{"linear_before_reset", int64_t{1}}}},
          {"Lstm", 4, {}}};
}

std::vector<ValueId> recur(KernelCase& c, const Cell& cell, std::vector<ValueId> operands) {
  return c.builder.add_multi(cell.op, std::move(operands), cell.attributes, cell.op == "Lstm" ? 3 : 2);
}

ValueId recurrence_weight(KernelCase& c, const Cell& cell, int64_t size, DType dtype = DType::kF32) {
  return c.weights({cell.gates * size, size}, 1 / std::sqrt(size), dtype);
}

TEST_CASE("recurrences start from zero, at sizes on and off the panel width") {
  for (const Cell& cell : cells()) {
    for (const int64_t size : {1, 5, 16, 23, 150}) {
      INFO(cell.op, " of ", size);
      KernelCase c;
      const ValueId x = c.input({-4, size == 150 ? 7 : 1, cell.gates * size});
      CHECK(c.checked_kernels(recur(c, cell, {x, recurrence_weight(c, cell, size)})) == "recurrence");
    }
  }
}

TEST_CASE("recurrences take lengths, either direction and strided operands") {
  constexpr int64_t kSize = 19;
  for (Cell cell : cells()) {
    for (const int64_t reverse : {0, 1}) {
      INFO(cell.op, " with reverse ", reverse);
      cell.attributes.set("reverse", reverse);
      KernelCase c;
      const auto transposed = [&](const Shape& sizes) { return c.op("Transpose", {c.input(sizes)}); };
      std::vector<ValueId> operands{
          transposed({cell.gates * kSize, 4, 5}), recurrence_weight(c, cell, kSize), transposed({kSize, 4}),
          c.input(from_ints(reverse != 0 ? DType::kI32 : DType::kI64, {4}, {3, 0, 5, 1}))};
      if (cell.op != "Rnn")
        operands.push_back(cell.op == "Gru" ? c.weights({kSize}) : transposed({kSize, 4}));
      CHECK(c.checked_kernels(recur(c, cell, operands)) == "recurrence");
    }
  }
}

TEST_CASE_FIXTURE(KernelCase, "an LSTM") {
  Cell lstm = cells().back();
  SUBCASE("packs a weight that varies") {
    CHECK(checked_kernels(recur(*this, lstm, {input({2, 2, 20}), input({20, 5})})) == "convert recurrence");
  }
  SUBCASE("shares a large batch's gates among threads") {
    CHECK(checked_kernels(recur(*this, lstm, {input({2, 601, 28}), recurrence_weight(*this, lstm, 7)})) ==
          "recurrence");
  }
  SUBCASE("of halves runs between casts") {
    const ValueId x = input({3, 2, 20}, DType::kF16);
    CHECK(checked_kernels(recur(*this, lstm, {x, recurrence_weight(*this, lstm, 5, DType::kF16)}), 2e-3)
              .ends_with("recurrence vector vector vector"));
  }
  SUBCASE("bounds its cell, and rounds its states") {
    lstm.attributes.set("cell_clip", 0.4);
    lstm.attributes.set("cell_grid", std::vector<double>{0.07, -4, 5});
    lstm.attributes.set("hidden_grid", std::vector<double>{0.03, -5, 3});
    CHECK(checked_kernels(recur(*this, lstm, {input({4, 2, 76}), recurrence_weight(*this, lstm, 19)})) ==
          "recurrence");
  }
  SUBCASE("clips its gates") {
    lstm.attributes.set("clip", 0.5);
    CHECK(checked_kernels(recur(*this, lstm, {input({4, 2, 76}), recurrence_weight(*this, lstm, 19)})) ==
          "recurrence");
  }
  SUBCASE("with coupled gates is left to the reference") {
    lstm.attributes.set("input_forget", int64_t{1});
    CHECK(checked_kernels(recur(*this, lstm, {input({2, 2, 20}), recurrence_weight(*this, lstm, 5)})) ==
          "reference");
  }
  SUBCASE("refuses a length beyond its steps") {
    const ValueId x = input({2, 1, 20});
    const ValueId lengths = input(from_ints(DType::kI32, {1}, {3}));
    builder.output("y", recur(*this, lstm, {x, recurrence_weight(*this, lstm, 5), kNoValue, lengths})[0]);
    Session session(std::make_shared<const Model>(graph, ModelOptions{}), 1);
    CHECK_THROWS_WITH(session.run(inputs), doctest::Contains("the length 3 is not within the 2 steps"));
  }
}

}  // namespace
}  // namespace npurt
