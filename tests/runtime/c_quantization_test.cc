// Quantization through the C API's C++ wrapper. tests/onnx/scaled_weights_test.py checks the arithmetic.
#include <doctest/doctest.h>

#include "runtime/include/npurt.hpp"

namespace npurt {
namespace {

using CaseSizes = std::vector<int64_t>;

template <typename T>
npurt_tensor over(int32_t dtype, const CaseSizes& sizes, const std::vector<T>& elements) {
  return npu::tensor(dtype, sizes, elements.data(), elements.size() * sizeof(T));
}

struct Rows {
  const CaseSizes sizes{2, 3};
  const std::vector<float> x{254, -5, 3, 0, 0, 0};
  const npurt_tensor source = over(NPURT_FLOAT32, sizes, x);
  std::vector<int8_t> bytes = std::vector<int8_t>(6, 9);
  const npurt_tensor values = over(NPURT_INT8, sizes, bytes);
  std::vector<float> restored = std::vector<float>(6);
  const npurt_tensor target = over(NPURT_FLOAT32, sizes, restored);
  CaseSizes scale_sizes;
};

TEST_CASE_FIXTURE(Rows, "the C API quantises rows and restores them") {
  const npurt_quantization how = npu::quantization(NPURT_QUANT_PER_GROUP, NPURT_INT8, 2);
  npurt_tensor scales = npu::describe_scales(how, source, scale_sizes);
  CHECK(scale_sizes == CaseSizes{2, 2});
  std::vector<float> steps(scales.byte_size / sizeof(float));
  scales.data = steps.data();
  npu::quantize(how, source, nullptr, values, &scales);
  CHECK(bytes == std::vector<int8_t>{127, -2, 127, 0, 0, 0});
  CHECK(steps == std::vector<float>{2, 3.0F / 127, 0, 0});
  npu::dequantize(how, values, &scales, target);
  CHECK(restored == std::vector<float>{254, -4, 3, 0, 0, 0});
}

TEST_CASE_FIXTURE(Rows, "the C API takes static scales and strides") {
  const npurt_quantization how = npu::quantization(NPURT_QUANT_STATIC);
  const CaseSizes columns{3};
  const std::vector<float> given{1, 0.5, 2};
  const npurt_tensor factors = over(NPURT_FLOAT32, columns, given);
  const CaseSizes strides{1, 2};
  npurt_tensor by_columns = values;
  by_columns.strides = strides.data();
  npu::quantize(how, source, &factors, by_columns, nullptr);
  CHECK(bytes == std::vector<int8_t>{127, 0, -2, 0, 6, 0});
  npu::dequantize(how, by_columns, &factors, target);
  CHECK(restored == std::vector<float>{127, -4, 3, 0, 0, 0});
}

TEST_CASE_FIXTURE(Rows, "the C API packs MX values, and pads their scales to an even number") {
  const npurt_quantization how = npu::quantization(NPURT_QUANT_MX, NPURT_FLOAT4_E2M1);
  CHECK(npu::describe_scales(how, source, scale_sizes).dtype == NPURT_FLOAT8_E8M0);
  std::vector<uint8_t> exponents(4, 9);
  std::vector<uint8_t> nibbles(3);
  const npurt_tensor scales = over(NPURT_FLOAT8_E8M0, scale_sizes, exponents);
  npu::quantize(how, source, nullptr, over(NPURT_FLOAT4_E2M1, sizes, nibbles), &scales);
  CHECK(exponents == std::vector<uint8_t>{127 + 7 - 2, 0, 0, 0});
  CHECK(nibbles == std::vector<uint8_t>{0x87, 0, 0});
}

TEST_CASE_FIXTURE(Rows, "the C API refuses bad quantisations by name, and writes nothing") {
  const auto refuses = [&](const npurt_quantization& how, const npurt_tensor* scales, const char* words) {
    CHECK_THROWS_WITH_AS(npu::quantize(how, source, nullptr, values, scales), doctest::Contains(words),
                         npu::Error);
    CHECK(bytes == std::vector<int8_t>(6, 9));
  };
  refuses(npu::quantization(5), nullptr, "5 is not a quantisation mode");
  refuses(npu::quantization(NPURT_QUANT_PER_GROUP, NPURT_INT8, 70000), nullptr, "group size 70000");
  refuses(npu::quantization(NPURT_QUANT_PER_TOKEN), nullptr, "`scales` is NULL");
  refuses(npu::quantization(NPURT_QUANT_PER_TOKEN), &target, "must be float32 [2]");
  refuses(npu::quantization(NPURT_QUANT_PER_TOKEN, NPURT_INT4), &target, "must be int4 [2,3]");
  refuses(npu::quantization(NPURT_QUANT_STATIC), nullptr, "needs its scales");
  refuses({}, nullptr, "struct_size");
  CHECK_THROWS_WITH_AS(npu::dequantize(npu::quantization(NPURT_QUANT_PER_TOKEN), values, &source, target),
                       doctest::Contains("float32 [2] scales"), npu::Error);
}

TEST_CASE("group sizes pack into one number") {
  CHECK(npu::pack_group_sizes({1, 1, 32}) == 4295032864);
  CHECK(npu::unpack_group_sizes(npu::pack_group_sizes({65535, 0, 7})) == std::array<int64_t, 3>{65535, 0, 7});
  CHECK_THROWS_WITH_AS(npu::pack_group_sizes({0, 65536, 0}), doctest::Contains("65536"), npu::Error);
  CHECK_THROWS_WITH_AS(npu::unpack_group_sizes(-1), doctest::Contains("not a packing"), npu::Error);
}

}  // namespace
}  // namespace npurt
