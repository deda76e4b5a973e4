#include "formats/storage_desc.h"

#include <utility>

#include "base/error.h"

namespace npurt {
namespace {

bool is_base(Format format) { return base_format(format) == format; }

void check_saved(std::string_view field, const Shape& saved, const Shape& computed) {
  if (saved.empty() || saved == computed) return;
  fail(ErrorCode::kInvalidModel, "its {} are {}, but should be {}", field, shape_text(saved),
       shape_text(computed));
}

}  // namespace

StorageDesc describe(DType dtype, Shape sizes, Layout layout) {
  const Shape lengths = part_lengths(layout, sizes);
  StorageDesc desc{.dtype = dtype, .base_strides = dense_strides(sizes), .format = Format::kCustom};
  for (size_t i = 0; i < layout.size(); ++i) {
    if (!layout[i].merged) desc.storage_sizes.push_back(1);
    desc.storage_sizes.back() *= lengths[i];
  }
  desc.base_sizes = std::move(sizes);
  desc.layout = std::move(layout);
  storage_bytes(desc);  // Refuses an overflow now, so that later arithmetic needs no checks.
  return desc;
}

StorageDesc describe(DType dtype, Shape sizes, Format format, int64_t c0) {
  c0 = resolve_c0(format, dtype, c0);
  Layout layout = format_layout(format, sizes, c0);
  StorageDesc desc = describe(dtype, std::move(sizes), std::move(layout));
  desc.origin_format = base_format(format);
  desc.format = format;
  desc.c0 = c0;
  return desc;
}

StorageDesc describe_inferred(DType dtype, Shape sizes, Format requested, int64_t c0) {
  const FormatUnit unit = guess_format_unit(sizes, guess_storage_format(sizes, requested));
  StorageDesc desc = describe(dtype, std::move(sizes), unit.storage, unit.storage == requested ? c0 : 0);
  desc.origin_format = unit.origin;
  return desc;
}

StorageDesc rebuild_saved(const StorageDesc& saved) try {
  if (!dtype_from_number(static_cast<int64_t>(saved.dtype))) {
    fail(ErrorCode::kInvalidModel, "{} is not the number of a dtype", static_cast<int>(saved.dtype));
  }
  StorageDesc desc = saved.format == Format::kCustom
                         ? describe(saved.dtype, saved.base_sizes, saved.layout)
                         : describe(saved.dtype, saved.base_sizes, saved.format, saved.c0);
  if (!saved.layout.empty() && saved.layout != desc.layout) {
    fail(ErrorCode::kInvalidModel, "its layout is not that of {}", format_name(desc.format));
  }
  check_saved("base strides", saved.base_strides, desc.base_strides);
  check_saved("storage sizes", saved.storage_sizes, desc.storage_sizes);
  if (!is_base(saved.origin_format)) {
    fail(ErrorCode::kInvalidModel, "its origin, {}, is not a base format", format_name(saved.origin_format));
  }
  desc.origin_format = saved.origin_format;
  return desc;
} catch (const Error& error) {
  fail(ErrorCode::kInvalidModel, "a saved tensor descriptor is damaged: {}", error.what());
}

StorageDesc resized(const StorageDesc& desc, Shape sizes) {
  StorageDesc result = desc.format == Format::kCustom
                           ? describe(desc.dtype, std::move(sizes), desc.layout)
                           : describe(desc.dtype, std::move(sizes), desc.format, desc.c0);
  result.origin_format = desc.origin_format;
  return result;
}

StorageDesc resized(const StorageDesc& desc, Shape sizes, Shape data_sizes) {
  if (element_count(data_sizes) <= element_count(sizes)) return resized(desc, std::move(sizes));
  const Format base = guess_base_format(data_sizes);
  return describe(desc.dtype, std::move(data_sizes), base);
}

bool same_storage(const StorageDesc& a, const StorageDesc& b) {
  if (a.base_sizes != b.base_sizes || a.base_strides != b.base_strides ||
      a.storage_sizes != b.storage_sizes) {
    return false;
  }
  if (is_base(a.format) && is_base(b.format)) return true;
  return a.origin_format == b.origin_format && a.format == b.format && a.layout == b.layout;
}

bool is_plain(const StorageDesc& desc) {
  const int64_t count = element_count(desc.base_sizes);
  if (memory_size(desc) != count) return false;
  if (count == 0) return true;
  const Shape lengths = part_lengths(desc.layout, desc.base_sizes);
  int previous = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] == 1) continue;
    if (desc.layout[i].axis < previous) return false;
    previous = desc.layout[i].axis;
  }
  return true;
}

int64_t memory_size(const StorageDesc& desc) { return element_count(desc.storage_sizes); }

int64_t storage_bytes(const StorageDesc& desc) { return byte_size(desc.dtype, memory_size(desc)); }

}  // namespace npurt
