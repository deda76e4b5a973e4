#include <doctest/doctest.h>

#include "device/op_case.h"

namespace npurt {
namespace {

TEST_CASE("dft of any length, forward and back") {
  for (const int64_t length : {1, 7, 20, 37, 400, 512, 2100}) {
    INFO("of ", length);
    OpCase c;
    const ValueId size = c.builder.scalar(DType::kI64, static_cast<double>(length));
    const ValueId axis = c.builder.scalar(DType::kI64, 1);
    c.add("DFT", {c.input({2, length, 1})}, {{"onesided", int64_t{1}}});
    c.add("DFT", {c.input({1, 30, 2, 2}), size, axis});
    c.add("DFT", {c.input({1, length, 2})}, {{"inverse", int64_t{1}}});
    c.add("DFT", {c.input({2, length / 2 + 1, 2}), size},
          {{"inverse", int64_t{1}}, {"onesided", int64_t{1}}});
    c.check_strictly(Accuracy::kClose);
  }
}

}  // namespace
}  // namespace npurt
