#include "apps/run/image.h"

#include <climits>
#include <cmath>
#include <string_view>

#include "apps/common/input_shapes.h"
#include "base/error.h"
#include "formats/element.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_FAILURE_USERMSG
#define STBI_NO_STDIO
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>

namespace npurt {
namespace {

struct Arrangement {
  Shape shape;
  int channels = 3;
  bool channels_last = false;
};

// The first usual arrangement of such an image that the port admits.
Arrangement arrange(const Port& port, int height, int width, const std::string& path) {
  for (const bool last : {false, true}) {
    for (const int channels : {3, 1}) {
      Shape shape = last ? Shape{1, height, width, channels} : Shape{1, channels, height, width};
      if (admits(port, shape)) return {shape, channels, last};
      shape.erase(shape.begin());
      if (admits(port, shape)) return {shape, channels, last};
    }
  }
  if (admits(port, {height, width})) return {{height, width}, 1};
  fail(ErrorCode::kInvalidArgument,
       "'{}' is {} pixels high and {} wide, which does not fit input '{}' ({}); resize it, or give a .npy "
       "file",
       path, height, width, port.name, port_type_text(port));
}

[[noreturn]] void fail_to_decode(const std::string& path) {
  const char* reason = stbi_failure_reason();
  fail(ErrorCode::kInvalidArgument, "cannot decode '{}': {}", path,
       reason != nullptr ? reason : "it is too large");
}

}  // namespace

bool is_image(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.starts_with("\x89PNG") || text.starts_with("\xff\xd8\xff");
}

Tensor decode_image(std::span<const std::byte> bytes, const std::string& path, const Port& port) {
  if (!is_float(port.dtype) && port.dtype != DType::kU8) {
    fail(ErrorCode::kInvalidArgument, "input '{}' is {}, so it cannot take the image '{}'", port.name,
         port_type_text(port), path);
  }
  const auto* file = reinterpret_cast<const stbi_uc*>(bytes.data());
  const int length = static_cast<int>(bytes.size());
  int width = 0;
  int height = 0;
  if (bytes.size() > INT_MAX || stbi_info_from_memory(file, length, &width, &height, nullptr) == 0) {
    fail_to_decode(path);
  }
  const auto [shape, channels, channels_last] = arrange(port, height, width, path);
  int stored_channels = 0;
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> samples(
      stbi_load_16_from_memory(file, length, &width, &height, &stored_channels, channels), stbi_image_free);
  if (!samples) fail_to_decode(path);

  Tensor tensor = Tensor::allocate(port.dtype, shape);
  const int64_t count = tensor.count();
  for (int64_t sample = 0; sample < count; ++sample) {
    const int64_t planar = sample % channels * (count / channels) + sample / channels;
    const double level = samples.get()[sample] / 65535.0;
    store_double(port.dtype, tensor.data, channels_last ? sample : planar,
                 is_float(port.dtype) ? level : std::round(level * 255));
  }
  return tensor;
}

}  // namespace npurt
