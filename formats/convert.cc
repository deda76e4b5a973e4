#include "formats/convert.h"

#include <optional>

#include "base/error.h"
#include "base/overlap.h"
#include "formats/copy/loop_nest.h"
#include "formats/copy/strided_copy.h"
#include "formats/element.h"

namespace npurt {
namespace {

// A smaller target may still be in the last-level cache when it is read.
constexpr int64_t kStreamFromBytes = int64_t{12} << 20;

struct Side {
  Shape sizes;
  Placement placement;
  int64_t bytes;
  bool is_view;
};

Side side_of(const StorageDesc& desc) {
  return {desc.base_sizes, placement_of(desc), storage_bytes(desc), false};
}

Side side_of(const StridedView& view, DType dtype) {
  const int64_t bytes = byte_size(dtype, required_size(view));
  return {view.sizes, placement_of(view), bytes, true};
}

void check_buffer(std::string_view role, const Side& side, DType dtype, int64_t bytes) {
  if (side.is_view ? bytes >= side.bytes : bytes == side.bytes) return;
  fail(ErrorCode::kInvalidArgument, "the {} buffer has {} bytes, but {} {} takes {} {}", role, bytes,
       dtype_name(dtype), shape_text(side.sizes), side.bytes,
       side.is_view ? "with its strides" : "in its format");
}

// Restates a nest over packed elements as one over bytes, if it moves only whole bytes.
std::optional<LoopNest> as_bytes(LoopNest nest, int64_t per_byte) {
  if (nest.loops.empty() || nest.loops.back().source_stride != 1 || nest.loops.back().target_stride != 1)
    return {};
  bool whole = true;
  const auto divide = [&](int64_t& elements) {
    whole = whole && elements % per_byte == 0;
    elements /= per_byte;
  };
  divide(nest.source_offset);
  divide(nest.target_offset);
  divide(nest.loops.back().count);
  for (Loop& loop : std::span(nest.loops).first(nest.loops.size() - 1)) {
    divide(loop.source_stride);
    divide(loop.target_stride);
  }
  return whole ? std::optional(std::move(nest)) : std::nullopt;
}

// Neighbours share a byte, so this stays on one thread.
void copy_packed(DType dtype, std::span<const Loop> loops, const std::byte* source, int64_t from,
                 std::byte* target, int64_t to) {
  if (loops.empty()) return store_bits(dtype, target, to, load_bits(dtype, source, from));
  const Loop& loop = loops[0];
  for (int64_t i = 0; i < loop.count; ++i) {
    copy_packed(dtype, loops.subspan(1), source, from + i * loop.source_stride, target,
                to + i * loop.target_stride);
  }
}

}  // namespace

struct Conversion::Plan {
  Plan(DType element_type, Side from, Side to)
      : dtype(element_type), source(std::move(from)), target(std::move(to)) {
    if (source.sizes != target.sizes) {
      fail(ErrorCode::kInvalidArgument, "a layout conversion cannot change the shape {} to {}",
           shape_text(source.sizes), shape_text(target.sizes));
    }
    if (!target.is_view) plan_padding();
    plan_elements();
  }

  void plan_padding() {
    const int bits = dtype_bits(dtype);
    const int64_t padding_bits = target.bytes * 8 - element_count(target.sizes) * bits;
    if (padding_bits == 0) return;
    // One pass over everything is faster than many short runs, and only it can reach parts of bytes.
    if (bits < 8 || padding_bits / 8 > target.bytes / 4) {
      steps.emplace_back(LoopNest{.loops = {{target.bytes, 1, 1}}}, 1, StridedCopy::Mode::kZero);
      return;
    }
    for (LoopNest& nest : padding_nests(target.sizes, target.placement)) {
      steps.emplace_back(std::move(nest), bits / 8, StridedCopy::Mode::kZero);
    }
  }

  void plan_elements() {
    const int bits = dtype_bits(dtype);
    const bool large = byte_size(dtype, element_count(target.sizes)) >= kStreamFromBytes;
    const auto mode = large ? StridedCopy::Mode::kStream : StridedCopy::Mode::kCopy;
    for (LoopNest& nest : element_nests(source.sizes, source.placement, target.placement)) {
      if (bits >= 8) {
        steps.emplace_back(std::move(nest), bits / 8, mode);
      } else if (auto bytes = as_bytes(nest, 8 / bits)) {
        steps.emplace_back(std::move(*bytes), 1, mode);
      } else {
        packed_nests.push_back(std::move(nest));
      }
    }
  }

  DType dtype;
  Side source;
  Side target;
  std::vector<StridedCopy> steps;
  std::vector<LoopNest> packed_nests;  // They follow the steps.
};

Conversion::Conversion(const StorageDesc& from, const StorageDesc& to) {
  if (from.dtype != to.dtype) {
    fail(ErrorCode::kInvalidArgument, "a layout conversion cannot change the dtype {} to {}",
         dtype_name(from.dtype), dtype_name(to.dtype));
  }
  plan_ = std::make_shared<Plan>(to.dtype, side_of(from), side_of(to));
}

Conversion::Conversion(const StridedView& from, const StorageDesc& to)
    : plan_(std::make_shared<Plan>(to.dtype, side_of(from, to.dtype), side_of(to))) {}

Conversion::Conversion(const StorageDesc& from, const StridedView& to) {
  if (may_overlap_itself(to)) {
    fail(ErrorCode::kInvalidArgument,
         "cannot write the shape {} with the strides {}: its elements may overlap", shape_text(to.sizes),
         shape_text(to.strides));
  }
  plan_ = std::make_shared<Plan>(from.dtype, side_of(from), side_of(to, from.dtype));
}

void Conversion::run(std::span<const std::byte> source, std::span<std::byte> target, ThreadPool* pool) const {
  const Plan& plan = *plan_;
  check_buffer("source", plan.source, plan.dtype, std::ssize(source));
  check_buffer("target", plan.target, plan.dtype, std::ssize(target));
  if (overlap(source, target)) {
    fail(ErrorCode::kInvalidArgument,
         "a layout conversion cannot work in place: give buffers that do not overlap");
  }
  for (const StridedCopy& step : plan.steps) step.run(source.data(), target.data(), pool);
  for (const LoopNest& nest : plan.packed_nests) {
    copy_packed(plan.dtype, nest.loops, source.data(), nest.source_offset, target.data(), nest.target_offset);
  }
}

}  // namespace npurt
