// Says how a tensor lies in memory.
#pragma once

#include <span>

#include "formats/dtype.h"
#include "formats/format.h"
#include "formats/layout.h"
#include "formats/shape.h"

namespace npurt {

// A plain value: a copy keeps the format and C0. Sizes count elements, packed ones too.
struct StorageDesc {
  DType dtype = DType::kF32;
  Shape base_sizes;
  Shape base_strides;
  Shape storage_sizes;
  Format origin_format = Format::kND;
  Format format = Format::kND;
  int64_t c0 = 0;  // 0 where the format has no blocks.
  Layout layout;

  bool operator==(const StorageDesc&) const = default;
};

// A `c0` of 0 takes the format's default for the dtype.
StorageDesc describe(DType dtype, Shape sizes, Format format = Format::kND, int64_t c0 = 0);
StorageDesc describe(DType dtype, Shape sizes, Layout layout);

// What torch_npu would allocate: the format is inferred first, so it may not be the requested one.
StorageDesc describe_inferred(DType dtype, Shape sizes, Format requested, int64_t c0 = 0);

// Works a descriptor out again from fields that were read from a file, and fails with kInvalidModel
// where they contradict each other. Fields that follow from the others may be empty: base strides,
// storage sizes, and the layout of a named format.
StorageDesc rebuild_saved(const StorageDesc& saved);

// The same format and C0 over new sizes.
StorageDesc resized(const StorageDesc& desc, Shape sizes);
// As above, unless the data to hold has more elements than `sizes`: then its sizes, in a base format.
StorageDesc resized(const StorageDesc& desc, Shape sizes, Shape data_sizes);

// Whether both have the same sizes and put each element in the same place. Dtypes are not compared.
bool same_storage(const StorageDesc& a, const StorageDesc& b);

// Whether storage is the row-major order of the base sizes, with no padding.
bool is_plain(const StorageDesc& desc);
// In elements, padding included.
int64_t memory_size(const StorageDesc& desc);
int64_t storage_bytes(const StorageDesc& desc);

}  // namespace npurt
