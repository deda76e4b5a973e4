// Builds one launch's code on values in SSA form, and then gives them registers.
#pragma once

#include <array>
#include <vector>

#include "backends/simt/lower.h"
#include "backends/simt/walk.h"

namespace npurt::simt {

inline bool is_wide(DType dtype) { return dtype_bits(dtype) == 64; }

class Assembler {
 public:
  // One value for a dtype of up to 32 bits; the low and the high word of a wider one, or its pairs.
  struct Value {
    int low = -1;
    int high = -1;
    bool is_paired = false;  // `low` has the even lanes, and `high` the odd ones.
  };

  explicit Assembler(Walk walk) : walk_(std::move(walk)) {}

  const Walk& walk() const { return walk_; }
  size_t size() const { return lines_.size(); }

  Value load(const Place& place);
  void store(const Place& place, Value value);
  Value full(DType dtype, double number);
  // Any instruction that is no load, store, constant or reduction. `source` is the first operand's dtype.
  Value apply(const dvm::Instruction& instruction, DType source, const std::array<Value, 3>& operands);

  // A reduction is start(), then accumulate() within a pass, and then finish().
  Value start(const dvm::Instruction& reduction);
  void accumulate(const dvm::Instruction& reduction, Value total, Value term);
  Value finish(const dvm::Instruction& reduction, Value total, int64_t count);

  // Whether a pass is a loop, whose values do not outlast it.
  bool is_streamed() const { return walk_.geometry().columns > walk_.geometry().group; }
  void begin_pass();
  void end_pass();

  Launch assemble() &&;

 private:
  // A value is the number of the line that makes it.
  struct Line {
    Instruction instruction;
    std::array<int, 3> operands{-1, -1, -1};
    int last_use = 0;
    bool is_in_place = false;  // Its result replaces its first operand.
  };

  int add(Instruction instruction, std::array<int, 3> operands = {-1, -1, -1});
  int add(Op op, Type type, int a, int b = -1) { return add({op, type}, {a, b, -1}); }
  int add(Op op, int a, int b = -1) { return add(op, Type::kWord, a, b); }
  void add_in_place(Instruction instruction, int total, int term);
  int word(Word bits) { return add({.number = bits}); }
  int access(Op op, Place place, int half, int operand);
  Value cast(Value value, DType from, DType to);
  Value select(int condition, Value a, Value b);

  // These are in integers.cc. Whatever has no instruction on words is done in 64 bits.
  Value long_constant(int64_t number);
  Value with_pairs(Value value, bool is_paired);
  int low_word(Value value);
  Value widened(Value value, DType dtype);
  Value ordered(Value value, DType dtype);
  Value wrapped(Value value, DType dtype);
  Value on_pairs(Op op, Value a, Value b, Word number = 0);
  Value on_integers(dvm::Opcode opcode, DType dtype, Value a, Value b);
  Value integer_to_float(Value value, DType from, DType to);
  Value float_to_integer(int value, DType to);
  void accumulate_integers(Reduction reduction, DType dtype, Value total, Value term);
  Value combine_integers(Reduction reduction, DType dtype, Value total);
  static int64_t neutral_integer(Reduction reduction);

  Walk walk_;
  Launch launch_;
  std::vector<Line> lines_;
  int pass_start_ = 0;
};

}  // namespace npurt::simt
