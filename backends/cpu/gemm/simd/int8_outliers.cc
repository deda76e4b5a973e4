#include "backends/cpu/gemm/simd/int8_outliers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/gemm/simd/int8_outliers.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/gemm/simd/int8_dots.h"
#include "backends/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace npurt::cpu::HWY_NAMESPACE {
namespace {

using ByteTag = hn::ScalableTag<uint8_t>;
constexpr int64_t kLanes = hn::MaxLanes(IntTag());
constexpr int kPerLine = 16 / kLanes;

template <class D>
HWY_INLINE hn::Vec<D> four_words_of_rows(D d, const uint8_t* a, const int64_t* rows) {
  if constexpr (constexpr int64_t kRows = hn::MaxLanes(D()) / 16; kRows > 1) {
    const hn::Half<D> half;
    return hn::Combine(d, four_words_of_rows(half, a, rows + kRows / 2), four_words_of_rows(half, a, rows));
  } else {
    return hn::LoadU(d, a + rows[0] * kStepDepth);
  }
}

HWY_INLINE Shorts pair_sums(hn::Vec<ByteTag> bytes) {
  return pair_products(hn::BitCast(IntTag(), bytes), hn::Set(IntTag(), 0x01010101));
}

// Stores a line, and returns a bit for each of its words that is too large for the form.
template <DotForm kForm>
HWY_INLINE unsigned pack_line(const uint8_t* a, const int64_t* rows, hn::Vec<ByteTag> center, uint8_t* line,
                              int32_t* row_sums) {
  const hn::RebindToUnsigned<ShortTag> du;
  unsigned flags = 0;
  NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v) {
    auto bytes = four_words_of_rows(ByteTag(), a, rows + v * kLanes / 4);
    Shorts sizes = pair_sums(bytes);
    if constexpr (kForm == DotForm::kQuads) {
      // The second word of a couple answers for both.
      const auto first = hn::ShiftLeft<32>(hn::BitCast(hn::ScalableTag<uint64_t>(), sizes));
      sizes = hn::Add(sizes, hn::BitCast(ShortTag(), first));
    } else if constexpr (kForm == DotForm::kSwappedPairs) {
      const Shorts above = pair_sums(hn::SaturatedSub(bytes, center));
      const Shorts below = pair_sums(hn::SaturatedSub(center, bytes));
      Ints sums = hn::LoadU(IntTag(), row_sums + v * kLanes);
      add_pairs(sums, hn::Sub(above, below));
      hn::StoreU(sums, IntTag(), row_sums + v * kLanes);
      sizes = hn::Max(above, below);
      bytes = hn::Sub(bytes, center);
    }
    hn::StoreU(bytes, ByteTag(), line + v * kLanes * kStepDepth);
    // 256 times -128 fits 16 bits, as does 127 times 255.
    const auto excess =
        hn::SaturatedSub(hn::BitCast(du, sizes), hn::Set(du, kForm == DotForm::kSwappedPairs ? 127 : 256));
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(IntTag(), hn::Gt(hn::BitCast(IntTag(), excess), hn::Zero(IntTag())), bits.data());
    flags |= (kLanes > 8 ? bits[0] | bits[1] << 8 : bits[0]) << v * kLanes;
  }
  return flags;
}

// Returns whether few enough words are too large.
template <DotForm kForm>
bool pack_lines(const SplitArgs args) {
  const auto center = hn::Set(ByteTag(), args.center);
  const int64_t group_bytes = packed_row(4, args.step_count) * kStepDepth;
  const int64_t whole_rows = args.row_count & -4;
  uint16_t* flags = args.flags;
  int64_t found = 0;
  for (int64_t step = 0; step < args.step_count && found <= args.most_words; step += 4) {
    const int64_t* steps = args.steps + step;
    const int64_t words = std::min<int64_t>(args.step_count - step, 4);
    uint8_t* line = args.packed + packed_step(step) * kStepDepth;
    int64_t row = 0;
    if (words == 4 && steps[1] == steps[0] + 1 && steps[2] == steps[0] + 2 && steps[3] == steps[0] + 3) {
      const uint8_t* a = args.a + steps[0] * kStepDepth;
      for (; row < whole_rows; row += 4, line += group_bytes) {
        const unsigned large = pack_line<kForm>(a, args.rows + row, center, line, args.row_starts + row * 4);
        found += std::popcount(large);
        *flags++ = large;
      }
    }
    // Other lines are gathered word by word, and filled with what counts for nothing.
    uint8_t* to = line;
    for (int64_t first = row; first < args.row_count; first += 4, to += group_bytes) {
      NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v)
          hn::StoreU(center, ByteTag(), to + v * kLanes * kStepDepth);
      const int64_t rows = std::min<int64_t>(args.row_count - first, 4);
      for (int64_t word = 0; word < words; ++word) {
        const uint8_t* a = args.a + steps[word] * kStepDepth;
        NPURT_UNROLLED for (int64_t i = 0; i < 4; ++i) {
          if (i < rows)
            std::memcpy(to + i * 16 + word * kStepDepth, a + args.rows[first + i] * kStepDepth, kStepDepth);
        }
      }
    }
    for (; row < args.row_count; row += 4, line += group_bytes) {
      static constexpr int64_t kInPlace[] = {0, 4, 8, 12};
      const unsigned large = pack_line<kForm>(line, kInPlace, center, line, args.row_starts + row * 4);
      found += std::popcount(large);
      *flags++ = large;
    }
  }
  return found <= args.most_words;
}

// Leaves in a packed word what the form takes, and appends the rest.
HWY_INLINE Outlier* take_out(const SplitArgs& args, int64_t row, int64_t step, uint8_t* word, Outlier* next) {
  const hn::FixedTag<int32_t, 4> d;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  const bool is_swapped = args.form == DotForm::kSwappedPairs;
  const auto lowest = hn::Set(d, -64);
  const auto highest = hn::Set(d, is_swapped ? 64 : 128);
  const auto to_bytes = [&](hn::Vec<decltype(d)> x, void* bytes) HWY_ATTR {
    hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), x)), d8,
               static_cast<uint8_t*>(bytes));
  };
  auto rest = hn::Sub(hn::PromoteTo(d, hn::Add(hn::LoadU(d8, word), hn::Set(d8, args.center))),
                      hn::Set(d, args.center));
  const int32_t keeps = args.form == DotForm::kQuads && step % 2 == 1 ? 0 : -1;
  auto part = hn::And(hn::Min(hn::Max(rest, lowest), highest), hn::Set(d, keeps));
  to_bytes(part, word);
  // Two parts hold any rest. There is no branch, since none could be predicted.
  NPURT_UNROLLED for (int i = 0; i < 2; ++i) {
    rest = hn::Sub(rest, part);
    part = hn::Min(hn::Max(rest, lowest), highest);
    int32_t bytes = 0;
    to_bytes(part, &bytes);
    *next = {bytes, static_cast<uint16_t>(row), static_cast<uint16_t>(step)};
    next += bytes != 0 ? 1 : 0;
  }
  return next;
}

int64_t split(const SplitArgs& shared) {
  const SplitArgs args = shared;  // A local copy, which the stores cannot alias.
  const int64_t groups = (args.row_count + 3) / 4;
  if (args.form == DotForm::kSwappedPairs) {
    std::fill_n(args.row_starts, groups * 16, 0);
    if (!pack_lines<DotForm::kSwappedPairs>(args)) return -1;
    for (int64_t row = 0; row < args.row_count; ++row) {
      const int32_t* sums = args.row_starts + row * 4;
      args.row_starts[row] = -128 * (sums[0] + sums[1] + sums[2] + sums[3]);
    }
  } else if (!(args.form == DotForm::kQuads ? pack_lines<DotForm::kQuads>(args)
                                            : pack_lines<DotForm::kPairs>(args))) {
    return -1;
  }
  Outlier* next = args.outliers;
  const uint16_t* flags = args.flags;
  for (int64_t first_step = 0; first_step < args.step_count; first_step += 4, flags += groups) {
    for (int64_t group = 0; group < groups; group += 4) {
      uint64_t large = 0;
      std::memcpy(&large, flags + group, sizeof(large));
      if (groups - group < 4) large &= (uint64_t{1} << (groups - group) * 16) - 1;
      for (; large != 0; large &= large - 1) {
        const int bit = std::countr_zero(large);
        const int64_t row = group * 4 + bit / 4;
        const int64_t step = first_step + bit % 4;
        uint8_t* word = args.packed + (packed_row(row, args.step_count) + packed_step(step)) * kStepDepth;
        if (step < args.step_count) next = take_out(args, row, step, word, next);
      }
    }
  }
  return next - args.outliers;
}

void arrange(const int8_t* panel, const uint16_t* order, int64_t steps, bool flips, int8_t* to) {
  const hn::ScalableTag<int8_t> d;
  const auto top_bits = hn::Set(d, flips ? -128 : 0);
  for (int64_t step = 0; step < steps; ++step, to += kStepBytes) {
    const int8_t* from = panel + (order != nullptr ? order[step] : step) * kStepBytes;
    NPURT_UNROLLED for (int64_t i = 0; i < kStepBytes; i += kLanes * kStepDepth)
        hn::StoreU(hn::Xor(hn::LoadU(d, from + i), top_bits), d, to + i);
  }
}

template <DotForm kForm>
void add_as(std::span<const Outlier> outliers, const int8_t* panel, int32_t* sums) {
  for (const Outlier& outlier : outliers) {
    const Ints word = repeat_four_bytes(&outlier.word);
    const int8_t* weights = panel + outlier.step * kStepBytes;
    int32_t* row = sums + int64_t{outlier.row} * 16;
    NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v) {
      Ints sum = hn::LoadU(IntTag(), row + v * kLanes);
      add_dots<kForm>(sum, word, load_bytes(weights + v * kLanes * kStepDepth));
      hn::StoreU(sum, IntTag(), row + v * kLanes);
    }
  }
}

void add(std::span<const Outlier> outliers, const int8_t* panel, bool is_swapped, int32_t* sums) {
  is_swapped ? add_as<DotForm::kSwappedPairs>(outliers, panel, sums)
             : add_as<DotForm::kPairs>(outliers, panel, sums);
}

}  // namespace

constexpr OutlierKernels kOutlierKernels{split, arrange, add};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

OutlierKernels outlier_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kOutlierKernels); }

}  // namespace npurt::cpu
#endif
