#include "apps/image/input.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "apps/image/picture.h"
#include "base/error.h"
#include "formats/element.h"
#include "graph/ops/nn/resize_map.h"

namespace npurt {
namespace {

// As torchvision's Resize rounds it.
Extent resized(Extent own, const std::optional<Shape>& sizes) {
  if (!sizes) return own;
  if (sizes->size() == 2) return {(*sizes)[0], (*sizes)[1]};
  const int64_t shorter = std::min(own.height, own.width);
  return {(*sizes)[0] * own.height / shorter, (*sizes)[0] * own.width / shorter};
}

Arrangement arrange(const Port& port, const Picture& picture, Extent scaled, const ImageOptions& options) {
  const std::vector<Arrangement> ways = arrangements(port, picture.is_grey);
  if (ways.empty() || (!is_float(port.dtype) && port.dtype != DType::kU8))
    fail(kInvalid, "it is not one image of floats or uint8, with 1, 3 or 4 channels; give a .npy file");
  const bool crops = options.resize && options.resize->size() == 1;
  for (const Arrangement& way : ways) {
    const Extent kept = way.fixed(port, scaled);
    if (crops ? kept.height <= scaled.height && kept.width <= scaled.width : admits(port, way.shape(scaled)))
      return way;
  }
  const Extent wanted = ways[0].fixed(port, scaled);
  fail(kInvalid,
       "the image is {} pixels high and {} wide{}; --resize {},{} stretches it, and --resize {} scales its "
       "shorter side and keeps the centre",
       scaled.height, scaled.width, options.resize ? " after --resize" : "", wanted.height, wanted.width,
       std::max(wanted.height, wanted.width));
}

// How one axis of the result is drawn from the picture's. It is Pillow's bilinear filter, which widens as the
// image shrinks.
struct Sampling {
  Sampling(int64_t own, int64_t scaled, int64_t kept)
      : map(map_resize_axis({.mode = ResizeMode::kLinear,
                             .transform = ResizeTransform::kHalfPixel,
                             .antialias = true,
                             .exclude_outside = true},
                            {own, scaled, scaled, own})),
        first(std::lrint(static_cast<double>(scaled - kept) / 2)) {}

  int64_t begin(int64_t index) const { return (first + index) * map.taps; }

  ResizeMap map;
  int64_t first;
};

// Red, green, blue and alpha, from 0 to 1.
std::array<double, 4> sample(const Picture& picture, const Sampling& rows, const Sampling& columns, int64_t y,
                             int64_t x) {
  std::array<double, 4> levels{};
  for (int64_t row = rows.begin(y); row < rows.begin(y + 1); ++row) {
    for (int64_t column = columns.begin(x); column < columns.begin(x + 1); ++column) {
      const std::array pixel = picture.at(rows.map.sources[row], columns.map.sources[column]);
      const double weight = rows.map.weights[row] * columns.map.weights[column];
      for (size_t channel = 0; channel < levels.size(); ++channel) levels[channel] += weight * pixel[channel];
    }
  }
  for (double& level : levels) level /= UINT16_MAX;
  return levels;
}

Tensor to_tensor(const Picture& picture, const Port& port, const ImageOptions& options) {
  const Extent scaled = resized({picture.height, picture.width}, options.resize);
  if (scaled.height > kMaxPixels / scaled.width)
    fail(kInvalid, "--resize makes the image larger than {} pixels", kMaxPixels);
  const Arrangement way = arrange(port, picture, scaled, options);
  if (!is_float(port.dtype) && options.levels.normalizes()) {
    fail(kInvalid,
         "bytes cannot be normalised, and npu-convert --image-input builds that in; leave --mean, --std and "
         "--pixel-max out");
  }
  check_levels_fit(options.levels, way.channels);
  const Extent kept = way.fixed(port, scaled);
  const Sampling rows(picture.height, scaled.height, kept.height);
  const Sampling columns(picture.width, scaled.width, kept.width);

  Tensor tensor = Tensor::allocate(port.dtype, way.shape(kept));
  const int64_t pixels = kept.height * kept.width;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    std::array<double, 4> levels = sample(picture, rows, columns, pixel / kept.width, pixel % kept.width);
    if (way.channels == 1) levels[0] = 0.299 * levels[0] + 0.587 * levels[1] + 0.114 * levels[2];  // BT.601
    if (way.channels > 1 && options.levels.bgr) std::swap(levels[0], levels[2]);
    for (int channel = 0; channel < way.channels; ++channel) {
      const int64_t index =
          way.axes.ends_with('C') ? pixel * way.channels + channel : channel * pixels + pixel;
      store_double(port.dtype, tensor.data, index,
                   is_float(port.dtype) ? options.levels.real(levels[channel], channel)
                                        : std::round(levels[channel] * UINT8_MAX));
    }
  }
  return tensor;
}

}  // namespace

void check_image_options(const ImageOptions& options) {
  const auto is_side = [](int64_t size) { return size > 0 && size <= kMaxPixels; };
  if (const std::optional<Shape>& sizes = options.resize;
      sizes && (sizes->empty() || sizes->size() > 2 || !std::ranges::all_of(*sizes, is_side)))
    fail(kInvalid, "--resize takes a height and a width, such as 224,224, or the shorter side, such as 256");
  check_levels(options.levels);
}

Tensor image_input(std::span<const std::byte> bytes, const std::string& path, const Port& port,
                   const ImageOptions& options) {
  const Picture picture = decode_picture(bytes, path);
  try {
    return to_tensor(picture, port, options);
  } catch (const Error& error) {
    fail(error.code(), "input '{}' ({}) cannot take '{}': {}", port.name, port_type_text(port), path,
         error.what());
  }
}

}  // namespace npurt
