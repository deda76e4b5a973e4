#include "formats/storage_desc.h"

#include <doctest/doctest.h>

#include "formats/refusal.h"

namespace npurt {

using enum DType;
using enum Format;

TEST_CASE("the worked examples have their storage sizes") {
  const struct {
    Shape sizes;
    DType dtype;
    Format format;
    Shape storage_sizes;
    int64_t c0 = 0;
  } examples[] = {
      {{128, 512}, kI8, kFractalNZ, {16, 8, 16, 32}},
      {{31, 127, 511}, kI8, kFractalNZ, {31, 16, 8, 16, 32}},
      {{128, 512}, kF16, kFractalNZ, {32, 8, 16, 16}},
      {{128, 512}, kF32, kFractalNZ, {32, 8, 16, 16}},
      {{15, 17}, kF16, kFractalNZ, {2, 1, 16, 16}},
      {{15, 17}, kI32, kFractalNZ, {2, 1, 16, 16}},
      {{15, 33}, kI8, kFractalNZ, {2, 1, 16, 32}},
      {{3, 15, 33}, kI8, kFractalNZ, {3, 2, 1, 16, 32}},
      {{15, 17}, kI32, kFractalNZ, {3, 1, 16, 8}, 8},
      {{4, 15, 17}, kI32, kFractalNZ, {4, 3, 1, 16, 8}, 8},
      {{1, 3, 224, 224}, kF16, kNC1HWC0, {1, 1, 224, 224, 16}},
      {{2, 3, 40, 50}, kBF16, kFractalNZ, {2, 3, 4, 3, 16, 16}},
      {{100}, kF16, kFractalNZ, {1, 7, 16, 16}},
      {{40, 50}, kI8, kFractalNZC0_16, {4, 3, 16, 16}},
      {{40, 50}, kF16, kFractalNZC0_32, {2, 3, 16, 32}},
      {{2, 35, 4, 5}, kF32, kNC1HWC0, {2, 3, 4, 5, 16}},
      {{}, kF16, kNC1HWC0, {1, 1, 1, 1, 16}},
      {{20}, kF16, kNC1HWC0, {1, 2, 1, 1, 16}},
      {{20, 7}, kF16, kNC1HWC0, {1, 2, 7, 1, 16}},
      {{20, 7, 5}, kF16, kNC1HWC0, {1, 2, 7, 5, 16}},
      {{64, 3, 7, 7}, kF16, kFractalZ, {49, 4, 16, 16}},
      {{17, 33, 3, 3}, kI8, kFractalZ, {27, 2, 16, 16}},
      {{17, 33, 3, 3}, kI8, kFractalZ, {18, 2, 16, 32}, 32},
      {{20, 7}, kF16, kFractalZ, {14, 1, 16, 16}},
      {{2, 3, 4, 5}, kF32, kNHWC, {2, 4, 5, 3}},
      {{2, 17, 3, 4, 5}, kF16, kNDHWC, {2, 3, 4, 5, 17}},
      {{2, 17, 3, 4, 5}, kF16, kNDC1HWC0, {2, 3, 2, 4, 5, 16}},
      {{20, 17, 3, 4, 5}, kF16, kFractalZ3D, {120, 2, 16, 16}},
      {{20, 7}, kF32, kNCHW, {1, 20, 7, 1}},
      {{2, 3, 4, 5, 6, 7}, kF32, kNCHW, {2, 3, 4, 5, 6, 7}},
      {{40, 1}, kF16, kFractalNZ, {1, 3, 16, 16}},
      {{15, 65}, kI4, kFractalNZ, {2, 1, 16, 64}},
      {{15, 9}, kF32, kFractalNZC0_2, {5, 1, 16, 2}},
      {{15, 9}, kF32, kFractalNZC0_4, {3, 1, 16, 4}},
      {{15, 9}, kF32, kFractalNZC0_8, {2, 1, 16, 8}},
  };
  for (const auto& [sizes, dtype, format, storage_sizes, c0] : examples) {
    const std::string label = std::string(format_name(format)) + shape_text(sizes);
    INFO(label);
    const StorageDesc desc = describe(dtype, sizes, format, c0);
    CHECK(desc.storage_sizes == storage_sizes);
    CHECK(rebuild_saved(desc) == desc);
  }
  CHECK(describe_inferred(kF32, {12}, kFractalNZ) == describe(kF32, {12}));
}

TEST_CASE("formats are found by their ACL numbers and names") {
  const std::pair<int, std::string_view> formats[] = {{0, "NCHW"},
                                                      {1, "NHWC"},
                                                      {2, "ND"},
                                                      {3, "NC1HWC0"},
                                                      {4, "FRACTAL_Z"},
                                                      {27, "NDHWC"},
                                                      {29, "FRACTAL_NZ"},
                                                      {30, "NCDHW"},
                                                      {32, "NDC1HWC0"},
                                                      {33, "FRACTAL_Z_3D"},
                                                      {50, "FRACTAL_NZ_C0_16"},
                                                      {51, "FRACTAL_NZ_C0_32"},
                                                      {52, "FRACTAL_NZ_C0_2"},
                                                      {53, "FRACTAL_NZ_C0_4"},
                                                      {54, "FRACTAL_NZ_C0_8"}};
  CHECK(named_formats().size() == std::size(formats));
  for (const auto& [number, name] : formats) {
    CHECK(format_name(format_from_number(number).value()) == name);
    CHECK(format_from_name(name) == format_from_number(number));
  }
  CHECK(format_from_name("nz") == kFractalNZ);
  CHECK(!format_from_name("CUSTOM"));
  CHECK(!format_from_number(-1));
  CHECK(!format_from_number((int64_t{1} << 32) + 2));
}

TEST_CASE("formats are inferred by torch_npu's rules") {
  const struct {
    Shape sizes;
    Format requested, origin, storage;
  } cases[] = {
      {{4, 4}, kFractalNZ, kND, kFractalNZ},
      {{4, 4, 4, 4}, kFractalNZ, kND, kFractalNZ},
      {{4, 4, 4, 4}, kND, kNCHW, kNCHW},
      {{4, 4, 4, 4}, kNCDHW, kNCHW, kNCHW},
      {{4, 4, 4, 4}, kNDC1HWC0, kNCHW, kNCHW},
      {{4, 4, 4, 4}, kFractalZ, kNCHW, kFractalZ},
      {{4, 4, 4, 4, 4}, kNCDHW, kNCDHW, kNCDHW},
      {{4, 4, 4, 4, 4}, kFractalZ3D, kNCDHW, kFractalZ3D},
      {{4, 4, 4}, kNCDHW, kND, kND},
      {{4, 4, 4}, kNCHW, kND, kND},
      {{}, kNC1HWC0, kND, kND},
      {{1}, kFractalNZC0_16, kND, kND},
      {{1}, kNC1HWC0, kNCHW, kNC1HWC0},
  };
  for (const auto& [sizes, requested, origin, storage] : cases) {
    const std::string label = std::string(format_name(requested)) + shape_text(sizes);
    INFO(label);
    const StorageDesc desc = describe_inferred(kF16, sizes, requested);
    CHECK(desc.origin_format == origin);
    CHECK(desc.format == storage);
  }
}

TEST_CASE("descriptors are the same where they store alike") {
  const Shape cube{4, 4, 4, 4};
  CHECK(same_storage(describe(kF32, cube), describe(kF32, cube, kNCHW)));
  CHECK(same_storage(describe(kF32, cube, kNHWC), describe(kF32, cube, kNHWC)));
  CHECK(!same_storage(describe(kF32, cube, kNCHW), describe(kF32, cube, kNHWC)));
  CHECK(!same_storage(describe(kF32, {15, 17}, kFractalNZ), describe(kF32, {15, 18}, kFractalNZ)));
  CHECK(!same_storage(describe(kF32, {15, 17}, kFractalNZ), describe(kF32, {15, 17}, kFractalNZ, 8)));
  CHECK(!same_storage(describe(kF32, {4, 4}, Layout{{0}, {1}}), describe(kF32, {4, 4}, Layout{{1}, {0}})));
}

TEST_CASE("plainness follows from where the elements are, whatever the format's name") {
  CHECK(is_plain(describe(kF32, {})));
  CHECK(is_plain(describe(kF32, {5, 3}, kNCHW)));
  CHECK(is_plain(describe(kF32, {2, 1, 4, 5}, kNHWC)));
  CHECK(is_plain(describe(kF32, {32, 16}, kFractalNZ)));
  CHECK(!is_plain(describe(kF32, {2, 3, 4, 5}, kNHWC)));
  CHECK(!is_plain(describe(kF32, {32, 32}, kFractalNZ)));
  CHECK(!is_plain(describe(kF32, {31, 16}, kFractalNZ)));
}

TEST_CASE("resizing keeps the format and C0, unless the data outgrows the shape") {
  const StorageDesc desc = describe(kI32, {15, 17}, kFractalNZ, 8);
  CHECK(memory_size(desc) == 3 * 16 * 8);
  CHECK(resized(desc, {17, 9}).storage_sizes == Shape{2, 2, 16, 8});
  CHECK(resized(desc, {3, 0, 5}).base_strides == Shape{5, 5, 1});
  CHECK(resized(desc, {}).base_strides.empty());
  CHECK(resized(desc, {17, 9}, {153}) == resized(desc, {17, 9}));
  CHECK(resized(desc, {17, 9}, {154}) == describe(kI32, {154}));
  CHECK(resized(desc, {2, 2}, {1, 2, 3, 4}).format == kNCHW);
}

TEST_CASE("a saved descriptor keeps its format, and none of its fields is trusted") {
  const StorageDesc desc = describe(kI32, {15, 17}, kFractalNZ, 8);
  CHECK(rebuild_saved({.dtype = kI32, .base_sizes = {15, 17}, .format = kFractalNZ, .c0 = 8}) == desc);
  const StorageDesc custom = describe(kF32, {20, 3}, Layout{{0}, {1}, {0, 16}});
  CHECK(rebuild_saved(custom) == custom);

  const auto check_damage = [&](const char* reason, FunctionRef<void(StorageDesc&)> damage) {
    StorageDesc saved = desc;
    damage(saved);
    check_refused(
        reason, [&] { rebuild_saved(saved); }, ErrorCode::kInvalidModel);
  };
  check_damage("storage sizes", [](StorageDesc& saved) { saved.storage_sizes[0] = 2; });
  check_damage("base strides", [](StorageDesc& saved) { saved.base_strides[0] = 1000; });
  check_damage("layout", [](StorageDesc& saved) { saved.c0 = 16; });
  check_damage("negative", [](StorageDesc& saved) { saved.base_sizes[0] = -15; });
  check_damage("named format", [](StorageDesc& saved) { saved.format = static_cast<Format>(28); });
  check_damage("base format", [](StorageDesc& saved) { saved.origin_format = kFractalZ; });
  check_damage("dtype", [](StorageDesc& saved) { saved.dtype = static_cast<DType>(200); });
}

TEST_CASE("a rank or a C0 that does not fit the format is refused") {
  for (const Format format : {kNHWC, kNC1HWC0, kFractalZ}) {
    check_refused("has rank 5", [&] { describe(kF16, Shape(5, 2), format); });
  }
  for (const Format format : {kNCDHW, kNDHWC, kNDC1HWC0, kFractalZ3D}) {
    check_refused("has rank 4", [&] { describe(kF16, Shape(4, 2), format); });
    check_refused("has rank 6", [&] { describe(kF16, Shape(6, 2), format); });
  }
  check_refused("has rank 3", [] { describe(kF16, {2, 2, 2}, kNHWC); });
  check_refused("takes no C0", [] { describe(kF16, {2, 2}, kND, 16); });
  check_refused("must be positive", [] { describe(kF16, {2, 2}, kFractalNZ, -1); });
  check_refused("C0 of 8", [] { describe(kF16, {2, 2}, kFractalNZC0_16, 8); });
}

TEST_CASE("sizes that overflow are refused") {
  constexpr int64_t kHuge = int64_t{1} << 60;
  check_refused("overflows", [] { describe(kI8, {kHuge, 16}); });
  check_refused("overflows", [] { describe(kI8, {0, kHuge, 16}); });
  check_refused("overflows", [] { describe(kF64, {kHuge}); });
  check_refused("overflows", [] { describe(kI8, {kHuge / 16, 1, 1}, kFractalNZ); });
  check_refused("overflows", [] { describe(kI8, {2, 2}, kFractalNZ, kHuge); });
  check_refused("overflows", [] { describe(kI8, {2}, Layout{{0}, {0, kHuge}, {0, kHuge}}); });
}

TEST_CASE("a layout that does not hold each element once is refused") {
  const std::pair<const char*, Layout> cases[] = {
      {"leaves out axis 0", {}},          {"leaves out axis 1", {{0}, {0, 4}}},
      {"names axis 2", {{0}, {1}, {2}}},  {"names axis -2", {{0}, {1}, {-2}}},
      {"length 0", {{0}, {1}, {1}}},      {"length -4", {{0, -4}, {1}}},
      {"too few", {{0, 2}, {1}, {0, 2}}}, {"nothing to merge", {{0, 0, true}, {1}}},
  };
  for (const auto& entry : cases) check_refused(entry.first, [&] { describe(kF32, {5, 6}, entry.second); });
  CHECK(describe(kF32, {5, 6}, Layout{{0, 4}, {1, 0, true}, {0, 2}}).storage_sizes == Shape{24, 2});
}

}  // namespace npurt
