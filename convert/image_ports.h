// How a model's input holds an image, and what it expects of the levels.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace npurt {

struct Extent {
  int64_t height = 0;
  int64_t width = 0;
};

// One way in which a port holds an image. Each letter is an axis.
struct Arrangement {
  Shape shape(Extent extent) const;
  // Open where the port lacks that axis.
  DeclaredDim declared(const Port& port, char axis) const;
  // The port's own sizes, and those of `extent` where they are open.
  Extent fixed(const Port& port, Extent extent) const;

  std::string_view axes;
  int channels = 3;
};

// Those that suit the port at some size of one image, the likeliest first.
std::vector<Arrangement> arrangements(const Port& port, bool is_grey);

// The model takes (level * pixel_max - mean) / deviation, for a level from 0 to 1. The lists have one number,
// or one for each channel in the port's order. Left out, these are 1, 0 and 1.
struct PixelLevels {
  bool operator==(const PixelLevels&) const = default;

  bool normalizes() const { return pixel_max || !mean.empty() || !deviation.empty(); }
  double real(double level, int channel) const;

  bool bgr = false;
  std::optional<double> pixel_max;
  std::vector<double> mean;
  std::vector<double> deviation;
};

void check_levels(const PixelLevels& levels);
// That the lists suit so many channels.
void check_levels_fit(const PixelLevels& levels, int channels);

}  // namespace npurt
