#include "convert/image_ports.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace npurt {

Shape Arrangement::shape(Extent extent) const {
  Shape sizes;
  for (const char axis : axes)
    sizes.push_back(axis == 'H' ? extent.height : axis == 'W' ? extent.width : axis == 'C' ? channels : 1);
  return sizes;
}

DeclaredDim Arrangement::declared(const Port& port, char axis) const {
  return port.dims && axes.find(axis) != axes.npos ? (*port.dims)[axes.find(axis)] : DeclaredDim();
}

Extent Arrangement::fixed(const Port& port, Extent extent) const {
  const auto size = [&](char axis, int64_t other) {
    const int64_t own = declared(port, axis).size;
    return own < 0 ? other : own;
  };
  return {size('H', extent.height), size('W', extent.width)};
}

std::vector<Arrangement> arrangements(const Port& port, bool is_grey) {
  std::vector<Arrangement> found;
  const auto offer = [&](const Arrangement& way) {
    if (port.dims && port.dims->size() != way.axes.size()) return;
    if (admits(port, way.shape(way.fixed(port, {1, 1})))) found.push_back(way);
  };
  // The open axis of [n,28,28] counts grey images, not channels. With [?,?,?], the file decides.
  if (port.dims && port.dims->size() == 3 && (is_grey || (*port.dims)[1].size > 0)) offer({"NHW", 1});
  for (const int channels : {3, 1, 4}) {
    for (const std::string_view axes : {"NCHW", "NHWC", "CHW", "HWC"}) offer({axes, channels});
  }
  offer({"HW", 1});
  std::stable_partition(found.begin(), found.end(),
                        [&](const Arrangement& way) { return way.declared(port, 'C').size > 0; });
  return found;
}

double PixelLevels::real(double level, int channel) const {
  const auto own = [&](const std::vector<double>& numbers, double otherwise) {
    return numbers.empty() ? otherwise : numbers[channel % numbers.size()];
  };
  return (level * pixel_max.value_or(1) - own(mean, 0)) / own(deviation, 1);
}

void check_levels(const PixelLevels& levels) {
  const double top = levels.pixel_max.value_or(1);
  const auto is_finite = [](double number) { return std::isfinite(number); };
  if (!is_finite(top) || !std::ranges::all_of(levels.mean, is_finite) ||
      !std::ranges::all_of(levels.deviation, is_finite))
    fail(kInvalid, "--mean, --std and --pixel-max must be finite");
  if (top <= 0 || std::ranges::any_of(levels.deviation, [](double number) { return number <= 0; }))
    fail(kInvalid, "--std and --pixel-max must be above 0");
  if (std::ranges::any_of(levels.mean, [&](double number) { return number > top; }))
    fail(kInvalid, "--mean is above {}, the brightest pixel; for levels up to 255 add --pixel-max 255", top);
}

void check_levels_fit(const PixelLevels& levels, int channels) {
  for (const std::vector<double>* numbers : {&levels.mean, &levels.deviation}) {
    if (numbers->size() > 1 && std::ssize(*numbers) != channels)
      fail(kInvalid, "--mean and --std take one number, or one for each of its {} channel(s)", channels);
  }
}

}  // namespace npurt
