// The part of a shape rule that all sliding-window ops share. Sizes stay symbolic.
#pragma once

#include "graph/op_def.h"
#include "graph/ops/nn/window.h"

namespace npurt {

enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

// `others` with auto_pad, dilations, kernel_shape, pads and strides.
Attributes window_defaults(Attributes others);

AutoPad read_auto_pad(const RuleContext& context);

// A list attribute of `count` numbers that are at least `least`. Left empty, all are `least`.
Dims window_numbers(const RuleContext& context, std::string_view name, size_t count, int64_t least);

// The window that the strides, dilations and pads attributes give `kernel`.
WindowDims declared_window(const RuleContext& context, Dims kernel);

// Divides `total` between the two ends of an axis. Only SAME_UPPER puts an odd one at the end.
void split_padding(WindowDims& window, size_t axis, const Dim& total, AutoPad mode);

// How far beyond the padded input a window may reach.
enum class Overhang {
  kNever,
  kIfTooShort,  // As kAlways on an axis that is shorter than the window, as ONNX Runtime's pools do.
  kAlways,      // By less than a stride, which is ceil_mode. That may leave an axis without positions.
};

// Appends to `result` how many positions the window has along each axis of `image`.
void slide_window(const RuleContext& context, WindowDims& window, std::span<const Dim> image, AutoPad mode,
                  Overhang overhang, Dims& result);

}  // namespace npurt
