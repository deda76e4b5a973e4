// GroupedMatMul, whose ends are data.
#include <doctest/doctest.h>

#include <string>

#include "device/device_case.h"
#include "formats/element.h"

namespace npurt {
namespace {

ValueId experts(DeviceCase& c, int64_t rows, int64_t depth, int64_t columns, const Shape& ends,
                DType dtype = DType::kI64) {
  const ValueId x = c.input({rows, depth});
  const ValueId given = c.input({std::ssize(ends)}, dtype);
  c.inputs.back() = from_ints(dtype, {std::ssize(ends)}, ends);
  c.poke(x, depth + 1, kNaN);
  return c.op("GroupedMatMul", {x, c.scaled_weights({std::ssize(ends), depth, columns}, depth), given});
}

TEST_CASE("experts take few rows or many, with empty groups and rows after the last") {
  DeviceCase c;
  SUBCASE("few") { c.check({experts(c, 21, 136, 40, {0, 1, 1, 19, 20})}); }
  SUBCASE("many") { c.check({c.op("Sigmoid", {experts(c, 75, 40, 35, {67, 72}, DType::kI32)})}); }
  SUBCASE("an odd depth") { c.check({experts(c, 11, 261, 5, {2, 11})}); }
  SUBCASE("more groups than a warp has lanes") {
    Shape ends(70);
    for (int64_t group = 0; group < 70; ++group) ends[group] = (group + 1) / 16;
    c.check({experts(c, 5, 8, 8, ends)});
  }
  CHECK((c.steps().find("cpu:") == std::string::npos) == (tested_device() != "test"));
}

TEST_CASE("ends that fall or pass the rows are an error, after which the session works") {
  DeviceCase c;
  c.set_outputs({experts(c, 6, 8, 8, {2, 4, 6})});
  Session session(c.model({tested_device()}), 1);
  for (const Shape& ends : {Shape{3, 2, 6}, Shape{-1, 2, 6}, Shape{2, 4, 7}, Shape{2, int64_t{1} << 40, 6}}) {
    const Tensor wrong[] = {c.inputs[0], from_ints(DType::kI64, {3}, ends)};
    CHECK_THROWS_WITH(session.run(wrong), doctest::Contains("within the"));
    c.check_run(session, c.inputs);
  }
}

}  // namespace
}  // namespace npurt
