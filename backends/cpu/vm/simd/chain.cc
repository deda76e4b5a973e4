// Threaded code: each link is a small function that takes the accumulator as arguments, which the calling
// convention keeps in registers, and ends by jumping to the next link's.
#include "backends/cpu/vm/simd/chain.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/chain.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// This uses the above.
#include "backends/cpu/vm/simd/chain_ops.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

// A block is a few lines of 16 elements, which lie along a row or, where rows are short, in consecutive rows.
constexpr int kLine = 16;
constexpr int kPerLine = kLine / hn::MaxLanes(D());
constexpr int kLines = 8 / kPerLine;
constexpr int kBlock = kLines * kLine;

constexpr int64_t kBytes = sizeof(float);

// Blocks follow one another in a run, along a row or down the rows. `offset` is where the block lies in an
// operand that is contiguous along the run.
struct Step;
using StepFunction = void (*)(const Step*, int64_t offset, V, V, V, V, V, V, V, V);

// How an operand's block lies in memory. The first two need the least arithmetic to reach.
enum class Form { kContiguous, kScalar, kLines, kScalarPerLine };

// A link with its operand. A select's second operand takes a step of its own. Strides count bytes.
struct Step {
  StepFunction function;
  std::byte* data;      // At the start of the run.
  int64_t offset_mask;  // 0 for a temporary.
  int64_t line_stride;
  int64_t row_stride;
  int64_t run_stride;
};

template <Form kForm>
struct Operand {
  HWY_INLINE Operand(const Step* step, int64_t offset) : first(step->data), line_stride(step->line_stride) {
    if (kForm == Form::kContiguous) first = opaque(first + (offset & step->offset_mask));
    if (kForm < Form::kLines) return;
    first = opaque(first + (offset >> std::countr_zero<uint64_t>(kLine * kBytes)) * step->row_stride);
    third = opaque(first + 2 * line_stride);
  }

  // With two bases, one addressing mode reaches each line; left to itself, GCC spends registers on more.
  static HWY_INLINE std::byte* opaque(std::byte* pointer) {
    asm("" : "+r"(pointer));
    return pointer;
  }

  HWY_INLINE std::byte* line(int vector) const {
    const int index = vector / kPerLine;
    if (kForm == Form::kScalar) return first;
    if (kForm == Form::kContiguous) return first + index * (kLine * kBytes);
    return (index % 4 < 2 ? first : third) + (index % 2 + index / 4 * 4) * line_stride;
  }
  HWY_INLINE float* place(int vector) const {
    return reinterpret_cast<float*>(line(vector)) + vector % kPerLine * hn::MaxLanes(D());
  }
  HWY_INLINE V get(int vector) const {
    if (kForm == Form::kContiguous || kForm == Form::kLines) return hn::LoadU(D(), place(vector));
    float element = 0;  // The bits may be an integer's.
    std::memcpy(&element, line(vector), sizeof(element));
    return hn::Set(D(), element);
  }

  std::byte* first;
  int64_t line_stride;
  std::byte* third = nullptr;
};

// The compiler moves no work across this. It interleaves what lies between two of them, and more than four
// vectors of a long function would not fit the registers.
HWY_INLINE void fence(V& a, V& b, V& c, V& d) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(a.raw), "+v"(b.raw), "+v"(c.raw), "+v"(d.raw));
#endif
}

// Code(step, offset)(j, x) gives the accumulator's new vector j.
template <class Code>
HWY_INLINE void run_code(const Step* step, int64_t offset, V& a, V& b, V& c, V& d, V& e, V& f, V& g, V& h) {
  const Code code{step, offset};
  a = code(0, a), b = code(1, b), c = code(2, c), d = code(3, d);
  fence(a, b, c, d);
  fence(e, f, g, h);
  e = code(4, e), f = code(5, f), g = code(6, g), h = code(7, h);
}

// In place of a step's code, these end the chain and pass over the step.
struct Stop;
struct Skip;

// Runs one step for each of the codes, and jumps to the next.
template <class Code, class... Rest>
HWY_INLINE void run_codes(const Step* step, int64_t offset, V a, V b, V c, V d, V e, V f, V g, V h) {
  if constexpr (!std::is_same_v<Code, Stop>) {
    if constexpr (!std::is_same_v<Code, Skip>) run_code<Code>(step, offset, a, b, c, d, e, f, g, h);
    if constexpr (sizeof...(Rest) > 0) {
      run_codes<Rest...>(step + 1, offset, a, b, c, d, e, f, g, h);
    } else {
      step[1].function(step + 1, offset, a, b, c, d, e, f, g, h);
    }
  }
}

template <class... Codes>
void run_step(const Step* step, int64_t offset, V a, V b, V c, V d, V e, V f, V g, V h) {
  run_codes<Codes...>(step, offset, a, b, c, d, e, f, g, h);
}

template <class T>
HWY_INLINE auto as(V x) {
  return hn::BitCast(hn::Rebind<T, D>(), x);
}

template <Opcode kOp, class T>
struct Unary {
  HWY_INLINE Unary(const Step* /*step*/, int64_t /*offset*/) {}
  HWY_INLINE V operator()(int /*j*/, V x) const { return as_floats(apply<kOp>(as<T>(x))); }
};

struct NormalExp {
  HWY_INLINE NormalExp(const Step* /*step*/, int64_t /*offset*/) {}
  HWY_INLINE V operator()(int /*j*/, V x) const { return normal_exp(x); }
};

template <Opcode kOp, class T, bool kReversed, Form kForm>
struct Binary {
  HWY_INLINE Binary(const Step* step, int64_t offset) : operand(step, offset) {}
  HWY_INLINE V operator()(int j, V x) const {
    const auto other = as<T>(operand.get(j));
    return as_floats(kReversed ? apply<kOp>(other, as<T>(x)) : apply<kOp>(as<T>(x), other));
  }
  Operand<kForm> operand;
};

// A maximum or minimum with a scalar that is known to be a number.
template <Opcode kOp>
struct Bound {
  HWY_INLINE Bound(const Step* step, int64_t offset) : bound(Operand<Form::kScalar>(step, offset).get(0)) {}
  HWY_INLINE V operator()(int /*j*/, V x) const {
    return kOp == Opcode::kMaximum ? at_least(x, bound) : at_most(x, bound);
  }
  V bound;
};

template <Form kForm, bool kStreams = false>
struct Store {
  HWY_INLINE Store(const Step* step, int64_t offset) : operand(step, offset) {}
  HWY_INLINE V operator()(int j, V x) const {
    kStreams ? hn::Stream(x, D(), operand.place(j)) : hn::StoreU(x, D(), operand.place(j));
    return x;
  }
  Operand<kForm> operand;
};

template <Form kIfTrue, Form kIfFalse>
struct Select {
  HWY_INLINE Select(const Step* step, int64_t offset) : if_true(step, offset), if_false(step + 1, offset) {}
  HWY_INLINE V operator()(int j, V x) const {
    const auto is_false = hn::RebindMask(D(), hn::Eq(as_ints(x), hn::Zero(hn::RebindToSigned<D>())));
    return hn::IfThenElse(is_false, if_false.get(j), if_true.get(j));
  }
  Operand<kIfTrue> if_true;
  Operand<kIfFalse> if_false;
};

// Most blocks hold no number near the ends of the range, and the result is the same either way.
void run_exp(const Step* step, int64_t offset, V a, V b, V c, V d, V e, V f, V g, V h) {
  const auto larger = [](V x, V y) { return hn::Max(as_ints(hn::Abs(x)), as_ints(hn::Abs(y))); };
  const auto largest = hn::Max(hn::Max(larger(a, b), larger(c, d)), hn::Max(larger(e, f), larger(g, h)));
  if (hn::AllTrue(hn::RebindToSigned<D>(), hn::Lt(largest, as_ints(splat(a, kNormalExpRange)))))
    return run_step<NormalExp>(step, offset, a, b, c, d, e, f, g, h);
  run_step<Unary<Opcode::kExp, float>>(step, offset, a, b, c, d, e, f, g, h);
}

template <Opcode kOp, class T = float>
constexpr StepFunction kUnary = run_step<Unary<kOp, T>>;

// choose(form) with the form as a constant.
template <class Choose>
StepFunction for_form(Form form, Choose choose) {
  using enum Form;
  if (form == kContiguous) return choose(std::integral_constant<Form, kContiguous>());
  if (form == kScalar) return choose(std::integral_constant<Form, kScalar>());
  if (form == kLines) return choose(std::integral_constant<Form, kLines>());
  return choose(std::integral_constant<Form, kScalarPerLine>());
}

template <Opcode kOp, class T, bool kReversed = false>
StepFunction binary(Form form) {
  return for_form(form,
                  [](auto known) -> StepFunction { return run_step<Binary<kOp, T, kReversed, known()>>; });
}

template <Opcode kOp, bool kReversed = false>
StepFunction numeric(const Link& link, Form form) {
  return link.floats ? binary<kOp, float, kReversed>(form) : binary<kOp, int32_t, kReversed>(form);
}

template <Opcode kOp>
StepFunction extremum(const Link& link, Form form) {
  return link.is_number && form == Form::kScalar ? run_step<Bound<kOp>> : numeric<kOp>(link, form);
}

StepFunction select(Form if_true, Form if_false) {
  return for_form(if_true, [&](auto first) {
    return for_form(if_false, [](auto second) -> StepFunction {
      return run_step<Select<decltype(first)::value, second()>, Skip>;
    });
  });
}

StepFunction step_function(const Link& link, Form form, Form second) {
  using enum Opcode;
  // clang-format off
  switch (link.opcode) {
    case kLoad: return binary<kLoad, float>(form);
    case kStore: return form == Form::kLines ? run_step<Store<Form::kLines>> : run_step<Store<Form::kContiguous>>;
    case kAdd: return numeric<kAdd>(link, form);
    case kSub: return link.reversed ? numeric<kSub, true>(link, form) : numeric<kSub>(link, form);
    case kMul: return link.operand == Link::kAccumulator ? kUnary<kMul> : numeric<kMul>(link, form);
    case kDiv: return link.reversed ? binary<kDiv, float, true>(form) : binary<kDiv, float>(form);
    case kMaximum: return extremum<kMaximum>(link, form);
    case kMinimum: return extremum<kMinimum>(link, form);
    case kNeg: return link.floats ? kUnary<kNeg> : kUnary<kNeg, int32_t>;
    case kAbs: return link.floats ? kUnary<kAbs> : kUnary<kAbs, int32_t>;
    case kExp: return run_exp;
#define NPURT_ROW(Name, name) case k##Name: return kUnary<k##Name>;
    NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
    case kLess:
    case kGreater: return (link.opcode == kGreater) != link.reversed ? numeric<kLess, true>(link, form) : numeric<kLess>(link, form);
    case kLessEqual:
    case kGreaterEqual: return (link.opcode == kGreaterEqual) != link.reversed ? numeric<kLessEqual, true>(link, form) : numeric<kLessEqual>(link, form);
    case kEqual: return numeric<kEqual>(link, form);
    case kIsNan: return kUnary<kIsNan>;
    case kIsFinite: return kUnary<kIsFinite>;
    case kAnd: return binary<kAnd, int32_t>(form);
    case kOr: return binary<kOr, int32_t>(form);
    case kXor: return binary<kXor, int32_t>(form);
    case kNot: return kUnary<kNot, int32_t>;
    case kSelect: return select(form, second);
    default: fail(ErrorCode::kInternal, "opcode {} cannot be in a chain", static_cast<int>(link.opcode));
  }
  // clang-format on
}

// A jump with several targets takes longer than a cheap link does, so the commonest links run in pairs.
template <class... Codes>
struct Pairs {
  static constexpr size_t kCount = sizeof...(Codes);
  static constexpr std::array<StepFunction, kCount> kAlone{run_step<Codes>...};
  template <class First>
  static constexpr std::array<StepFunction, kCount> kAfter{run_step<First, Codes>...};
  static constexpr std::array<std::array<StepFunction, kCount>, kCount> kPaired{kAfter<Codes>...};

  static size_t find(const Step* step) {
    return std::find(kAlone.begin(), kAlone.end(), step->function) - kAlone.begin();
  }

  static void join(Step* step, const Step* end) {
    for (; step + 1 < end; ++step) {
      const size_t first = find(step);
      if (const size_t second = first < kCount ? find(step + 1) : kCount; second < kCount)
        step++->function = kPaired[first][second];
    }
  }
};

template <Opcode kOp, Form kForm = Form::kContiguous>
using Plain = Binary<kOp, float, false, kForm>;
using CommonPairs =
    Pairs<Plain<Opcode::kMul>, Plain<Opcode::kAdd>, Plain<Opcode::kSub>, Plain<Opcode::kMul, Form::kScalar>,
          Plain<Opcode::kAdd, Form::kScalar>, Plain<Opcode::kSub, Form::kScalar>, Bound<Opcode::kMaximum>,
          Plain<Opcode::kLoad>, Store<Form::kContiguous>>;

HWY_INLINE void prefetch(Lookahead& ahead) {
  if (ahead.count == 0) return;
  Lookahead::Range& range = ahead.ranges[ahead.count - 1];
  const std::byte* next = range.next;
  for (int line = ahead.lines_per_64 * kBlock / 64; line > 0; --line, next += 64)
    __builtin_prefetch(next, 0, 2);
  range.next = next;
  if (next >= range.end) --ahead.count;
}

// Lines go along the rows unless going down them wastes less. Where neither fits, all are the same line.
enum class Direction { kAlong, kDown, kOneLine };

Direction direction_of(const ChainArgs& args) {
  if (args.outer < kLines) return args.inner < kBlock ? Direction::kOneLine : Direction::kAlong;
  return args.inner >= kBlock && args.outer * ceil_div(args.inner, kBlock) <=
                                     ceil_div(args.outer, kLines) * ceil_div(args.inner, kLine)
             ? Direction::kAlong
             : Direction::kDown;
}

Form form_of(const TileOperand& tile, Direction direction) {
  if (tile.step == 0) {
    return direction == Direction::kAlong || tile.stride == 0 ? Form::kScalar : Form::kScalarPerLine;
  }
  return direction == Direction::kAlong || (direction == Direction::kDown && tile.stride == kLine)
             ? Form::kContiguous
             : Form::kLines;
}

// Stores that pass by the cache must fill whole lines of it.
bool can_stream(const ChainArgs& args, size_t output) {
  const TileOperand& tile = args.operands[output];
  return args.streams && reinterpret_cast<uintptr_t>(tile.data) % (kLine * kBytes) == 0 &&
         tile.stride % kLine == 0 && args.inner % kLine == 0;
}

// Returns the last step, which stops.
Step* link_steps(const ChainArgs& args, Direction direction, float* temporaries, Step* step) {
  const auto locate = [&](size_t index) {
    if (index >= args.operands.size()) {
      const size_t number = index == Link::kAccumulator ? 0 : index - args.operands.size();
      *step++ = {.data = reinterpret_cast<std::byte*>(temporaries + number * kBlock)};
      return Form::kContiguous;
    }
    const TileOperand& tile = args.operands[index];
    *step++ = {.data = const_cast<std::byte*>(tile.data),
               .offset_mask = -1,
               .line_stride = direction == Direction::kDown ? tile.stride * kBytes : 0,
               .row_stride = tile.stride * kBytes,
               .run_stride = (direction == Direction::kAlong ? tile.stride : tile.step) * kBytes};
    return form_of(tile, direction);
  };
  for (const Link& link : args.links) {
    Step* const own = step;
    const Form form = locate(link.operand);
    own->function = step_function(link, form, link.opcode == Opcode::kSelect ? locate(link.second) : form);
    if (&link == &args.links.back() && own->function == run_step<Store<Form::kContiguous>>) {
      own->function = can_stream(args, link.operand) ? run_step<Store<Form::kContiguous, true>, Stop>
                                                     : run_step<Store<Form::kContiguous>, Stop>;
    }
  }
  step->function = run_step<Stop>;
  return step;
}

// The last block of a run, and the last run, overlap those before them.
void run_blocks(const ChainArgs& args) {
  const Direction direction = direction_of(args);
  Step steps[kMaxChainOperands + 1];
  HWY_ALIGN float temporaries[kMaxChainOperands / 4 * kBlock];
  Step* const end = link_steps(args, direction, temporaries, steps);

  const bool along = direction == Direction::kAlong;
  const int64_t block_bytes = (direction == Direction::kOneLine ? kLine : kBlock) * kBytes;
  const int64_t last_offset = (along ? args.inner : args.outer * kLine) * kBytes - block_bytes;
  // The usual first link is done here, which saves a jump.
  const bool loads = steps->function == run_step<Plain<Opcode::kLoad>>;
  CommonPairs::join(loads ? steps + 1 : steps, end);
  for (int64_t left = along ? args.outer - 1 : args.inner - kLine;;) {
    for (int64_t offset = 0; offset < last_offset + block_bytes; offset += block_bytes) {
      if (args.lookahead != nullptr) prefetch(*args.lookahead);
      const int64_t at = std::min(offset, last_offset);
      const V zero = hn::Zero(D());
      if (loads) {
        run_codes<Plain<Opcode::kLoad>>(steps, at, zero, zero, zero, zero, zero, zero, zero, zero);
      } else {
        steps->function(steps, at, zero, zero, zero, zero, zero, zero, zero, zero);
      }
    }
    if (left == 0) return;
    const int64_t advance = along ? 1 : std::min<int64_t>(left, kLine);
    for (Step* step = steps; step != end; ++step) step->data += advance * step->run_stride;
    left -= advance;
  }
}

// Rows shorter than a line go through buffers, a line of the tile's elements at a time.
void run_short_rows(const ChainArgs& args) {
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

void run_chain(const ChainArgs& args) { (args.inner < kLine ? run_short_rows : run_blocks)(args); }

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

ChainFunction chain_function(Isa isa) { return NPURT_FOR_ISA(isa, run_chain); }

}  // namespace npurt::cpu
#endif
