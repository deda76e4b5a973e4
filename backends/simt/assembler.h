// Builds one launch's code on values in SSA form, and then gives them registers.
#pragma once

#include <array>
#include <vector>

#include "backends/simt/lower.h"
#include "backends/simt/walk.h"

namespace npurt::simt {

class Assembler {
 public:
  // One value for a dtype of up to 32 bits; the low and the high word of a wider one.
  struct Value {
    int low = -1;
    int high = -1;
  };

  explicit Assembler(Walk walk) : walk_(std::move(walk)) {}

  const Walk& walk() const { return walk_; }
  size_t size() const { return lines_.size(); }

  Value load(const Place& place);
  void store(const Place& place, Value value);
  int full(DType dtype, double number);
  // Any instruction that is no load, store, constant or reduction. `source` is the first operand's dtype.
  Value apply(const dvm::Instruction& instruction, DType source, const std::array<Value, 3>& operands);

  // A reduction is start(), then accumulate() within a pass, and then finish().
  int start(dvm::Opcode reduction);
  void accumulate(dvm::Opcode reduction, int total, int operand);
  int finish(const dvm::Instruction& reduction, int total, int64_t count);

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
  };

  int add(Instruction instruction, std::array<int, 3> operands = {-1, -1, -1});
  int add(Op op, Type type, int a, int b = -1) { return add({op, type}, {a, b, -1}); }
  int access(Op op, Place place, int half, int operand);
  Value cast(Value value, DType from, DType to);

  Walk walk_;
  Launch launch_;
  std::vector<Line> lines_;
  int pass_start_ = 0;
};

}  // namespace npurt::simt
