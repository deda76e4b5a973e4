// A step of bytecode that a first convolution does itself, as it pads its plain input. It reads bytes or
// floats, whose channels may be last and in either order, and normalizes each channel. So a camera's frame
// needs no pass of its own.
#pragma once

#include <vector>

#include "backends/cpu/conv/padded_image.h"
#include "backends/cpu/conv/simd/pixel_lines.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {

class PixelPrologue {
 public:
  // Whether `first` is such a step, for input 0 of `second`.
  static bool matches(const Plan& plan, const Step& first, const Step& second);

  // For a step whose producer matches.
  PixelPrologue(const PreparedStep& step, const BindContext& context);

  // Channels that are last stay so in the padded copy, as parting them is several times slower. A pixel there
  // has so many floats, perhaps with the last channel first.
  int64_t lanes() const { return lanes_; }
  bool reverses_lanes() const { return lanes_ > 1 && image_.channel_stride < 0; }

  // Those padded rows of one plane. The zeros come after the normalization.
  void pad_rows(std::byte* const* buffers, const PaddedImage& image, int64_t item, int64_t plane, Range rows,
                float* padded) const;

 private:
  // In bytes. Without a buffer it is the number.
  struct Operand {
    const std::byte* at(std::byte* const* buffers, int64_t item, int64_t channel) const;

    ValueId buffer = kNoValue;
    int64_t offset = 0;
    int64_t item_stride = 0;
    int64_t channel_stride = 0;
    float number = 0;
  };
  struct Term {
    dvm::Opcode opcode;
    int pass;  // Over a line. Each does one Normalization.
    Operand operand;
  };

  Operand image_;
  int64_t element_bytes_;
  int64_t lanes_;
  std::vector<Term> terms_;
  PixelLine first_pass_;
  PixelLine later_pass_;
};

}  // namespace npurt::cpu
