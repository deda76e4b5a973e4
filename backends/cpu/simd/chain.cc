// Threaded code: each link is a small function that takes the accumulator as arguments, which the calling
// convention keeps in registers, and ends by jumping to the next link's.
#include "backends/cpu/simd/chain.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector_math.h"
// This uses the above.
#include "backends/cpu/simd/chain_ops.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

// A block is a few lines of 16 elements, which lie along a row or, in a narrow tile, in consecutive rows.
constexpr int kLine = 16;
constexpr int kPerLine = kLine / hn::MaxLanes(D());
constexpr int kLines = 8 / kPerLine;
constexpr int kBlock = kLines * kLine;

constexpr int64_t kBytes = sizeof(float);

struct Step;
using StepFunction = void (*)(const Step*, int64_t row, int64_t column, V, V, V, V, V, V, V, V);

// A link with its operand. A select's second operand takes a step of its own. Strides and columns count
// bytes.
struct Step {
  StepFunction function;
  std::byte* data;
  int64_t row_stride;
  int64_t column_mask;  // 0 where the block's column does not matter.
  int64_t line_stride;
};

struct Operand {
  HWY_INLINE Operand(const Step* step, int64_t row, int64_t column)
      : first(opaque(step->data + row * step->row_stride + (column & step->column_mask))),
        line_stride(step->line_stride),
        third(opaque(first + 2 * line_stride)) {}

  // With two bases, one addressing mode reaches each line; left to itself, GCC spends registers on more.
  static HWY_INLINE std::byte* opaque(std::byte* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
  }

  HWY_INLINE std::byte* line(int vector) const {
    const int index = vector / kPerLine;
    return (index % 4 < 2 ? first : third) + (index % 2 + index / 4 * 4) * line_stride;
  }
  HWY_INLINE float* place(int vector) const {
    return reinterpret_cast<float*>(line(vector)) + vector % kPerLine * hn::MaxLanes(D());
  }

  // A scalar has one element for each line.
  template <bool kScalar>
  HWY_INLINE V get(int vector) const {
    if (!kScalar) return hn::LoadU(D(), place(vector));
    float element = 0;  // The bits may be an integer's.
    std::memcpy(&element, line(vector), sizeof(element));
    return hn::Set(D(), element);
  }

  std::byte* first;
  int64_t line_stride;
  std::byte* third;
};

// code(j, x) gives the accumulator's new vector j.
template <class Code, int kSteps = 1>
void run_step(const Step* step, int64_t row, int64_t column, V a, V b, V c, V d, V e, V f, V g, V h) {
  Code code{step, row, column};
  const Step* next = step + kSteps;
  a = code(0, a), b = code(1, b), c = code(2, c), d = code(3, d);
  e = code(4, e), f = code(5, f), g = code(6, g), h = code(7, h);
  next->function(next, row, column, a, b, c, d, e, f, g, h);
}

void stop(const Step* /*step*/, int64_t /*row*/, int64_t /*column*/, V, V, V, V, V, V, V, V) {
}  // NOLINT(readability-named-parameter)

template <class T>
HWY_INLINE auto as(V x) {
  return hn::BitCast(hn::Rebind<T, D>(), x);
}

template <Opcode kOp, class T>
struct Unary {
  HWY_INLINE Unary(const Step* /*step*/, int64_t /*row*/, int64_t /*column*/) {}
  HWY_INLINE V operator()(int /*j*/, V x) const { return as_floats(apply<kOp>(as<T>(x))); }
};

template <Opcode kOp, class T, bool kReversed, bool kScalar>
struct Binary : Operand {
  HWY_INLINE Binary(const Step* step, int64_t row, int64_t column) : Operand(step, row, column) {}
  HWY_INLINE V operator()(int j, V x) const {
    const auto other = as<T>(get<kScalar>(j));
    return as_floats(kReversed ? apply<kOp>(other, as<T>(x)) : apply<kOp>(as<T>(x), other));
  }
};

struct Store : Operand {
  HWY_INLINE Store(const Step* step, int64_t row, int64_t column) : Operand(step, row, column) {}
  HWY_INLINE V operator()(int j, V x) const {
    hn::StoreU(x, D(), place(j));
    return x;
  }
};

template <bool kScalarIfTrue, bool kScalarIfFalse>
struct Select {
  HWY_INLINE Select(const Step* step, int64_t row, int64_t column)
      : if_true(step, row, column), if_false(step + 1, row, column) {}
  HWY_INLINE V operator()(int j, V x) const {
    const auto is_false = hn::RebindMask(D(), hn::Eq(as_ints(x), hn::Zero(hn::RebindToSigned<D>())));
    return hn::IfThenElse(is_false, if_false.get<kScalarIfFalse>(j), if_true.get<kScalarIfTrue>(j));
  }
  Operand if_true;
  Operand if_false;
};

template <Opcode kOp, class T = float>
constexpr StepFunction kUnary = run_step<Unary<kOp, T>>;

template <Opcode kOp, class T, bool kReversed = false>
StepFunction binary(bool scalar) {
  return scalar ? run_step<Binary<kOp, T, kReversed, true>> : run_step<Binary<kOp, T, kReversed, false>>;
}

template <Opcode kOp, bool kReversed = false>
StepFunction numeric(const Link& link, bool scalar) {
  return link.floats ? binary<kOp, float, kReversed>(scalar) : binary<kOp, int32_t, kReversed>(scalar);
}

template <bool kScalarIfTrue>
StepFunction select(bool scalar_if_false) {
  return scalar_if_false ? run_step<Select<kScalarIfTrue, true>, 2>
                         : run_step<Select<kScalarIfTrue, false>, 2>;
}

StepFunction step_function(const Link& link, bool scalar, bool second_scalar) {
  using enum Opcode;
  // clang-format off
  switch (link.opcode) {
    case kLoad: return binary<kLoad, float>(scalar);
    case kStore: return run_step<Store>;
    case kAdd: return numeric<kAdd>(link, scalar);
    case kSub: return link.reversed ? numeric<kSub, true>(link, scalar) : numeric<kSub>(link, scalar);
    case kMul: return link.operand == Link::kAccumulator ? kUnary<kMul> : numeric<kMul>(link, scalar);
    case kDiv: return link.reversed ? binary<kDiv, float, true>(scalar) : binary<kDiv, float>(scalar);
    case kMaximum: return numeric<kMaximum>(link, scalar);
    case kMinimum: return numeric<kMinimum>(link, scalar);
    case kNeg: return link.floats ? kUnary<kNeg> : kUnary<kNeg, int32_t>;
    case kAbs: return link.floats ? kUnary<kAbs> : kUnary<kAbs, int32_t>;
    case kSqrt: return kUnary<kSqrt>;
    case kReciprocal: return kUnary<kReciprocal>;
    case kExp: return kUnary<kExp>;
    case kLog: return kUnary<kLog>;
    case kRound: return kUnary<kRound>;
    case kFloor: return kUnary<kFloor>;
    case kCeil: return kUnary<kCeil>;
    case kTrunc: return kUnary<kTrunc>;
    case kSigmoid: return kUnary<kSigmoid>;
    case kTanh: return kUnary<kTanh>;
    case kErf: return kUnary<kErf>;
    case kGelu: return kUnary<kGelu>;
    case kGeluTanh: return kUnary<kGeluTanh>;
    case kSilu: return kUnary<kSilu>;
    case kLess:
    case kGreater: return (link.opcode == kGreater) != link.reversed ? numeric<kLess, true>(link, scalar) : numeric<kLess>(link, scalar);
    case kLessEqual:
    case kGreaterEqual: return (link.opcode == kGreaterEqual) != link.reversed ? numeric<kLessEqual, true>(link, scalar) : numeric<kLessEqual>(link, scalar);
    case kEqual: return numeric<kEqual>(link, scalar);
    case kIsNan: return kUnary<kIsNan>;
    case kIsFinite: return kUnary<kIsFinite>;
    case kAnd: return binary<kAnd, int32_t>(scalar);
    case kOr: return binary<kOr, int32_t>(scalar);
    case kXor: return binary<kXor, int32_t>(scalar);
    case kNot: return kUnary<kNot, int32_t>;
    case kSelect: return scalar ? select<true>(second_scalar) : select<false>(second_scalar);
    default: fail(ErrorCode::kInternal, "opcode {} cannot be in a chain", static_cast<int>(link.opcode));
  }
  // clang-format on
}

HWY_INLINE void prefetch(Lookahead& ahead) {
  if (ahead.count == 0) return;
  Lookahead::Range& range = ahead.ranges[ahead.count - 1];
  const std::byte* next = range.next;
  for (int line = ahead.lines_per_64 * kBlock / 64; line > 0; --line, next += 64)
    __builtin_prefetch(next, 0, 2);
  range.next = next;
  if (next >= range.end) --ahead.count;
}

// The last block of a row, and the last rows of a tile, overlap those before them.
void run_blocks(const ChainArgs& args) {
  // Lines go along the rows unless going down them wastes less. Where neither fits, all are the same line.
  const bool fits_down = args.outer >= kLines;
  const bool along =
      args.inner >= kBlock && (!fits_down || args.outer * ceil_div(args.inner, kBlock) <=
                                                 ceil_div(args.outer, kLines) * ceil_div(args.inner, kLine));
  const bool down = !along && fits_down;

  Step steps[kMaxChainOperands + 1];
  HWY_ALIGN float temporaries[kMaxChainOperands / 4][kBlock];
  const auto locate = [&](size_t index) -> Step {
    if (index == Link::kAccumulator) return {};
    if (index >= args.operands.size())
      return {nullptr, reinterpret_cast<std::byte*>(temporaries[index - args.operands.size()]), 0, 0,
              kLine * kBytes};
    const TileOperand& tile = args.operands[index];
    return {nullptr, const_cast<std::byte*>(tile.data), tile.stride * kBytes, -tile.step,
            (along ? tile.step * kLine : (down ? tile.stride : 0)) * kBytes};
  };
  const auto is_scalar = [&](size_t index) {
    return index < args.operands.size() && args.operands[index].step == 0;
  };
  Step* step = steps;
  for (const Link& link : args.links) {
    *step = locate(link.operand);
    step++->function = step_function(link, is_scalar(link.operand), is_scalar(link.second));
    if (link.opcode == Opcode::kSelect) *step++ = locate(link.second);
  }
  step->function = stop;

  const int64_t rows = down ? kLines : 1;
  const int64_t columns = along ? kBlock : kLine;
  const V zero = hn::Zero(D());
  for (int64_t row = 0; row < args.outer; row += rows) {
    for (int64_t column = 0; column < args.inner; column += columns) {
      if (args.lookahead != nullptr) prefetch(*args.lookahead);
      steps->function(steps, std::min(row, args.outer - rows),
                      std::min(column, args.inner - columns) * kBytes, zero, zero, zero, zero, zero, zero,
                      zero, zero);
    }
  }
}

// Rows shorter than a line go through buffers, a line of the tile's elements at a time.
void run_narrow(const ChainArgs& args) {
  std::array<TileOperand, kMaxChainOperands> operands;
  HWY_ALIGN uint32_t lines[kMaxChainOperands][kLine];
  for (size_t k = 0; k < args.operands.size(); ++k)
    operands[k] = {reinterpret_cast<const std::byte*>(lines[k]), 0, 1};
  for (int64_t first = 0, total = args.outer * args.inner; first < total; first += kLine) {
    const int64_t count = std::min<int64_t>(kLine, total - first);
    const auto move = [&](size_t k, bool is_output) {
      const TileOperand& tile = args.operands[k];
      for (int64_t i = 0, row = first / args.inner, column = first % args.inner; i < count; ++i) {
        auto* element =
            const_cast<std::byte*>(tile.data) + (row * tile.stride + column * tile.step) * sizeof(float);
        std::memcpy(is_output ? static_cast<void*>(element) : &lines[k][i],
                    is_output ? static_cast<void*>(&lines[k][i]) : element, sizeof(float));
        if (++column == args.inner) column = 0, ++row;
      }
    };
    for (size_t k = 0; k < args.inputs; ++k) {
      std::fill_n(lines[k], kLine, 0);
      move(k, false);
    }
    run_blocks({args.links, {operands.data(), args.operands.size()}, args.inputs, 1, kLine});
    for (size_t k = args.inputs; k < args.operands.size(); ++k) move(k, true);
  }
}

}  // namespace

void run_chain(const ChainArgs& args) { (args.inner < kLine ? run_narrow : run_blocks)(args); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ChainFunction chain_function(Isa isa) { return NPURT_FOR_ISA(isa, run_chain); }

}  // namespace npurt::cpu
#endif
