// Threaded code: each link is a small function that takes the accumulator as arguments, which the calling
// convention keeps in registers, and ends by jumping to the next link's. The commonest chains are loops
// of their own.
#include "backends/cpu/vm/simd/chain.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/vm/simd/chain.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/vector_math.h"
// This uses the above.
#include "backends/cpu/vm/simd/chain_steps.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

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

template <Opcode kOp, bool kReversed = false, class T = float>
StepFunction binary(Form form) {
  return for_form(form,
                  [](auto known) -> StepFunction { return run_step<Binary<kOp, T, kReversed, known()>>; });
}

template <Opcode kOp>
StepFunction ordered(bool reversed, Form form) {
  return reversed ? binary<kOp, true>(form) : binary<kOp>(form);
}

template <Opcode kOp>
StepFunction extremum(const Link& link, Form form) {
  return link.operand == Link::kNumber ? run_step<Bound<kOp>> : binary<kOp>(form);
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
  if (link.idiom == Idiom::kHardSwish) return run_step<HardSwish>;
  if (link.idiom == Idiom::kSoftmaxWeight) return run_step<SoftmaxWeight>;
  if (link.idiom == Idiom::kLeakyRelu)
    return for_form(form, [](auto known) -> StepFunction { return run_step<LeakyRelu<known()>>; });
  // clang-format off
  switch (link.opcode) {
    case kLoad: return binary<kLoad>(form);
    case kStore: return form == Form::kLines ? run_step<Store<Form::kLines>> : run_step<Store<Form::kContiguous>>;
    case kAdd: return binary<kAdd>(form);
    case kSub: return ordered<kSub>(link.reversed, form);
    case kMul: return link.operand == Link::kAccumulator ? kUnary<kMul> : binary<kMul>(form);
    case kDiv: return ordered<kDiv>(link.reversed, form);
    case kMaximum: return extremum<kMaximum>(link, form);
    case kMinimum: return extremum<kMinimum>(link, form);
    case kNeg: return kUnary<kNeg>;
    case kAbs: return kUnary<kAbs>;
    case kExp: return run_exp;
#define NPURT_ROW(Name, name) case k##Name: return kUnary<k##Name>;
    NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
    case kLess:
    case kGreater: return ordered<kLess>((link.opcode == kGreater) != link.reversed, form);
    case kLessEqual:
    case kGreaterEqual: return ordered<kLessEqual>((link.opcode == kGreaterEqual) != link.reversed, form);
    case kEqual: return binary<kEqual>(form);
    case kIsNan: return kUnary<kIsNan>;
    case kIsFinite: return kUnary<kIsFinite>;
    case kAnd: return binary<kAnd, false, int32_t>(form);
    case kOr: return binary<kOr, false, int32_t>(form);
    case kXor: return binary<kXor, false, int32_t>(form);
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
  if (!args.streams) return false;
  const TileOperand& tile = args.operands[output];
  return reinterpret_cast<uintptr_t>(tile.data) % (kLine * kBytes) == 0 && tile.stride % kLine == 0 &&
         args.inner % kLine == 0;
}

// Returns the last step, which stops.
Step* link_steps(const ChainArgs& args, Direction direction, float* temporaries, Step* step) {
  const auto locate = [&](const Link& link, size_t index) {
    if (index == Link::kNumber) {
      *step++ = {.data = reinterpret_cast<std::byte*>(const_cast<float*>(link.numbers.data()))};
      return Form::kScalar;
    }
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
    const Form form = locate(link, link.operand);
    own->function =
        step_function(link, form, link.opcode == Opcode::kSelect ? locate(link, link.second) : form);
  }
  step->function = run_step<Stop>;
  return step;
}

// The last block of a run, and the last run, overlap those before them.
struct Runs {
  Runs(const ChainArgs& args, Direction direction)
      : block_bytes((direction == Direction::kOneLine ? kLine : kBlock) * kBytes),
        last_offset((direction == Direction::kAlong ? args.inner : args.outer * kLine) * kBytes -
                    block_bytes),
        last_run(direction == Direction::kAlong ? args.outer - 1 : args.inner - kLine),
        advance(direction == Direction::kAlong ? 1 : kLine),
        lookahead(args.lookahead) {}

  // Calls body(offset) for each block, with the steps at the start of its run.
  template <class Body>
  HWY_INLINE void walk(Step* steps, size_t count, const Body& body) const {
    for (int64_t left = last_run;;) {
      for (int64_t offset = 0; offset < last_offset + block_bytes; offset += block_bytes) {
        if (lookahead != nullptr) prefetch(*lookahead);
        body(std::min(offset, last_offset));
      }
      if (left == 0) return;
      const int64_t moved = std::min(left, advance);
      _Pragma("GCC unroll 6") for (size_t k = 0; k < count; ++k) steps[k].data += moved * steps[k].run_stride;
      left -= moved;
    }
  }

  int64_t block_bytes;
  int64_t last_offset;
  int64_t last_run;
  int64_t advance;
  Lookahead* lookahead;
};

// A whole chain as one loop. It has no jumps, and with four vectors at a time there is room in the registers
// for its constants.
template <class... Codes>
struct Loop {
  template <size_t... kIndex>
  static HWY_INLINE void run_block(const Step* steps, int64_t offset,
                                   std::index_sequence<kIndex...> /*codes*/) {
    const auto run_half = [](int first, const Codes&... codes) HWY_ATTR __attribute__((always_inline)) {
      V a = hn::Zero(D()), b = a, c = a, d = a;
      ((a = codes(first, a), b = codes(first + 1, b), c = codes(first + 2, c), d = codes(first + 3, d)), ...);
    };
    run_half(0, Codes(steps + kIndex, offset)...);
    run_half(4, Codes(steps + kIndex, offset)...);
  }

  static void run(const Step* shared, const Runs& shared_runs) {
    // Local copies, which the stores cannot alias.
    const Runs runs = shared_runs;
    Step steps[sizeof...(Codes)];
    NPURT_UNROLLED for (size_t k = 0; k < sizeof...(Codes); ++k) {
      steps[k] = {
          nullptr, shared[k].data, -1, shared[k].line_stride, shared[k].row_stride, shared[k].run_stride};
    }
    runs.walk(
        steps, sizeof...(Codes), [&](int64_t offset) HWY_ATTR __attribute__((always_inline)) {
          run_block(steps, offset, std::index_sequence_for<Codes...>());
        });
  }
};

struct LoopRow {
  std::array<StepFunction, 6> steps;
  void (*run)(const Step*, const Runs&);
};

template <Form kEnds, class... Codes>
constexpr LoopRow kLoop{{run_step<Plain<Opcode::kLoad, kEnds>>, run_step<Codes>..., run_step<Store<kEnds>>},
                        Loop<Plain<Opcode::kLoad, kEnds>, Codes..., Store<kEnds>>::run};

constexpr auto kLoops = [] {
  using enum Form;
  using enum Opcode;
  using Silu = Unary<kSilu, float>;
  using Gelu = Unary<kGelu, float>;
  using GeluTanh = Unary<kGeluTanh, float>;
  using Scale = Plain<kMul, kLines>;
  using Shift = Plain<kAdd, kLines>;
  // clang-format off
  return std::array{
      // Activations, after a bias or before a residual.
      kLoop<kContiguous, Silu>,
      kLoop<kContiguous, HardSwish>,
      kLoop<kContiguous, Gelu>,
      kLoop<kContiguous, LeakyRelu<kScalar>>,
      kLoop<kContiguous, Plain<kAdd>, Silu>,
      kLoop<kContiguous, Plain<kAdd>, Gelu>,
      kLoop<kContiguous, Plain<kAdd>, GeluTanh>,
      kLoop<kContiguous, Silu, Plain<kAdd>>,
      // With a number for each channel of a block.
      kLoop<kContiguous, LeakyRelu<kLines>>,
      kLoop<kContiguous, Scale>,
      kLoop<kContiguous, Scale, Shift>,
      kLoop<kContiguous, Scale, Shift, Bound<kMaximum>>,
      kLoop<kContiguous, Scale, Shift, Silu>,
      // The passes of a softmax and of a norm, along rows and down short ones.
      kLoop<kContiguous, Plain<kSub, kScalar>, SoftmaxWeight>,
      kLoop<kContiguous, Plain<kSub, kScalar>>,
      kLoop<kContiguous, Plain<kMul, kScalar>>,
      kLoop<kContiguous, Plain<kMul, kScalar>, Plain<kMul>>,
      kLoop<kContiguous, Plain<kMul, kScalar>, Plain<kMul>, Plain<kAdd>>,
      kLoop<kLines, Plain<kSub, kScalarPerLine>, SoftmaxWeight>,
      kLoop<kLines, Plain<kSub, kScalarPerLine>>,
      kLoop<kLines, Plain<kMul, kScalarPerLine>>,
      kLoop<kLines, Plain<kMul, kScalarPerLine>, Scale>,
      kLoop<kLines, Plain<kMul, kScalarPerLine>, Scale, Shift>};
  // clang-format on
}();

// Null where there is none. None of them has a temporary, since only its last step stores.
const LoopRow* find_loop(const Step* steps, size_t count) {
  for (const LoopRow& loop : kLoops) {
    if (loop.steps[1] != steps[1].function || count >= loop.steps.size() || loop.steps[count] != nullptr)
      continue;
    size_t same = 0;
    while (same < count && loop.steps[same] == steps[same].function) ++same;
    if (same == count) return &loop;
  }
  return nullptr;
}

void run_blocks(const ChainArgs& args) {
  const Direction direction = direction_of(args);
  const Runs runs(args, direction);
  Step steps[kMaxChainOperands + 1];
  HWY_ALIGN float temporaries[kMaxChainOperands / 4 * kBlock];
  Step* const end = link_steps(args, direction, temporaries, steps);
  const bool ends_in_store = end[-1].function == run_step<Store<Form::kContiguous>>;
  if (ends_in_store && can_stream(args, args.links.back().operand)) {
    end[-1].function = run_step<Store<Form::kContiguous, true>, Stop>;
  } else if (const LoopRow* loop = find_loop(steps, end - steps)) {
    return loop->run(steps, runs);
  } else if (ends_in_store) {
    end[-1].function = run_step<Store<Form::kContiguous>, Stop>;
  }

  // The usual first link is done here, which saves a jump.
  const bool loads = steps->function == run_step<Plain<Opcode::kLoad>>;
  CommonPairs::join(loads ? steps + 1 : steps, end);
  runs.walk(steps, end - steps, [&](int64_t offset) HWY_ATTR {
    const V zero = hn::Zero(D());
    if (loads) {
      run_codes<Plain<Opcode::kLoad>>(steps, offset, zero, zero, zero, zero, zero, zero, zero, zero);
    } else {
      steps->function(steps, offset, zero, zero, zero, zero, zero, zero, zero, zero);
    }
  });
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  // GCC leaves this out behind calls that pass vectors. The caller's SSE code would then stall for hundreds
  // of cycles.
  _mm256_zeroupper();
#endif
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
