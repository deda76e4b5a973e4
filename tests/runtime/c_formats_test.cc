// The format manager's inference, resizing and comparison, through the C API.
#include <doctest/doctest.h>

#include "formats/shape.h"
#include "runtime/include/npurt.hpp"

namespace npurt {
namespace {

npurt_tensor in_format(const Shape& sizes, int32_t format, int64_t c0 = 0) {
  npurt_tensor tensor = npu::tensor(NPURT_INT32, sizes, nullptr, 0, format);
  tensor.c0 = c0;
  return tensor;
}

TEST_CASE("a caller's format is inferred as torch_npu allocates it") {
  const struct {
    Shape sizes;
    int32_t requested, inferred;
    Shape storage;
  } examples[] = {{{12}, NPURT_FORMAT_FRACTAL_NZ, NPURT_FORMAT_ND, {12}},
                  {{15, 17}, NPURT_FORMAT_FRACTAL_NZ, NPURT_FORMAT_FRACTAL_NZ, {2, 1, 16, 16}},
                  {{2, 3, 4, 5}, NPURT_FORMAT_ND, NPURT_FORMAT_NCHW, {2, 3, 4, 5}},
                  {{2, 3, 4, 5}, NPURT_FORMAT_NDC1HWC0, NPURT_FORMAT_NCHW, {2, 3, 4, 5}},
                  {{3, 4, 5}, NPURT_FORMAT_NCHW, NPURT_FORMAT_ND, {3, 4, 5}},
                  {{}, NPURT_FORMAT_NC1HWC0, NPURT_FORMAT_ND, {}},
                  {{20}, NPURT_FORMAT_NC1HWC0, NPURT_FORMAT_NC1HWC0, {1, 2, 1, 1, 16}}};
  for (const auto& example : examples) {
    npurt_tensor tensor = in_format(example.sizes, example.requested);
    npu::infer_format(tensor);
    CHECK(tensor.format == example.inferred);
    CHECK(npu::storage_sizes(tensor) == example.storage);
    size_t bytes = 4;
    for (const int64_t size : example.storage) bytes *= size;
    CHECK(tensor.byte_size == bytes);
  }
  const Shape matrix{4, 4};
  npurt_tensor negative = in_format(examples[0].sizes, NPURT_FORMAT_FRACTAL_NZ, -7);
  CHECK_THROWS_AS(npu::infer_format(negative), npu::Error);
  npurt_tensor unfit = in_format(matrix, NPURT_FORMAT_NDC1HWC0);
  CHECK_THROWS_AS(npu::infer_format(unfit), npu::Error);
  CHECK(unfit.format == NPURT_FORMAT_NDC1HWC0);
}

TEST_CASE("a caller's tensor is resized in its format and C0, unless its content outgrows the sizes") {
  const Shape first{15, 17};
  const Shape second{17, 9};
  const Shape fits{153};
  const Shape larger{1, 2, 7, 11};
  npurt_tensor tensor = in_format(first, NPURT_FORMAT_FRACTAL_NZ, 8);
  tensor.data = &tensor;
  npurt_tensor content = in_format(fits, NPURT_FORMAT_ND);
  npu::resize(tensor, second, &content);
  CHECK(npu::storage_sizes(tensor) == Shape{2, 2, 16, 8});
  CHECK(tensor.byte_size == 2 * 2 * 16 * 8 * 4);
  CHECK(tensor.data == nullptr);

  content = in_format(larger, NPURT_FORMAT_ND);
  npu::resize(tensor, second, &content);
  CHECK(tensor.format == NPURT_FORMAT_NCHW);
  CHECK(tensor.c0 == 0);
  CHECK(npu::storage_sizes(tensor) == larger);

  const Shape vast{INT64_MAX, 3};
  CHECK_THROWS_AS(npu::resize(tensor, vast), npu::Error);
  CHECK(npu::storage_sizes(tensor) == larger);
}

TEST_CASE("callers' tensors have the same storage where each element has the same place") {
  const Shape cube{4, 4, 4, 4};
  const Shape matrix{15, 17};
  const npurt_tensor plain = in_format(cube, NPURT_FORMAT_ND);
  const npurt_tensor blocked = in_format(matrix, NPURT_FORMAT_FRACTAL_NZ);
  CHECK(npu::same_storage(plain, in_format(cube, NPURT_FORMAT_NCHW)));
  CHECK(!npu::same_storage(plain, in_format(cube, NPURT_FORMAT_NHWC)));
  CHECK(npu::same_storage(blocked, in_format(matrix, NPURT_FORMAT_FRACTAL_NZ, 16)));
  CHECK(!npu::same_storage(blocked, in_format(matrix, NPURT_FORMAT_FRACTAL_NZ, 8)));
  npurt_tensor strided = plain;
  const Shape dense{64, 16, 4, 1};
  const Shape reversed{1, 4, 16, 64};
  strided.strides = dense.data();
  CHECK(npu::same_storage(plain, strided));
  strided.strides = reversed.data();
  CHECK(!npu::same_storage(plain, strided));
  CHECK(npu::same_storage(strided, strided));
}

}  // namespace
}  // namespace npurt
