#include "backends/cpu/gemm/int8_rows.h"

#include <algorithm>
#include <numeric>

#include "base/aligned_buffer.h"
#include "base/checked.h"

namespace npurt::cpu {
namespace {

// Sums of so many products of bytes are exact as floats.
constexpr int64_t kMaxExactDepth = 512;

// A block lies within one group of each operand.
int64_t int8_block_depth(int64_t group, const QuantizedWeights& weights) {
  const auto boundary = [&](int64_t length) { return length >= weights.depth ? 0 : length; };
  const int64_t common = std::gcd(boundary(group), boundary(weights.group));
  return common != 0 && common <= kMaxExactDepth ? common : std::gcd(common, kMaxExactDepth);
}

}  // namespace

Quantizer quantizer_of(const Node& node) {
  return {quant_mode_named(node.attributes.text("activations")), DType::kI8,
          node.attributes.integer("activation_group")};
}

DType row_dtype(const Node& node) {
  return quantizer_of(node).mode() == QuantMode::kNone ? DType::kF32 : DType::kI8;
}

Int8Rows::Int8Rows(int64_t rows, int64_t group, const QuantizedWeights& weights, const RegisterTile& tile,
                   Isa isa)
    : rows_(rows),
      depth_(weights.depth),
      group_(group == 0 ? depth_ : std::min(group, depth_)),
      block_(int8_block_depth(group_, weights)),
      blocks_(ceil_div(depth_, block_)),
      stride_(tile.pack_row != nullptr ? blocks_ * tile.packed_run_bytes : round_up(depth_, kAlignment)),
      quantizer_(row_quantizer(isa)),
      tile_(tile) {}

int64_t Int8Rows::workspace_bytes() const {
  return checked_mul(rows_, stride_ + (tile_.pack_row != nullptr ? 0 : 2 * blocks_ * int64_t{sizeof(float)}));
}

int64_t Int8Rows::scratch_bytes() const {
  return round_up(blocks_ * int64_t{sizeof(int32_t)} + (tile_.pack_row != nullptr ? depth_ : 0), kAlignment);
}

// The last tile has only the rows that are left.
void Int8Rows::pack(const float* x, int64_t row, std::byte* workspace, std::byte* scratch) const {
  auto* scales = reinterpret_cast<float*>(scratch + depth_);
  quantizer_.by_groups(x, depth_, group_, 0, reinterpret_cast<uint8_t*>(scratch), scales, nullptr);
  const int64_t first = row - row % tile_.rows;
  tile_.pack_row(reinterpret_cast<const int8_t*>(scratch), scales, blocks_,
                 workspace + first * stride_ + (row - first) * tile_.packed_run_bytes,
                 std::min(tile_.rows, rows_ - first) * tile_.packed_run_bytes);
}

void Int8Rows::quantize(const float* a, int64_t row, std::byte* workspace, std::byte* scratch) const {
  if (tile_.pack_row != nullptr) return pack(a + row * depth_, row, workspace, scratch);
  auto* bytes = reinterpret_cast<uint8_t*>(workspace + row * stride_);
  float* scales = numbers(workspace, row);
  auto* sums = reinterpret_cast<int32_t*>(scratch);
  quantizer_.by_groups(a + row * depth_, depth_, group_, 0, bytes, scales, sums);
  std::fill(bytes + depth_, bytes + stride_, 0);
  // Backwards, since each block takes the scale of a group at or before its own index.
  for (int64_t i = blocks_ - 1; block_ < group_ && i >= 0; --i) {
    scales[i] = scales[i * block_ / group_];
    const auto* values = reinterpret_cast<const int8_t*>(bytes);
    sums[i] = std::accumulate(values + i * block_, values + std::min((i + 1) * block_, depth_), 0);
  }
  std::copy_n(sums, blocks_, numbers(workspace, rows_ + row));
  if (tile_.reorder_row != nullptr) tile_.reorder_row(bytes, stride_);
}

ActivationRows Int8Rows::rows(std::byte* workspace, int64_t first, int64_t count) const {
  if (tile_.pack_row != nullptr) return {workspace + first * stride_, stride_, count};
  return {workspace + first * stride_,      stride_, count, block_, blocks_, numbers(workspace, first),
          numbers(workspace, rows_ + first)};
}

}  // namespace npurt::cpu
