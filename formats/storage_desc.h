// Says how a tensor lies in memory.
#pragma once

#include <span>

#include "formats/dtype.h"
#include "formats/layout.h"
#include "formats/shape.h"

namespace npurt {

// Under their ACL numbers.
enum class Format : int32_t {
  kCustom = -1,  // A layout that has no Ascend name.
  kNCHW = 0,
  kNHWC = 1,
  kND = 2,
  kNC1HWC0 = 3,
  kFractalNZ = 29,
};

struct StorageDesc {
  DType dtype = DType::kF32;
  Shape base_sizes;
  Shape base_strides;
  Shape storage_sizes;
  Format origin_format = Format::kND;
  Format format = Format::kND;
  int64_t c0 = 0;  // 0 where the format has no blocks.
  Layout layout;
};

// A `c0` of 0 takes the format's default for the dtype.
StorageDesc describe(DType dtype, Shape sizes, Format format = Format::kND, int64_t c0 = 0);
StorageDesc describe(DType dtype, Shape sizes, Layout layout);

// Whether storage is the row-major order of the base sizes, with no padding.
bool is_plain(const StorageDesc& desc);
int64_t storage_bytes(const StorageDesc& desc);

}  // namespace npurt
