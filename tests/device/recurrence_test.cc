#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "device/op_case.h"

namespace npurt {
namespace {

constexpr int64_t kSteps = 3;

// With `extras` it has all optional operands, and lengths that include 0.
void add_cell(OpCase& c, const std::string& cell, int64_t batch, int64_t size, bool extras,
              const Attributes& attributes) {
  const int64_t gates = cell == "Lstm" ? 4 : (cell == "Gru" ? 3 : 1);
  std::vector<ValueId> operands{c.input({kSteps, batch, gates * size}),
                                c.scaled_weights({gates * size, size}, size)};
  if (extras) {
    const ValueId lengths = c.input({batch}, DType::kI32);
    for (int64_t item = 0; item < batch; ++item)
      c.poke(lengths, item, static_cast<double>((2 + item) % (kSteps + 1)));
    operands.insert(operands.end(), {c.input({batch, size}), lengths});
    if (cell != "Rnn") operands.push_back(cell == "Gru" ? c.weights({size}) : c.input({batch, size}));
    if (cell == "Lstm") operands.push_back(c.weights({3 * size}));
  }
  c.add(cell, operands, attributes, cell == "Lstm" ? 3 : 2);
}

TEST_CASE("recurrences in one launch and in many, in both directions") {
  for (const Shape& sizes : {Shape{4, 5}, {3, 132}, {1, 168}}) {
    INFO(shape_text(sizes));
    OpCase c;
    for (const int64_t flag : {0, 1}) {
      add_cell(c, "Lstm", sizes[0], sizes[1], flag != 0, {{"reverse", flag}});
      add_cell(c, "Gru", sizes[0], sizes[1], true, {{"reverse", flag}, {"linear_before_reset", flag}});
      add_cell(c, "Rnn", sizes[0], sizes[1], flag == 0, {{"reverse", flag}});
    }
    c.check_strictly(Accuracy::kClose);
  }
}

TEST_CASE("recurrences with each activation, and with clips") {
  OpCase c;
  for (const std::string name : {"relu", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh",
                                 "hardsigmoid", "elu", "softsign", "softplus"})
    add_cell(c, "Rnn", 2, 4, false,
             {{"f", name}, {"alphas", std::vector(3, 0.4)}, {"betas", std::vector(3, 0.7)}});
  add_cell(c, "Lstm", 2, 4, true,
           {{"clip", 0.5}, {"cell_clip", 0.3}, {"input_forget", int64_t{1}}, {"h", "softsign"}});
  c.check_strictly(Accuracy::kClose);
}

TEST_CASE("a recurrence reports a length beyond its steps") {
  OpCase c;
  c.add("Rnn", {c.input({kSteps, 1, 4}), c.weights({4, 4}), kNoValue, c.whole({1}, DType::kI32, 4, 5)}, {},
        2);
  c.check_fails("is not within the 3 steps");
}

}  // namespace
}  // namespace npurt
