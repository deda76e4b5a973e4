#include "graph/ops/nn/window_rule.h"

#include <fmt/format.h>

#include "graph/ops/operand_checks.h"

namespace npurt {
namespace {

// What it takes for `positions` windows to fit, and never less than zero.
Dim same_padding(ShapeEnv& env, const Dim& size, const Dim& positions, const Dim& stride, const Dim& extent) {
  const Dim needed = (positions - 1) * stride + extent - size;
  if (!env.less(extent, stride)) return needed;
  // Here |needed| < stride, so the quotient is 1 or 0 by its sign: a maximum that needs no guard.
  return needed * floor_div(needed + stride, stride);
}

}  // namespace

Attributes window_defaults(Attributes others) {
  others.set("auto_pad", "NOTSET");
  for (const char* name : {"dilations", "kernel_shape", "pads", "strides"}) others.set(name, Shape{});
  return others;
}

AutoPad read_auto_pad(const RuleContext& context) {
  return static_cast<AutoPad>(
      choose(context.attributes(), "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Dims window_numbers(const RuleContext& context, std::string_view name, size_t count, int64_t least) {
  const Shape& numbers = context.attributes().integers(name);
  if (numbers.empty()) return Dims(count, least);
  context.require(numbers.size() == count, "{} is [{}], but needs {} numbers", name, fmt::join(numbers, ","),
                  count);
  for (const int64_t number : numbers) {
    context.require(number >= least && number <= Dim::kMaxSymbol,
                    "{} is [{}], but each must be from {} to {}", name, fmt::join(numbers, ","), least,
                    Dim::kMaxSymbol);
  }
  return to_dims(numbers);
}

WindowDims declared_window(const RuleContext& context, Dims kernel) {
  const size_t axes = kernel.size();
  context.require(axes > 0, "the kernel needs at least one spatial axis");
  for (const Dim& size : kernel)
    context.require(context.env().expect_at_least(size, 1), "the kernel is empty");
  const Dims pads = window_numbers(context, "pads", 2 * axes, 0);
  return {std::move(kernel),
          window_numbers(context, "strides", axes, 1),
          window_numbers(context, "dilations", axes, 1),
          {pads.begin(), pads.begin() + std::ssize(pads) / 2},
          {pads.begin() + std::ssize(pads) / 2, pads.end()}};
}

void split_padding(WindowDims& window, size_t axis, const Dim& total, AutoPad mode) {
  const Dim half = floor_div(total, 2);
  window.pads_begin[axis] = mode == AutoPad::kSameUpper ? half : total - half;
  window.pads_end[axis] = total - window.pads_begin[axis];
}

void slide_window(const RuleContext& context, WindowDims& window, std::span<const Dim> image, AutoPad mode,
                  Overhang overhang, Dims& result) {
  ShapeEnv& env = context.env();
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const Dim& size = image[axis];
    const Dim& stride = window.strides[axis];
    const Dim extent = window.extent(axis);
    if (mode == AutoPad::kSameUpper || mode == AutoPad::kSameLower) {
      result.push_back(ceil_div(size, stride));
      split_padding(window, axis, same_padding(env, size, result.back(), stride, extent), mode);
      continue;
    }
    if (mode == AutoPad::kValid) split_padding(window, axis, 0, mode);
    // The last coordinate, counted from the leading padding, at which a window may start. With ceil_mode
    // it may overhang by less than a stride, but not start in the trailing padding.
    const Dim slack = window.pads_end[axis] - extent;
    const Dim start = window.pads_begin[axis] + size;
    const bool overhangs = overhang == Overhang::kAlways ||
                           (overhang == Overhang::kIfTooShort && !env.expect_at_least(start + slack, 0) &&
                            env.expect_at_least(size, 1));
    const Dim last = start + (overhangs ? env.min(slack + stride - 1, -1) : slack);
    context.require(env.expect_at_least(last + (overhangs ? stride : 0), 0),
                    "the window is larger than the padded input on axis {}", axis + 2);
    // No one formula serves an open size that may or may not turn out too short.
    const bool is_open = env.is_proving() && overhang == Overhang::kIfTooShort && !overhangs && stride != 1 &&
                         last.lower_bound().value_or(-1) < 0;
    result.push_back(is_open ? env.new_symbol("?") : floor_div(last, stride) + 1);
  }
}

}  // namespace npurt
