#include <doctest/doctest.h>

#include "kernel_case.h"

namespace npurt {
namespace {

ValueId norm_from_axis_2(KernelCase& c, ValueId x) { return c.op("LayerNorm", {x}, {{"axis", int64_t{2}}}); }

TEST_CASE("group and instance norms stay on blocks, with their scale and activation") {
  struct Norm {
    Shape image;
    int64_t groups;
  };
  for (const Norm& norm : {Norm{{2, 32, 19, 23}, 32}, Norm{{-3, 40, -7, 5}, 8}, Norm{{1, 64, 40, 41}, 2},
                           Norm{{1, 21, 1, 3}, 3}, Norm{{2, 36, -300}, 1}, Norm{{1, 24, 3, 4, 5}, 24}}) {
    KernelCase c;
    const int64_t channels = norm.image[1];
    Shape per_channel(norm.image.size() - 1, 1);
    per_channel[0] = channels;
    Shape filters(norm.image.size(), 1);
    filters[0] = filters[1] = channels;
    const auto conv = [&](ValueId x) {
      return c.op("Conv", {x, c.weights(filters), c.weights({channels}, 8)});
    };
    ValueId x = conv(c.input(norm.image));
    if (norm.groups == channels) {
      x = norm_from_axis_2(c, x);
    } else {
      const ValueId groups = norm_from_axis_2(c, c.op("Reshape", {x, c.ints({0, norm.groups, -1})}));
      const ValueId same = c.op("Add", {groups, c.weights({norm.groups, 1}, 0)});
      x = c.op("Reshape", {same, c.op("Shape", {x})});
    }
    x = c.op("Silu", {c.op("Add", {c.op("Mul", {x, c.weights(per_channel)}), c.weights(per_channel)})});
    const std::string kernels = c.checked_kernels({conv(x)});
    CHECK_MESSAGE(kernels.find("conv group_norm conv") != std::string::npos, kernels);
  }
}

TEST_CASE("a norm whose groups are scaled keeps that scale") {
  KernelCase c;
  const ValueId x = c.conv(c.input({1, 16, 6, 6}), 32);
  const ValueId groups = norm_from_axis_2(c, c.op("Reshape", {x, c.ints({1, 4, -1})}));
  const ValueId scaled = c.op("Reshape", {c.op("Mul", {groups, c.weights({4, 1})}), c.ints({1, 32, 6, 6})});
  CHECK(c.checked_kernels({c.conv(scaled, 16)}).find("group_norm") == std::string::npos);
}

TEST_CASE("a mean over planar channels is not nested in the norm behind it") {
  KernelCase c;
  const ValueId grey = c.op("ReduceMean", {c.input({1, 3, 40, 48}), c.ints({1})});
  CHECK(c.checked_kernels({norm_from_axis_2(c, grey)}) == "vector vector");
}

TEST_CASE("a mean over pooled channels is not computed again for each pixel") {
  KernelCase c;
  const ValueId mean = c.op("ReduceMean", {c.input({1, 1, 1, 32}), c.ints({3})});
  CHECK(c.checked_kernels({c.op("Mul", {c.input({1, 12, 12, 32}), c.op("Mul", {mean, c.weights({32})})})}) ==
        "vector vector");
}

}  // namespace
}  // namespace npurt
