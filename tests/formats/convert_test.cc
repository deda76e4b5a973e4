#include "formats/convert.h"

#include <doctest/doctest.h>
#include <tbb/global_control.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "formats/element.h"
#include "formats/index_formulas.h"
#include "formats/refusal.h"
#include "formats/stored_tensor.h"

namespace npurt {
namespace {

using Bytes = std::vector<std::byte>;
using Locator = FunctionRef<int64_t(const Shape& index)>;

constexpr DType kEveryWidth[] = {DType::kI2, DType::kU4, DType::kI8, DType::kF16, DType::kF32, DType::kI64};
constexpr std::byte kDirt{0xa5};

struct Random {
  std::mt19937_64 engine;

  int64_t below(int64_t bound) { return static_cast<int64_t>(engine() % bound); }

  Shape sizes(int64_t rank, int64_t most_elements) {
    const Shape choices{1, 1, 2, 3, 15, 16, 17, 31, 32, 33, 48, 65, 130};
    Shape sizes(rank);
    for (int64_t& size : sizes) size = below(30) == 0 ? 0 : choices[below(std::ssize(choices))];
    while (element_count(sizes) > most_elements) sizes[below(rank)] = 1 + below(3);
    return sizes;
  }

  Bytes bytes(int64_t count) {
    std::vector<uint64_t> words(count / 8 + 1);
    for (uint64_t& word : words) word = engine();
    const std::byte* first = std::as_bytes(std::span(words)).data();
    return {first, first + count};
  }
};

// `storage`, with element i of the tensor set to values[i].
Bytes placed(DType dtype, const Shape& sizes, const Bytes& values, Bytes storage, Locator offset_of) {
  Shape index(sizes.size());
  for (int64_t i = 0, count = element_count(sizes); i < count; ++i) {
    store_bits(dtype, storage.data(), offset_of(index), load_bits(dtype, values.data(), i));
    for (auto axis = std::ssize(sizes) - 1; axis >= 0 && ++index[axis] == sizes[axis]; --axis)
      index[axis] = 0;
  }
  return storage;
}

// What a Layout means, one element at a time.
int64_t offset_in_layout(const Layout& layout, const Shape& lengths, Shape index) {
  Shape digits(layout.size());
  for (auto i = std::ssize(layout) - 1; i >= 0; --i) {
    if (layout[i].axis == kAbsentAxis) continue;
    digits[i] = index[layout[i].axis] % lengths[i];
    index[layout[i].axis] /= lengths[i];
  }
  return locate_row_major(lengths, digits).offset;
}

Bytes stored(const StorageDesc& desc, const Bytes& values, std::byte padding = {}) {
  const Shape lengths = part_lengths(desc.layout, desc.base_sizes);
  return placed(
      desc.dtype, desc.base_sizes, values, Bytes(storage_bytes(desc), padding), [&](const Shape& index) {
        return desc.format == Format::kCustom ? offset_in_layout(desc.layout, lengths, index)
                                              : locate(desc.format, desc.c0, desc.base_sizes, index).offset;
      });
}

Bytes converted(const StorageDesc& from, const StorageDesc& to, const Bytes& source,
                ThreadPool* pool = nullptr) {
  Bytes target(storage_bytes(to), kDirt);
  Conversion(from, to).run(source, target, pool);
  return target;
}

// The source's padding is dirty, and must not reach the target.
void check_both_ways(const StorageDesc& a, const StorageDesc& b, Random& random) {
  INFO(format_name(a.format), shape_text(a.storage_sizes), " and ", format_name(b.format),
       shape_text(b.storage_sizes), " of ", dtype_name(a.dtype), shape_text(a.base_sizes));
  const Bytes values = random.bytes(byte_size(a.dtype, element_count(a.base_sizes)));
  const Bytes as_b = converted(a, b, stored(a, values, kDirt));
  REQUIRE((as_b == stored(b, values)));
  REQUIRE((converted(b, a, as_b) == stored(a, values)));
}

int64_t random_rank(Format format, Random& random) {
  if (base_format(format) == Format::kNCDHW) return 5;
  return format == Format::kNHWC ? 4 : random.below(5);
}

Layout random_layout(int rank, Random& random) {
  Layout layout = plain_layout(rank);
  for (int64_t splits = random.below(4); splits > 0; --splits) {
    layout.push_back({static_cast<int>(random.below(rank + 1)) + kAbsentAxis});
  }
  std::ranges::shuffle(layout, random.engine);
  const Shape blocks{1, 2, 3, 4, 5, 6, 8, 16};
  for (auto part = layout.begin(); part != layout.end(); ++part) {
    const bool inner = std::ranges::find(layout.begin(), part, part->axis, &LayoutPart::axis) != part;
    if (inner || part->axis == kAbsentAxis) part->block = blocks[random.below(std::ssize(blocks))];
  }
  return layout;
}

StridedView random_view(const Shape& sizes, Random& random) {
  Shape order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random.engine);
  Shape steps;
  Shape whole(sizes.size());
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    steps.push_back(Shape{1, 1, 1, 2, -1, -2}[random.below(6)]);
    whole[order[axis]] = sizes[axis] * std::abs(steps[axis]) + random.below(2);
  }
  StridedView view = permuted(dense_view(whole), order);
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    view = sliced(view, axis, steps[axis] > 0 ? 0 : view.sizes[axis] - 1, sizes[axis], steps[axis]);
  }
  return view;
}

}  // namespace

TEST_CASE("the worked examples' elements land at their offsets") {
  const auto offset_of = [](Format format, const Shape& sizes, const Shape& index) {
    const Tensor tensor = Tensor::allocate(DType::kF16, sizes);
    store_double(tensor.dtype, tensor.data, locate_row_major(sizes, index).offset, 1);
    const StoredTensor blocked = store_as(tensor, describe(tensor.dtype, sizes, format));
    CHECK(to_doubles(to_plain(blocked)) == to_doubles(tensor));
    int64_t offset = 0;
    while (offset < memory_size(blocked.desc) && load_bits(tensor.dtype, blocked.data, offset) == 0) ++offset;
    return offset;
  };
  CHECK(offset_of(Format::kFractalNZ, {40, 50}, {17, 35}) == 1811);
  CHECK(offset_of(Format::kNC1HWC0, {2, 35, 4, 5}, {1, 18, 2, 3}) == 1490);
  CHECK(offset_of(Format::kFractalZ, {17, 33, 3, 3}, {16, 20, 1, 2}) == 7428);
}

TEST_CASE("every format and element size follows its index formula") {
  Random random{std::mt19937_64(1)};
  for (const Format format : named_formats()) {
    for (const DType dtype : kEveryWidth) {
      for (int round = 0; round < 8; ++round) {
        const Shape sizes = random.sizes(random_rank(format, random), 2500);
        const StorageDesc desc = describe(dtype, sizes, format);
        REQUIRE(memory_size(desc) == locate(format, desc.c0, sizes, Shape(sizes.size())).memory_size);
        check_both_ways(describe(dtype, sizes), desc, random);
      }
    }
  }
}

TEST_CASE("every pair of sizes around a block's edge converts") {
  Random random{std::mt19937_64(2)};
  for (const DType dtype : kEveryWidth) {
    for (const int64_t a : {0, 1, 15, 16, 17, 33}) {
      for (const int64_t b : {0, 1, 15, 16, 17, 33}) {
        for (const Format format : {Format::kFractalNZ, Format::kNC1HWC0}) {
          check_both_ways(describe(dtype, {a, b}), describe(dtype, {a, b}, format), random);
        }
        check_both_ways(describe(dtype, {a, b, 1, 2}), describe(dtype, {a, b, 1, 2}, Format::kFractalZ),
                        random);
      }
    }
  }
}

TEST_CASE("any two formats that fit a tensor convert directly") {
  Random random{std::mt19937_64(3)};
  const auto fits = [](Format format, int rank) {
    return base_format(format) == Format::kND ||
           base_format(format) == (rank == 4 ? Format::kNCHW : Format::kNCDHW);
  };
  for (const int rank : {4, 5}) {
    for (const Format a : named_formats()) {
      for (const Format b : named_formats()) {
        if (a > b || !fits(a, rank) || !fits(b, rank)) continue;
        const DType dtype = kEveryWidth[random.below(std::size(kEveryWidth))];
        const Shape sizes = random.sizes(rank, 1000);
        check_both_ways(describe(dtype, sizes, a), describe(dtype, sizes, b), random);
      }
    }
  }
}

TEST_CASE("any two layouts convert, even where their blocks do not divide each other") {
  Random random{std::mt19937_64(4)};
  for (int round = 0; round < 400; ++round) {
    const DType dtype = kEveryWidth[round % std::size(kEveryWidth)];
    const auto rank = static_cast<int>(random.below(4));
    const Shape sizes = random.sizes(rank, 600);
    check_both_ways(describe(dtype, sizes, random_layout(rank, random)),
                    describe(dtype, sizes, random_layout(rank, random)), random);
  }
}

TEST_CASE("convolution weights convert") {
  Random random{std::mt19937_64(5)};
  for (const Shape& sizes :
       {Shape{40, 35, 5}, Shape{33, 20, 3, 3}, Shape{48, 32, 1, 1}, Shape{17, 3, 2, 3, 3}}) {
    for (const Layout& blocks : {Layout{{1, 16}, {0, 16}}, Layout{{0, 16}}}) {
      Layout layout = plain_layout(static_cast<int>(sizes.size()));
      layout.insert(layout.end(), blocks.begin(), blocks.end());
      check_both_ways(describe(DType::kF32, sizes), describe(DType::kF32, sizes, layout), random);
    }
  }
}

TEST_CASE("a strided view is read, and is written without touching its gaps") {
  Random random{std::mt19937_64(6)};
  for (int round = 0; round < 200; ++round) {
    const DType dtype = kEveryWidth[round % std::size(kEveryWidth)];
    const Shape sizes = random.sizes(random.below(4), 1200);
    const StorageDesc desc = describe(dtype, sizes, random.below(2) == 0 ? Format::kND : Format::kFractalNZ);
    const StridedView view = random_view(sizes, random);
    INFO(dtype_name(dtype), shape_text(sizes), " with strides ", shape_text(view.strides));
    const Bytes values = random.bytes(byte_size(dtype, element_count(sizes)));
    const Bytes dirt(byte_size(dtype, required_size(view)) + random.below(3), kDirt);
    const Bytes viewed = placed(dtype, sizes, values, dirt, [&](const Shape& index) {
      return std::inner_product(index.begin(), index.end(), view.strides.begin(), view.offset);
    });

    Bytes storage(storage_bytes(desc), kDirt);
    Conversion(view, desc).run(viewed, storage);
    REQUIRE((storage == stored(desc, values)));
    Bytes written = dirt;
    Conversion(desc, view).run(storage, written);
    REQUIRE((written == viewed));
  }
}

TEST_CASE("a broadcast view repeats its elements") {
  const Tensor column = from_ints(DType::kI16, {2, 1}, {7, 8});
  const Tensor result = Tensor::allocate(DType::kI16, {2, 2, 3});
  Conversion(broadcast(dense_view(column.shape), result.shape), describe(result.dtype, result.shape))
      .run(column.bytes(), result.bytes());
  CHECK(to_ints(result) == Shape{7, 7, 7, 8, 8, 8, 7, 7, 7, 8, 8, 8});
}

TEST_CASE("tensors larger than the cache convert, on one thread and on five") {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, 5);
  ThreadPool pool(5);
  Random random{std::mt19937_64(7)};
  const Bytes noise = random.bytes(14 << 20);
  for (const StorageDesc& desc : {describe(DType::kF32, {1111, 3001}, Format::kFractalNZ),
                                  describe(DType::kI8, {3400, 4096}, Format::kFractalNZ),
                                  describe(DType::kF16, {3, 61, 191, 193}, Format::kNC1HWC0),
                                  describe(DType::kU8, {2, 3, 1500, 1501}, Format::kNHWC)}) {
    INFO(format_name(desc.format), shape_text(desc.base_sizes));
    const StorageDesc plain = describe(desc.dtype, desc.base_sizes);
    const Bytes values(noise.data(), noise.data() + storage_bytes(plain));
    const Bytes blocked = converted(plain, desc, values, &pool);
    CHECK((converted(plain, desc, values) == blocked));
    CHECK((converted(desc, plain, blocked, &pool) == values));
    for (int sample = 0; sample < 5000; ++sample) {
      Shape index;
      for (const int64_t size : desc.base_sizes) index.push_back(random.below(size));
      REQUIRE(load_bits(desc.dtype, blocked.data(),
                        locate(desc.format, desc.c0, desc.base_sizes, index).offset) ==
              load_bits(desc.dtype, values.data(), locate_row_major(desc.base_sizes, index).offset));
    }
  }
}

TEST_CASE("a conversion refuses what it cannot do, and leaves the target alone") {
  const StorageDesc plain = describe(DType::kF16, {15, 17});
  const StorageDesc nz = describe(DType::kF16, {15, 17}, Format::kFractalNZ);
  check_refused("dtype float16 to int16", [&] { Conversion(plain, describe(DType::kI16, {15, 17})); });
  check_refused("shape [15,17] to [17,15]", [&] { Conversion(plain, describe(DType::kF16, {17, 15})); });
  check_refused("may overlap", [&] { Conversion(nz, StridedView{{15, 17}, {16, 1}}); });
  check_refused("before the start", [&] { Conversion(StridedView{{15, 17}, {17, -1}, 15}, nz); });
  check_refused("overflows", [&] { Conversion(StridedView{{15, 17}, {int64_t{1} << 58, 1}}, nz); });

  const Bytes source(1000);
  Bytes target(1024, kDirt);
  const auto first = [&](size_t count) { return std::span(source).first(count); };
  const Conversion conversion(plain, nz);
  check_refused("source buffer has 509 bytes", [&] { conversion.run(first(509), target); });
  check_refused("source buffer has 511 bytes", [&] { conversion.run(first(511), target); });
  check_refused("takes 1024", [&] { conversion.run(first(510), std::span(target).first(510)); });
  check_refused("in place", [&] { conversion.run(std::span(target).last(510), target); });
  check_refused("takes 594", [&] { Conversion(StridedView{{15, 17}, {20, 1}}, nz).run(first(593), target); });
  CHECK((target == Bytes(1024, kDirt)));
}

}  // namespace npurt
