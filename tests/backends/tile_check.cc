#include "backends/tile_check.h"

#include <doctest/doctest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "backends/cpu/vm/simd/chain.h"
#include "formats/element.h"

namespace npurt {
namespace {

constexpr int64_t kRows = 9;
constexpr int64_t kMargin = 16;
constexpr int64_t kOperandStride = 19;
constexpr int64_t kReach = kRows * kOperandStride + 200;
constexpr std::byte kUntouchedByte{0xa5};

// Each operand has two bits of `broadcasts`: whether it is the same along a row, and in all rows.
bool tile_agrees(const TileFunction& function, const std::vector<Tensor>& operands, DType result,
                 int64_t length, int broadcasts) {
  const int64_t stride = length + kMargin;
  const Tensor got = Tensor::allocate(result, {kMargin + kRows * stride});
  std::fill_n(got.data, got.bytes().size(), kUntouchedByte);
  const Tensor wanted = Tensor::copy_of(result, got.shape, got.bytes());

  cpu::MapArgs args{{},    got.data + byte_size(result, kMargin), stride, kRows, length, operands[0].dtype,
                    result};
  std::vector<Tensor> spelled_out;
  for (size_t k = 0; k < operands.size(); ++k) {
    const DType dtype = operands[k].dtype;
    const int64_t first = (operands[k].count() - kReach) * length / 200;
    const cpu::TileOperand& in = args.in[k] = {operands[k].data + byte_size(dtype, first),
                                               (broadcasts >> 2 * k & 2) != 0 ? 0 : kOperandStride,
                                               (broadcasts >> 2 * k & 1) != 0 ? 0 : 1};
    const Tensor& row = spelled_out.emplace_back(Tensor::allocate(dtype, {kRows * length}));
    for (int64_t i = 0; i < kRows * length; ++i)
      store_bits(dtype, row.data, i,
                 load_bits(dtype, in.data, i / length * in.stride + i % length * in.step));
  }
  function(args);

  const Tensor row = apply_to_row(function, spelled_out, result);
  for (int64_t i = 0; i < kRows * length; ++i) {
    const int64_t at = kMargin + i / length * stride + i % length;
    const bool both_nan =
        std::isnan(load_double(result, row.data, i)) && std::isnan(load_double(result, got.data, at));
    store_bits(result, wanted.data, at,
               both_nan ? load_bits(result, got.data, at) : load_bits(result, row.data, i));
  }
  return std::memcmp(got.data, wanted.data, got.bytes().size()) == 0;
}

}  // namespace

std::vector<double> special_floats() {
  using Limits = std::numeric_limits<float>;
  std::vector<double> numbers{Limits::quiet_NaN()};
  // From 87 to 104, the exponential overflows, turns denormal and vanishes. 65520 overflows a half.
  for (const float size :
       {0.0F,       1e-40F,  Limits::min(), 0x1p-24F,  1e-4F,     0.5F,      1.0F,         1.5F,   2.0F,
        2.5F,       3.0F,    6.0F,          87.33655F, 88.72284F, 103.9721F, 127.5F,       255.5F, 65520.0F,
        8388607.5F, 0x1p24F, 0x1p31F,       0x1p32F,   0x1p63F,   0x1p64F,   Limits::max()}) {
    for (const float near : {std::nextafter(size, 0.0F), size, std::nextafter(size, Limits::infinity())})
      numbers.insert(numbers.end(), {near, -near});
  }
  return numbers;
}

std::vector<double> swept_floats(int count) {
  std::mt19937 random(1);
  std::vector<double> numbers;
  for (int i = 0; i < count; ++i) {
    const auto bits = static_cast<uint32_t>(random());
    const float unit = static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
    numbers.push_back(std::array{std::bit_cast<float>(bits), unit * 1.5F, unit * 10, unit * 110}[i % 4]);
  }
  return numbers;
}

std::vector<int64_t> awkward_ints() {
  std::vector<int64_t> numbers;
  for (const int bits : {0, 7, 8, 15, 16, 24, 31, 32, 63}) {
    for (const int offset : {-1, 0, 1}) {
      const uint64_t size = (uint64_t{1} << bits) + offset;
      numbers.insert(numbers.end(), {static_cast<int64_t>(size), static_cast<int64_t>(0 - size)});
    }
  }
  std::mt19937_64 random(1);
  for (int shift = 0; shift < 64; ++shift) numbers.push_back(static_cast<int64_t>(random()) >> shift);
  return numbers;
}

TileFunction tile_function(dvm::Opcode opcode, Isa isa) {
  if (const cpu::MapFunction function = cpu::map_function(opcode, isa)) return function;
  return [=](const cpu::MapArgs& args) {
    std::vector<cpu::TileOperand> operands;
    for (size_t k = 0; k < 3 && args.in[k].data != nullptr; ++k) operands.push_back(args.in[k]);
    const auto inputs = static_cast<uint8_t>(operands.size());
    operands.push_back({args.out, args.out_stride, 1});
    const std::array<cpu::Link, 3> links{{{dvm::Opcode::kLoad},
                                          {.opcode = opcode, .operand = 1, .second = 2},
                                          {.opcode = dvm::Opcode::kStore, .operand = inputs}}};
    cpu::chain_function(isa)({links, operands, inputs, args.outer, args.inner});
  };
}

Tensor apply_to_row(const TileFunction& function, const std::vector<Tensor>& operands, DType result) {
  Tensor out = Tensor::allocate(result, operands[0].shape);
  cpu::MapArgs args{{}, out.data, 0, 1, out.count(), operands[0].dtype, result};
  for (size_t k = 0; k < operands.size(); ++k) args.in[k] = {operands[k].data, 0, 1};
  function(args);
  return out;
}

void check_tiles(const TileFunction& function, const std::vector<Tensor>& operands, DType result) {
  REQUIRE(operands[0].count() >= kReach);
  for (const int64_t length : {1, 3, 4, 5, 7, 9, 15, 16, 17, 31, 33, 63, 64, 65, 83, 149}) {
    for (int broadcasts = 0; broadcasts < 1 << 2 * operands.size(); ++broadcasts) {
      // A function of one repeated number is computed once, as a row of length 1.
      if (operands.size() == 1 && (broadcasts & 1) != 0) continue;
      if (!tile_agrees(function, operands, result, length, broadcasts)) {
        FAIL_CHECK("rows of ", length, " with the broadcasts ", broadcasts, " differ from one long row");
        return;
      }
    }
  }
}

}  // namespace npurt
