// The steps of a chain: how each reaches its operand, and its code for a block. Compiled once for each
// target, after vector_math.h, so it has no include guard.
#include <hwy/highway.h>

#include <bit>
#include <cstddef>
#include <cstring>
#include <type_traits>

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
HWY_INLINE void fence([[maybe_unused]] V& a, [[maybe_unused]] V& b, [[maybe_unused]] V& c,
                      [[maybe_unused]] V& d) {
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

struct SoftmaxWeight {
  HWY_INLINE SoftmaxWeight(const Step* /*step*/, int64_t /*offset*/) {}
  HWY_INLINE V operator()(int /*j*/, V x) const { return softmax_weight(x); }
};

struct HardSwish {
  HWY_INLINE HardSwish(const Step* step, int64_t /*offset*/)
      : slope(number(step, 0)),
        intercept(number(step, 1)),
        lowest(number(step, 2)),
        highest(number(step, 3)) {}
  static HWY_INLINE V number(const Step* step, int index) {
    return hn::Set(D(), reinterpret_cast<const float*>(step->data)[index]);
  }
  HWY_INLINE V operator()(int /*j*/, V x) const {
    return hn::Mul(x, at_most(at_least(hn::Add(hn::Mul(x, slope), intercept), lowest), highest));
  }
  V slope;
  V intercept;
  V lowest;
  V highest;
};

template <Form kForm>
struct LeakyRelu {
  HWY_INLINE LeakyRelu(const Step* step, int64_t offset) : slope(step, offset) {}
  HWY_INLINE V operator()(int j, V x) const {
    return hn::IfThenElse(hn::Lt(x, hn::Zero(D())), hn::Mul(x, slope.get(j)), x);
  }
  Operand<kForm> slope;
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

}  // namespace
}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
