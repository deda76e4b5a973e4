#include "formats/convert.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "formats/element.h"
#include "formats/loop_nest.h"

namespace npurt {
namespace {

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

void copy_nest(DType dtype, std::span<const Loop> loops, const std::byte* source, int64_t from,
               std::byte* target, int64_t to) {
  if (loops.empty()) return store_bits(dtype, target, to, load_bits(dtype, source, from));
  const Loop& loop = loops[0];
  if (const int bytes = dtype_bits(dtype) / 8;
      bytes > 0 && loop.source_stride == 1 && loop.target_stride == 1) {
    std::memcpy(target + to * bytes, source + from * bytes, loop.count * bytes);
    return;
  }
  for (int64_t i = 0; i < loop.count; ++i) {
    copy_nest(dtype, loops.subspan(1), source, from + i * loop.source_stride, target,
              to + i * loop.target_stride);
  }
}

}  // namespace

struct Conversion::Plan {
  Plan(DType dtype, Side from, Side to) : dtype(dtype), source(std::move(from)), target(std::move(to)) {
    if (source.sizes != target.sizes) {
      fail(ErrorCode::kInvalidArgument, "a layout conversion cannot change the shape {} to {}",
           shape_text(source.sizes), shape_text(target.sizes));
    }
    nests = element_nests(source.sizes, source.placement, target.placement);
  }

  DType dtype;
  Side source;
  Side target;
  std::vector<LoopNest> nests;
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

void Conversion::run(std::span<const std::byte> source, std::span<std::byte> target, ThreadPool*) const {
  const Plan& plan = *plan_;
  check_buffer("source", plan.source, plan.dtype, std::ssize(source));
  check_buffer("target", plan.target, plan.dtype, std::ssize(target));
  if (!plan.target.is_view) std::ranges::fill(target, std::byte{0});
  for (const LoopNest& nest : plan.nests) {
    copy_nest(plan.dtype, nest.loops, source.data(), nest.source_offset, target.data(), nest.target_offset);
  }
}

}  // namespace npurt
