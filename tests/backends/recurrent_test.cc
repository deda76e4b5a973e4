// Recurrent cells against the reference device.
#include <doctest/doctest.h>

#include "runtime/model_case.h"

namespace npurt {
namespace {

constexpr int64_t kSteps = 6;

enum class Extras { kNone, kStates, kAll, kPoison };

void check_cell(const std::string& cell, int64_t batch, int64_t hidden, Extras extras,
                const Attributes& attributes) {
  INFO(cell, " of ", hidden, " on a batch of ", batch, " with extras ", extras);
  const int64_t gates = cell == "Lstm" ? 4 : (cell == "Gru" ? 3 : 1);
  ModelCase c;
  std::vector<ValueId> operands{c.input({kSteps, batch, gates * hidden}),
                                c.scaled_weights({gates * hidden, hidden}, hidden)};
  if (extras == Extras::kPoison) c.poison(operands[0]);
  if (extras == Extras::kStates || extras == Extras::kAll) {
    const ValueId lengths = extras == Extras::kAll ? c.input({batch}, DType::kI32) : kNoValue;
    for (int64_t item = 0; item < batch; ++item)
      c.poke(lengths, item, static_cast<double>((4 + 3 * item) % (kSteps + 1)));
    operands.insert(operands.end(), {c.input({batch, hidden}), lengths});
    if (cell != "Rnn") operands.push_back(cell == "Gru" ? c.weights({hidden}) : c.input({batch, hidden}));
    if (cell == "Lstm" && extras == Extras::kAll) operands.push_back(c.weights({3 * hidden}));
  }
  c.set_outputs(c.builder.add_multi(cell, operands, attributes, cell == "Lstm" ? 3 : 2));
  c.check_on_every_isa();
}

void check_cells(const std::string& cell, const Attributes& attributes = {}) {
  for (const Shape& sizes : {Shape{1, 1}, Shape{1, 70}, Shape{3, 16}, Shape{17, 19}}) {
    for (const Extras extras : {Extras::kNone, Extras::kStates, Extras::kAll, Extras::kPoison})
      check_cell(cell, sizes[0], sizes[1], extras, attributes);
  }
}

TEST_CASE("LSTM") {
  check_cells("Lstm");
  check_cells("Lstm", {{"clip", 0.5}});
  check_cells("Lstm", {{"input_forget", int64_t{1}}});
}

TEST_CASE("GRU") {
  for (const int64_t order : {0, 1}) check_cells("Gru", {{"linear_before_reset", order}});
}

TEST_CASE("cells that are cut into blocks of rows and columns, and shared among threads") {
  for (const Shape& sizes : {Shape{1, 200}, Shape{230, 37}}) {
    check_cell("Lstm", sizes[0], sizes[1], Extras::kStates, {});
    check_cell("Gru", sizes[0], sizes[1], Extras::kAll, {{"linear_before_reset", int64_t{0}}});
  }
}

TEST_CASE("plain recurrence") {
  check_cells("Rnn");
  check_cells("Rnn", {{"f", "relu"}});
}

}  // namespace
}  // namespace npurt
