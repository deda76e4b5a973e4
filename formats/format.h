// Ascend's named storage formats: the layout of each, and how one is inferred from a shape.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "formats/dtype.h"
#include "formats/layout.h"

namespace npurt {

// Under their ACL numbers.
enum class Format : int32_t {
  kCustom = -1,  // A layout that has no Ascend name.
  kNCHW = 0,
  kNHWC = 1,
  kND = 2,
  kNC1HWC0 = 3,
  kFractalZ = 4,
  kNDHWC = 27,
  kFractalNZ = 29,
  kNCDHW = 30,
  kNDC1HWC0 = 32,
  kFractalZ3D = 33,
  kFractalNZC0_16 = 50,
  kFractalNZC0_32 = 51,
  kFractalNZC0_2 = 52,
  kFractalNZC0_4 = 53,
  kFractalNZC0_8 = 54,
};

// Neither this nor the two lookups ever give kCustom.
std::vector<Format> named_formats();
std::optional<Format> format_from_number(int64_t number);
// In any letter case; "FRACTAL_" may be left out.
std::optional<Format> format_from_name(std::string_view name);
// "FRACTAL_NZ"; "CUSTOM" for kCustom.
std::string_view format_name(Format format);

// ND, NCHW or NCDHW: the order in which a tensor of this format lists its base sizes.
Format base_format(Format format);

// The format's default for `dtype` if `requested` is 0, and 0 for a format without blocks. Refuses a
// request that the format cannot meet.
int64_t resolve_c0(Format format, DType dtype, int64_t requested);

// Refuses a rank that does not fit the format. `c0` comes from resolve_c0.
Layout format_layout(Format format, std::span<const int64_t> sizes, int64_t c0);

// Inference, by torch_npu's rules of the same names.
struct FormatUnit {
  Format origin;
  Format storage;
};
Format guess_base_format(std::span<const int64_t> sizes);
Format guess_storage_format(std::span<const int64_t> sizes, Format requested);
FormatUnit guess_format_unit(std::span<const int64_t> sizes, Format format);

}  // namespace npurt
