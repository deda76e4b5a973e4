// The flags that say how an image becomes an input.
#pragma once

#include "apps/common/command_line.h"
#include "apps/image/input.h"

namespace npurt {

inline void add_image_flags(CommandLine& command, ImageOptions& options) {
  command.sizes("--resize", options.resize,
                "Stretch images to HEIGHT,WIDTH; or scale the shorter side to N and keep the centre");
  command.reals("--mean", options.levels.mean,
                "Subtract this from an image's levels, or one for each channel");
  command.reals("--std", options.levels.deviation, "Then divide by this");
  command.real("--pixel-max", options.levels.pixel_max, "The level of white in a float input (default: 1)");
  command.flag("--bgr", options.levels.bgr, "Put blue first, as OpenCV does");
}

}  // namespace npurt
