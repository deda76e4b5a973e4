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

void find_largest(const int8_t* weights, int64_t panels, int64_t steps, uint8_t* largest) {
  const hn::CappedTag<int8_t, 32> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  for (int64_t step = 0; step < steps; ++step) {
    auto most = hn::Zero(du);
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int8_t* first = weights + (panel * steps + step) * kStepBytes;
      NPURT_UNROLLED for (int64_t i = 0; i < kStepBytes; i += hn::MaxLanes(d)) most =
          hn::Max(most, hn::BitCast(du, hn::Abs(hn::LoadU(d, first + i))));
    }
    most = hn::Max(most, hn::ShiftRightBytes<8>(du, most));
    most = hn::Max(most, hn::ShiftRightBytes<4>(du, most));
    std::array<uint8_t, hn::MaxLanes(du)> blocks{};
    hn::StoreU(most, du, blocks.data());
    const hn::FixedTag<uint8_t, kStepDepth> word;
    hn::StoreU(hn::Max(hn::LoadU(word, blocks.data()), hn::LoadU(word, &blocks[blocks.size() - 16])), word,
               largest + step * kStepDepth);
  }
}

// The magnitudes that bound a line's products, in a unit that keeps them at 64 or less. So their sums of two
// do not saturate.
template <DotForm kForm>
constexpr int kFactorUnit = is_swapped(kForm) ? 4 : 2;

// Four steps of all the rows.
struct Unit {
  const uint8_t* a;  // Null unless they are consecutive words.
  Ints factors;
};

template <DotForm kForm>
HWY_INLINE Unit unit_at(const SplitArgs& args, int64_t first) {
  const int64_t* steps = args.steps + first;
  const int64_t count = std::min<int64_t>(args.step_count - first, 4);
  const bool is_run =
      count == 4 && steps[1] == steps[0] + 1 && steps[2] == steps[0] + 2 && steps[3] == steps[0] + 3;
  auto most = hn::Zero(ByteTag());
  for (const uint8_t* largest : args.largest) {
    alignas(16) std::array<uint8_t, 16> gathered{};
    const bool is_gathered = args.order != nullptr || count < 4;
    for (int64_t i = 0; is_gathered && i < count; ++i) {
      const int64_t step = args.order != nullptr ? args.order[first + i] : first + i;
      std::memcpy(&gathered[i * kStepDepth], largest + step * kStepDepth, kStepDepth);
    }
    most = hn::Max(most,
                   hn::LoadDup128(ByteTag(), is_gathered ? gathered.data() : largest + first * kStepDepth));
  }
  // Averages round up.
  if (is_swapped(kForm)) most = hn::AverageRound(most, hn::Set(ByteTag(), 128));
  return {is_run ? args.a + steps[0] * kStepDepth : nullptr,
          hn::BitCast(IntTag(), hn::AverageRound(most, hn::Zero(ByteTag())))};
}

// Copies lines word by word, from `row` on. They are filled up with what counts for nothing.
void gather_lines(const SplitArgs& args, int64_t first_step, int64_t row) {
  const int64_t words = std::min<int64_t>(args.step_count - first_step, 4);
  const int64_t group_bytes = packed_row(4, args.step_count) * kStepDepth;
  const auto center = hn::Set(ByteTag(), args.center);
  uint8_t* line = args.packed + row / 4 * group_bytes + packed_step(first_step) * kStepDepth;
  std::array<const uint8_t*, 4> sources{};
  for (int64_t word = 0; word < words; ++word)
    sources[word] = args.a + args.steps[first_step + word] * kStepDepth;
  for (const int64_t end = args.row_count; row < end; row += 4, line += group_bytes) {
    NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v)
        hn::StoreU(center, ByteTag(), line + v * kLanes * kStepDepth);
    NPURT_UNROLLED for (int64_t i = 0; i < 4; ++i) {
      if (row + i >= end) break;
      const int64_t offset = args.rows[row + i] * kStepDepth;
      NPURT_UNROLLED for (int64_t word = 0; word < 4; ++word) {
        if (word < words) std::memcpy(line + i * 16 + word * kStepDepth, sources[word] + offset, kStepDepth);
      }
    }
  }
}

// Stores a line, and returns a bit for each of its words that is too large for the form.
template <DotForm kForm>
HWY_INLINE uint64_t pack_line(const uint8_t* a, const int64_t* rows, Ints factors, hn::Vec<ByteTag> center,
                              uint8_t* line, bool sums_rows, Shorts* totals) {
  const hn::RebindToUnsigned<ShortTag> du;
  const auto bound = [&](hn::Vec<ByteTag> bytes) HWY_ATTR {
    const auto pairs = hn::BitCast(du, pair_products(hn::BitCast(IntTag(), bytes), factors));
    // The second word of a couple answers for both.
    const auto first = hn::ShiftLeft<32>(hn::BitCast(hn::ScalableTag<uint64_t>(), pairs));
    return takes_quads(kForm) ? hn::Add(pairs, hn::BitCast(du, first)) : pairs;
  };
  uint64_t flags = 0;
  NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v) {
    auto bytes = four_words_of_rows(ByteTag(), a, rows + v * kLanes / 4);
    auto bounds = bound(bytes);
    auto misfits = hn::Zero(ByteTag());
    if (sums_rows)
      totals[v] =
          hn::Add(totals[v], pair_products(hn::BitCast(IntTag(), bytes), hn::Set(IntTag(), 0x01010101)));
    if constexpr (is_swapped(kForm)) {
      const auto above = hn::SaturatedSub(bytes, center);
      const auto below = hn::SaturatedSub(center, bytes);
      bounds = hn::Max(bound(above), bound(below));
      // However small the weights are, the difference must fit int8.
      misfits = hn::And(hn::Or(above, below), hn::Set(ByteTag(), 0x80));
      bytes = hn::Sub(bytes, center);
    }
    hn::StoreU(bytes, ByteTag(), line + v * kLanes * kStepDepth);
    const auto excess =
        hn::Or(hn::BitCast(du, misfits), hn::SaturatedSub(bounds, hn::Set(du, 32767 / kFactorUnit<kForm>)));
    std::array<uint8_t, 8> bits{};
    hn::StoreMaskBits(IntTag(), hn::Eq(hn::BitCast(IntTag(), excess), hn::Zero(IntTag())), bits.data());
    flags |= uint64_t(kLanes > 8 ? bits[0] | bits[1] << 8 : bits[0]) << v * kLanes;
  }
  return flags ^ 0xffff;
}

// Takes 16 steps at a time, which are a cache line of a matrix's row. Returns whether few enough words are
// too large.
template <DotForm kForm>
HWY_NOINLINE bool pack_lines(const SplitArgs& args) {
  const auto center = hn::Set(ByteTag(), args.center);
  const int64_t group_bytes = packed_row(4, args.step_count) * kStepDepth;
  const int64_t row_count = args.row_count;
  const bool sums_rows = is_swapped(kForm) || args.row_starts != nullptr;
  uint64_t* flags = args.flags;
  int64_t found = 0;
  for (int64_t step = 0; step < args.step_count; step += 16) {
    // It gives up early where they come a quarter faster than would do.
    if (found * args.step_count > args.most_words * std::min(step + step / 4, args.step_count)) return false;
    const int64_t count = std::min<int64_t>((args.step_count - step + 3) / 4, 4);
    Unit units[4];
    for (int64_t i = 0; i < count; ++i) {
      units[i] = unit_at<kForm>(args, step + 4 * i);
      if (units[i].a == nullptr || row_count % 4 != 0)
        gather_lines(args, step + 4 * i, units[i].a == nullptr ? 0 : row_count & -4);
    }
    uint8_t* lines = args.packed + packed_step(step) * kStepDepth;
    const int64_t* const all_rows = args.rows;
    int32_t* const row_sums = args.row_starts;
    for (int64_t row = 0; row < row_count; row += 4, lines += group_bytes) {
      static constexpr int64_t kInPlace[] = {0, 4, 8, 12};
      const bool is_whole = row + 4 <= row_count;
      const int64_t* from = is_whole ? all_rows + row : kInPlace;
      const int64_t rows[] = {from[0], from[1], from[2], from[3]};
      Shorts totals[kPerLine];
      NPURT_UNROLLED for (Shorts& total : totals) total = hn::Zero(ShortTag());
      uint64_t large = 0;
      for (int64_t i = 0; i < count; ++i) {
        uint8_t* line = lines + i * 64;
        large |= (is_whole && units[i].a != nullptr
                      ? pack_line<kForm>(units[i].a, rows, units[i].factors, center, line, sums_rows, totals)
                      : pack_line<kForm>(line, kInPlace, units[i].factors, center, line, sums_rows, totals))
                 << 16 * i;
      }
      found += std::popcount(large);
      *flags++ = large;
      if (!sums_rows) continue;
      NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v) {
        Ints sums = step == 0 ? hn::Zero(IntTag()) : hn::LoadU(IntTag(), row_sums + row * 4 + v * kLanes);
        add_pairs(sums, totals[v]);
        hn::StoreU(sums, IntTag(), row_sums + row * 4 + v * kLanes);
      }
    }
  }
  return found <= args.most_words;
}

// Turns the four sums of each row's bytes into what makes up for the 128 that the weights gain.
void finish_row_starts(const SplitArgs& args) {
  const hn::FixedTag<int32_t, 4> d;
  const auto centers = hn::Set(d, args.center * static_cast<int32_t>((args.step_count + 3) / 4 * 16));
  const auto halved = [&](auto low, auto high) HWY_ATTR {
    return hn::Add(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
  };
  for (int64_t row = 0; row < args.row_count; row += 4) {
    const int32_t* sums = args.row_starts + row * 4;
    const auto totals = halved(halved(hn::LoadU(d, sums), hn::LoadU(d, sums + 4)),
                               halved(hn::LoadU(d, sums + 8), hn::LoadU(d, sums + 12)));
    hn::StoreU(hn::ShiftLeft<7>(hn::Sub(centers, totals)), d, args.row_starts + row);
  }
}

// Leaves in a packed word what the form takes, and appends the rest.
template <DotForm kForm>
HWY_INLINE Outlier* take_out(const SplitArgs& args, int64_t row, int64_t step, uint8_t* word, Outlier* next) {
  const hn::FixedTag<int32_t, 4> d;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  const auto lowest = hn::Set(d, -64);
  const auto highest = hn::Set(d, is_swapped(kForm) ? 64 : 128);
  const auto to_bytes = [&](hn::Vec<decltype(d)> x, void* bytes) HWY_ATTR {
    hn::StoreU(hn::TruncateTo(d8, hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), x)), d8,
               static_cast<uint8_t*>(bytes));
  };
  auto rest = hn::Sub(hn::PromoteTo(d, hn::Add(hn::LoadU(d8, word), hn::Set(d8, args.center))),
                      hn::Set(d, args.center));
  const int32_t keeps = takes_quads(kForm) && step % 2 == 1 ? 0 : -1;
  auto part = hn::And(hn::Min(hn::Max(rest, lowest), highest), hn::Set(d, keeps));
  to_bytes(part, word);
  // So many parts hold any rest. There is no branch, since none could be predicted.
  constexpr int kParts = kForm == DotForm::kPairs ? 1 : (kForm == DotForm::kSwappedQuads ? kMostParts : 2);
  NPURT_UNROLLED for (int i = 0; i < kParts; ++i) {
    rest = hn::Sub(rest, part);
    part = hn::Min(hn::Max(rest, lowest), highest);
    int32_t bytes = 0;
    to_bytes(part, &bytes);
    *next = {bytes, static_cast<uint16_t>(row * 16 * sizeof(int32_t)),
             static_cast<uint16_t>(step * kStepBytes)};
    next += bytes != 0 ? 1 : 0;
  }
  return next;
}

template <DotForm kForm>
int64_t split_as(const SplitArgs& shared) {
  const SplitArgs args = shared;  // A local copy, which the stores cannot alias.
  if (!pack_lines<kForm>(shared)) return -1;
  if (args.row_starts != nullptr) finish_row_starts(shared);
  Outlier* next = args.outliers;
  const uint64_t* flags = args.flags;
  const int64_t group_bytes = packed_row(4, args.step_count) * kStepDepth;
  for (int64_t first_step = 0; first_step < args.step_count; first_step += 16) {
    uint8_t* lines = args.packed + packed_step(first_step) * kStepDepth;
    for (int64_t first_row = 0; first_row < args.row_count; first_row += 4, lines += group_bytes) {
      for (uint64_t large = *flags++; large != 0; large &= large - 1) {
        const unsigned word = std::countr_zero(large);
        const int64_t step = first_step + word / 16 * 4 + word % 4;
        if (step < args.step_count)
          next = take_out<kForm>(args, first_row + word / 4 % 4, step, lines + word * kStepDepth, next);
      }
    }
  }
  return next - args.outliers;
}

int64_t split(const SplitArgs& args) {
  if (args.form == DotForm::kSwappedQuads) return split_as<DotForm::kSwappedQuads>(args);
  if (args.form == DotForm::kSwappedPairs) return split_as<DotForm::kSwappedPairs>(args);
  return args.form == DotForm::kQuads ? split_as<DotForm::kQuads>(args) : split_as<DotForm::kPairs>(args);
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
    const int8_t* weights = panel + outlier.weights;
    auto* row = reinterpret_cast<int32_t*>(reinterpret_cast<std::byte*>(sums) + outlier.sums);
    NPURT_UNROLLED for (int v = 0; v < kPerLine; ++v) {
      Ints sum = hn::LoadU(IntTag(), row + v * kLanes);
      add_dots<kForm>(sum, word, load_bytes(weights + v * kLanes * kStepDepth));
      hn::StoreU(sum, IntTag(), row + v * kLanes);
    }
  }
}

void add(std::span<const Outlier> outliers, const int8_t* panel, DotForm form, int32_t* sums) {
  is_swapped(form) ? add_as<DotForm::kSwappedPairs>(outliers, panel, sums)
                   : add_as<DotForm::kPairs>(outliers, panel, sums);
}

}  // namespace

constexpr OutlierKernels kOutlierKernels{find_largest, split, arrange, add};

}  // namespace npurt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace npurt::cpu {

OutlierKernels outlier_kernels(Isa isa) { return NPURT_FOR_ISA(isa, kOutlierKernels); }

}  // namespace npurt::cpu
#endif
