// The C API's functions that quantize tensors. They work on plain copies, so any strides or format will do.
#include <algorithm>
#include <array>

#include "base/overlap.h"
#include "formats/quantized/group_sizes.h"
#include "formats/quantized/quantize.h"
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/caller_layout.h"

namespace npurt {
namespace {

static_assert(NPURT_QUANT_NONE == static_cast<int>(QuantMode::kNone) &&
              NPURT_QUANT_MX == static_cast<int>(QuantMode::kMx));

Quantizer quantizer_of(const npurt_quantization* given) {
  check_struct(non_null(given, "quantization"), sizeof *given, "quantization");
  if (given->mode < NPURT_QUANT_NONE || given->mode > NPURT_QUANT_MX)
    fail(kInvalid, "{} is not a quantisation mode; use one of NPURT_QUANT_*", given->mode);
  npurt_tensor values = NPURT_TENSOR_INIT;
  values.dtype = given->dtype;
  return {static_cast<QuantMode>(given->mode), checked_dtype(values), given->group_size};
}

bool makes_scales(const Quantizer& quantizer) {
  return quantizer.mode() != QuantMode::kNone && quantizer.mode() != QuantMode::kStatic;
}

Tensor plain_copy(const npurt_tensor* tensor, const char* name) {
  const npurt_tensor& source = read_struct(tensor, name);
  const CallerLayout layout = layout_of(source);
  const std::span<const std::byte> bytes = checked_data(source, layout);
  Tensor plain = Tensor::allocate(layout.desc.dtype, layout.desc.base_sizes);
  conversion_to_plain(layout).run(bytes, plain.bytes());
  return plain;
}

// A caller's tensor that has been checked to take a result, so that nothing fails once one is written.
struct Destination {
  Destination(const npurt_tensor* tensor, const char* name, const Tensor& result) : result(result) {
    const CallerLayout layout = layout_of(read_struct(tensor, name));
    if (layout.desc.dtype != result.dtype || layout.desc.base_sizes != result.shape) {
      fail(kInvalid, "`{}` is {} {}, but must be {} {}", name, dtype_name(layout.desc.dtype),
           shape_text(layout.desc.base_sizes), dtype_name(result.dtype), shape_text(result.shape));
    }
    bytes = checked_data(*tensor, layout);
    conversion = conversion_from_plain(layout);
  }

  void write() const { conversion->run(result.bytes(), bytes); }

  Tensor result;
  std::span<std::byte> bytes;
  std::optional<Conversion> conversion;
};

}  // namespace
}  // namespace npurt

using namespace npurt;

npurt_status* npurt_quantize_describe_scales(const npurt_quantization* quantization,
                                             const npurt_tensor* source, int64_t* sizes,
                                             npurt_tensor* scales) {
  return guarded([&] {
    const Quantizer quantizer = quantizer_of(quantization);
    const StorageDesc input = layout_of(read_struct(source, "source")).desc;
    if (!makes_scales(quantizer))
      fail(kInvalid, "the mode {} makes no scales", quant_mode_name(quantizer.mode()));
    quantizer.check(input.dtype, input.base_sizes, nullptr);
    const Shape shape = quantizer.scale_shape(input.base_sizes, nullptr);
    npurt_tensor result = NPURT_TENSOR_INIT;
    result.dtype = static_cast<int32_t>(quantizer.scale_dtype());
    result.rank = static_cast<int32_t>(shape.size());
    result.sizes = non_null(sizes, "sizes");
    result.byte_size = byte_size(quantizer.scale_dtype(), element_count(shape));
    write_struct(scales, result, "scales");
    std::ranges::copy(shape, sizes);
  });
}

npurt_status* npurt_quantize(const npurt_quantization* quantization, const npurt_tensor* source,
                             const npurt_tensor* factors, const npurt_tensor* values,
                             const npurt_tensor* scales) {
  return guarded([&] {
    const Quantizer quantizer = quantizer_of(quantization);
    if (!makes_scales(quantizer) && scales != nullptr)
      fail(kInvalid, "the mode {} makes no scales, so `scales` must be NULL",
           quant_mode_name(quantizer.mode()));
    const Tensor given = factors != nullptr ? plain_copy(factors, "factors") : Tensor{};
    const Quantizer::Result result =
        quantizer(plain_copy(source, "source"), factors != nullptr ? &given : nullptr);
    const Destination to_values(values, "values", result.values);
    if (makes_scales(quantizer)) {
      const Destination to_scales(scales, "scales", result.scales);
      if (overlap(to_values.bytes, to_scales.bytes)) fail(kInvalid, "`values` and `scales` overlap");
      to_scales.write();
    }
    to_values.write();
  });
}

npurt_status* npurt_dequantize(const npurt_quantization* quantization, const npurt_tensor* values,
                               const npurt_tensor* scales, const npurt_tensor* target) {
  return guarded([&] {
    const Quantizer quantizer = quantizer_of(quantization);
    const Quantizer::Result stored{plain_copy(values, "values"), quantizer.mode() == QuantMode::kNone
                                                                     ? Tensor{}
                                                                     : plain_copy(scales, "scales")};
    Destination(target, "target", quantizer.restore(stored, checked_dtype(read_struct(target, "target"))))
        .write();
  });
}

npurt_status* npurt_group_sizes_pack(const int64_t sizes[3], int64_t* packed) {
  return guarded([&] {
    non_null(sizes, "sizes");
    *non_null(packed, "packed") = pack_group_sizes({sizes[0], sizes[1], sizes[2]});
  });
}

npurt_status* npurt_group_sizes_unpack(int64_t packed, int64_t sizes[3]) {
  return guarded([&] {
    const GroupSizes groups = unpack_group_sizes(packed);
    std::ranges::copy(std::array{groups.m, groups.n, groups.k}, non_null(sizes, "sizes"));
  });
}
