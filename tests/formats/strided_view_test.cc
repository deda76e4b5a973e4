#include "formats/strided_view.h"

#include <doctest/doctest.h>

#include "formats/refusal.h"

namespace npurt {

// The expected strides and offsets are NumPy's.
TEST_CASE("slices, permutations and broadcasts change only sizes, strides and the offset") {
  const StridedView whole = dense_view({4, 5, 6});
  CHECK(sliced(whole, 1, 1, 2, 3) == StridedView{{4, 2, 6}, {30, 18, 1}, 6});
  CHECK(sliced(whole, 2, 5, 3, -2) == StridedView{{4, 5, 3}, {30, 6, -2}, 5});
  CHECK(permuted(whole, Shape{2, 0, 1}) == StridedView{{6, 4, 5}, {1, 30, 6}});
  CHECK(broadcast(sliced(whole, 1, 2, 1), {2, 4, 7, 6}) == StridedView{{2, 4, 7, 6}, {0, 30, 0, 1}, 12});

  check_refused("no axis 3", [&] { sliced(whole, 3, 0, 1); });
  check_refused("indices 1 to 5", [&] { sliced(whole, 1, 1, 3, 2); });
  check_refused("step 0", [&] { sliced(whole, 1, 1, 3, 0); });
  check_refused("not an order", [&] { permuted(whole, Shape{0, 1, 1}); });
  check_refused("does not broadcast", [&] { broadcast(whole, {4, 10, 6}); });
  check_refused("does not broadcast", [&] { broadcast(whole, {5, 6}); });
  check_refused("one for each axis", [] { valid_size({{2, 3}, {1}}); });
}

TEST_CASE("the valid size spans a view, and is zero for an empty one") {
  CHECK(valid_size(dense_view({})) == 1);
  CHECK(valid_size(dense_view({5, 0})) == 0);
  CHECK(valid_size({{4, 3}, {10, 2}, 7}) == 35);
  CHECK(required_size({{4, 3}, {10, 2}, 7}) == 42);
  CHECK(required_size({{4, 3}, {10, -2}, 7}) == 38);
  CHECK(required_size({{1000, 3}, {0, 1}}) == 3);
  check_refused("overflows", [] { valid_size({{5, 5}, {int64_t{1} << 60, int64_t{1} << 60}}); });
}

TEST_CASE("a descriptor matches only the view of its base sizes and strides") {
  const StorageDesc desc = describe(DType::kF16, {4, 4}, Format::kFractalNZ);
  CHECK(matches(desc, dense_view({4, 4})));
  CHECK(!matches(desc, dense_view({2, 8})));
  CHECK(!matches(desc, permuted(dense_view({4, 4}), Shape{1, 0})));
}

TEST_CASE("a transposed view is recognised only where its batch axes are dense") {
  CHECK(last_two_axes_transposed({{3, 4}, {1, 3}}));
  CHECK(last_two_axes_transposed({{5, 2, 3, 4}, {24, 12, 1, 3}}));
  CHECK(!last_two_axes_transposed({{5, 2, 3, 4}, {48, 12, 1, 3}}));
  CHECK(!last_two_axes_transposed({{2, 3, 4}, {13, 1, 3}}));
  CHECK(!last_two_axes_transposed({{3, 4}, {1, 4}}));
  CHECK(!last_two_axes_transposed(dense_view({3, 4})));
  CHECK(!last_two_axes_transposed(dense_view({3})));
}

}  // namespace npurt
