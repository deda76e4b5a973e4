// The kernels that search, gather, scatter and sum along an axis, against the reference device, bit for bit.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <random>

#include "base/error.h"
#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

constexpr DType kSelectedTypes[] = {DType::kF32, DType::kI64, DType::kI32,
                                    DType::kU8,  DType::kI8,  DType::kBool};

enum class Values {
  kAnyBits,   // Few ties. Floats are finite, and of many magnitudes.
  kExtremes,  // A few values, with NaN, both zeros and the ends of the dtype's range.
  kRising,
};

class SelectCase : public ModelCase {
 public:
  ValueId data(const Shape& sizes, DType dtype, Values values) {
    const ValueId x = input(sizes, dtype);
    const Tensor& tensor = inputs.back();
    const uint64_t sign = uint64_t{1} << (dtype_bits(dtype) - 1);
    const uint64_t integers[] = {0, 0, 1, ~uint64_t{0}, sign, sign, sign - 1};
    const double reals[] = {0.0, -0.0, 1, -1e-40, -kInfinity, kInfinity, kNaN, -kNaN};
    for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
      if (values == Values::kRising) {
        store_int(dtype, tensor.data, i, i / 3);
      } else if (dtype == DType::kBool) {
        store_int(dtype, tensor.data, i, below(2));
      } else if (!is_float(dtype)) {
        store_int(dtype, tensor.data, i, values == Values::kAnyBits ? random_() : integers[below(7)]);
      } else {
        const double any = std::ldexp(below(2000001) - 1000000, -below(30));
        store_double(dtype, tensor.data, i,
                     values == Values::kAnyBits ? any : reals[below(below(4) == 0 ? 8 : 4)]);
      }
    }
    return x;
  }

  // They count from either end of axes that have `axis_sizes` in turn.
  ValueId indices(const Shape& sizes, const Shape& axis_sizes, DType dtype) {
    const ValueId x = input(sizes, dtype);
    for (int64_t i = 0, count = inputs.back().count(); i < count; ++i) {
      const int64_t size = axis_sizes[i % axis_sizes.size()];
      store_int(dtype, inputs.back().data, i, below(2 * size) - size);
    }
    return x;
  }

  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }

  void add(std::string_view name, std::vector<ValueId> operands, Attributes attributes, int outputs = 1) {
    set_outputs(builder.add_multi(name, std::move(operands), std::move(attributes), outputs));
  }

  // Doubles would hide the sign of a zero, and the low bits of an int64.
  void check_bits() {
    check_tuned({}, Accuracy::kExact);
    const std::vector<Tensor> wanted = expected(inputs);
    for (const NamedSession& named : sessions_on_every_isa()) {
      named.session->run(inputs);
      for (size_t i = 0; i < wanted.size(); ++i)
        CHECK_MESSAGE(have_same_bits(named.session->output(i), wanted[i]), "output ", i, " on ", named.name);
    }
  }

  void check_same_error() const {
    std::string wanted;
    try {
      expected(inputs);
    } catch (const Error& error) {
      wanted = error.what();
    }
    REQUIRE(wanted.find("out of range") != std::string::npos);
    for (const KernelReport& kernel : kernels()) CHECK(!kernel.is_reference);
    for (const NamedSession& named : sessions_on_every_isa())
      CHECK_THROWS_WITH_AS(named.session->run(inputs), wanted.c_str(), Error);
  }

 private:
  // All NaNs count as one.
  static bool have_same_bits(const Tensor& a, const Tensor& b) {
    if (a.shape != b.shape) return false;
    if (std::memcmp(a.data, b.data, a.bytes().size()) == 0) return true;
    const auto same = [](float x, float y) {
      return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
    };
    return a.dtype == DType::kF32 &&
           std::equal(a.as<float>(), a.as<float>() + a.count(), b.as<float>(), same);
  }

  std::mt19937_64 random_{7};
};

// Around axis 1. They straddle a vector and a chunk of keys, and the largest are shared among threads.
const Shape kLineShapes[] = {{5, 1, 1},    {700, 3, 1}, {9, 4, 1},    {9, 8, 1},  {130, 21, 1}, {3, 64, 1},
                             {9, 4100, 1}, {30, 7, 3},  {2, 2100, 2}, {2, 1, 17}, {3, 21, 37},  {2, 9, 2100}};

TEST_CASE("argmax and argmin find the first or the last extreme of any line") {
  for (const DType dtype : kSelectedTypes) {
    for (const Shape& sizes : kLineShapes) {
      INFO(std::string(dtype_name(dtype)), shape_text(sizes));
      SelectCase c;
      for (const Values values : {Values::kAnyBits, Values::kExtremes}) {
        const ValueId x = c.data(sizes, dtype, values);
        for (const int64_t last : {0, 1}) {
          for (const char* op : {"ArgMax", "ArgMin"})
            c.add(op, {x}, {{"axis", int64_t{1}}, {"select_last_index", last}, {"keepdims", last}});
        }
      }
      c.check_bits();
    }
  }
}

TEST_CASE("topk gives the reference's order for any k") {
  const std::pair<Shape, Shape> cases[] = {{{5, 1, 1}, {1}},          {{300, 8, 1}, {2, 8}},
                                           {{70, 64, 1}, {1, 8, 17}}, {{3, 21, 5}, {5, 20}},
                                           {{2, 300, 3}, {14, 57}},   {{3, 7000, 1}, {1, 300, 2500, 7000}}};
  for (const DType dtype : kSelectedTypes) {
    for (const auto& [sizes, ks] : cases) {
      const std::string description = std::string(dtype_name(dtype)) + shape_text(sizes);
      INFO(description);
      SelectCase c;
      for (const Values values : {Values::kAnyBits, Values::kExtremes, Values::kRising}) {
        const ValueId x = c.data(sizes, dtype, values);
        for (const int64_t k : ks) {
          for (const int64_t largest : {0, 1})
            c.add("TopK", {x, c.ints({k})}, {{"axis", int64_t{1}}, {"largest", largest}}, 2);
        }
      }
      c.check_bits();
    }
  }
}

TEST_CASE("topk follows a k that is an input") {
  SelectCase c;
  const ValueId x = c.data({-3, -200}, DType::kF32, Values::kAnyBits);
  const ValueId k = c.input({1}, DType::kI64);
  c.add("TopK", {x, k}, {}, 2);
  Session session(c.model(), 2);
  for (const int number : {5, 90, 0, 1, 200, 2}) {
    c.poke(k, 0, number);
    c.check_run(session, c.inputs);
  }
}

TEST_CASE("nonzero lists coordinates in order, and pads them with zeros") {
  for (const DType dtype : kSelectedTypes) {
    for (const Shape& sizes : {Shape{1}, {67}, {2100, 2}, {3, 1, 5, 7}, {2, 130, 201}}) {
      INFO(std::string(dtype_name(dtype)), shape_text(sizes));
      SelectCase c;
      c.add("NonZero", {c.data(sizes, dtype, Values::kExtremes)}, {}, 2);
      const ValueId sparse = c.input(sizes, dtype);
      std::memset(c.inputs.back().data, 0, c.inputs.back().bytes().size());
      for (int64_t i = 30; i < element_count(sizes); i += 1 + c.below(900)) c.poke(sparse, i, 1);
      c.add("NonZero", {sparse}, {}, 2);
      c.check_bits();
    }
  }
}

TEST_CASE("nms keeps the reference's boxes") {
  for (const Shape& sizes : {Shape{1, 1, 1}, {2, 3, 40}, {1, 2, 2100}}) {
    for (const Values values : {Values::kAnyBits, Values::kExtremes}) {
      INFO(shape_text(sizes), values == Values::kExtremes ? " with extremes" : "");
      SelectCase c;
      // On a small grid, overlaps often equal the threshold, and some boxes are empty or flipped.
      const ValueId boxes = c.input({sizes[0], sizes[2], 4});
      for (int64_t i = 0; i < sizes[0] * sizes[2] * 4; ++i) c.poke(boxes, i, static_cast<double>(c.below(7)));
      for (int64_t i = 0; values == Values::kExtremes && i < sizes[0] * sizes[2] * 4; i += 1 + c.below(20))
        c.poke(boxes, i, c.below(2) == 0 ? kNaN : kInfinity);
      const ValueId scores = c.data(sizes, DType::kF32, values);
      const auto add = [&](int64_t limit, ValueId overlap, ValueId least, int64_t centred) {
        c.add("NonMaxSuppression", {boxes, scores, c.ints({limit}), overlap, least},
              {{"center_point_box", centred}}, 2);
      };
      for (const int64_t centred : {0, 1}) {
        add(INT64_MAX, c.number(0.5), kNoValue, centred);
        add(20, c.number(0.25), c.number(-0.0), centred);
      }
      // The nearest float lies above each of these.
      add(99, c.builder.scalar(DType::kF64, 1.0 / 3), c.builder.scalar(DType::kF64, 1 - 1e-12), 0);
      add(9, kNoValue, c.number(-kInfinity), 0);
      add(9, c.number(-1), kNoValue, 0);
      add(9, c.number(kNaN), kNoValue, 0);
      add(9, c.number(0.5), c.number(kNaN), 0);
      add(-1, c.number(0.5), kNoValue, 0);
      c.add("NonMaxSuppression", {boxes, scores}, {}, 2);
      c.check_bits();
    }
  }
}

TEST_CASE("gather takes slices of every small size") {
  for (const DType dtype : {DType::kU8, DType::kF32}) {
    SelectCase c;
    for (const int64_t inner : {1, 2, 3, 4, 5}) {
      for (const auto& [outer, count] : {std::pair<int64_t, int64_t>{1, 33000}, {3, 11000}, {5000, 3}}) {
        c.add("Gather",
              {c.data({outer, 9, inner}, dtype, Values::kAnyBits), c.indices({count}, {9}, DType::kI64)},
              {{"axis", int64_t{1}}});
      }
    }
    c.check_bits();
  }
}

// Gathers by the indices, and scatters by them with each reduction. They repeat often.
void check_picks(const std::string& form, const Shape& data, const Shape& indices, const Shape& axis_sizes,
                 const Shape& picked, const Attributes& attributes) {
  for (const DType dtype : kSelectedTypes) {
    INFO(std::string(dtype_name(dtype)), shape_text(data), " by ", shape_text(indices));
    SelectCase c;
    for (const Values values : {Values::kAnyBits, Values::kExtremes}) {
      const ValueId x = c.data(data, dtype, values);
      const ValueId places =
          c.indices(indices, axis_sizes, values == Values::kAnyBits ? DType::kI64 : DType::kI32);
      const ValueId updates = c.data(picked, dtype, values);
      c.add("Gather" + form, {x, places}, attributes);
      for (const std::string reduction : {"none", "add", "mul", "max", "min"}) {
        Attributes with_reduction = attributes;
        with_reduction.set("reduction", reduction);
        c.add("Scatter" + form, {x, places, updates}, with_reduction);
      }
    }
    c.check_bits();
  }
}

TEST_CASE("elements are gathered and scattered along each axis, by indices smaller than the data") {
  const auto check = [](const Shape& data, const Shape& indices, int64_t axis) {
    check_picks("Elements", data, indices, {data[axis]}, indices, {{"axis", axis}});
  };
  check({900}, {1500}, 0);
  check({7, 5}, {6, 1}, 1);
  for (const int64_t axis : {0, 1, 2}) check({4, 9, 11}, {3, 7, 10}, axis);
  check({7, 300, 13}, {5, 301, 11}, 1);
}

TEST_CASE("tuples gather and scatter elements and slices") {
  check_picks("ND", {30, 41}, {3, 500, 2}, {30, 41}, {3, 500}, {});
  check_picks("ND", {4, 5, 3}, {2}, {4, 5}, {3}, {});
  check_picks("ND", {6, 2, 19}, {9, 1}, {6}, {9, 2, 19}, {});
  check_picks("ND", {11, 2501}, {14, 1}, {11}, {14, 2501}, {});
}

TEST_CASE("tuples gather within their batch item") {
  SelectCase c;
  const ValueId x = c.data({3, 5, 7, 4, 2}, DType::kF16, Values::kAnyBits);
  c.add("GatherND", {x, c.indices({3, 5, 801, 2}, {7, 4}, DType::kI64)}, {{"batch_dims", int64_t{2}}});
  c.add("GatherND", {x, c.indices({3, 1}, {5}, DType::kI32)}, {{"batch_dims", int64_t{1}}});
  c.check_bits();
}

TEST_CASE("the first index that is out of range is named, whichever thread meets one") {
  constexpr int64_t kCount = 40000;
  // A device names any one of them, so it is given only one.
  const bool with_a_later_one = std::getenv("NPURT_TEST_DEVICE") == nullptr;
  for (const std::string op : {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}) {
    for (const int64_t wrong : {int64_t{3}, int64_t{-4}, INT64_MIN, INT64_MAX}) {
      INFO(op, " with ", wrong);
      SelectCase c;
      const bool by_tuples = op.ends_with("ND");
      std::vector operands{c.input({3, 2}), c.indices({kCount, 2}, {2}, DType::kI64)};
      if (op.starts_with("Scatter"))
        operands.push_back(c.input(by_tuples ? Shape{kCount} : Shape{kCount, 2}));
      c.add(op, operands, {});
      c.inputs[1].as<int64_t>()[kCount - 1] = wrong;
      if (with_a_later_one) c.inputs[1].as<int64_t>()[kCount] = 77;
      c.check_same_error();
    }
  }
  SelectCase c;
  const ValueId indices = c.input({5}, DType::kI32);
  for (int i = 0; i < 5; ++i) c.poke(indices, i, i == 1 ? -1 : 0);
  if (with_a_later_one) c.poke(indices, 3, 9);
  c.add("Gather", {c.input({3, 2}), indices}, {{"non_negative", int64_t{1}}});
  c.check_same_error();
}

TEST_CASE("cumsum sums in the reference's order and precision") {
  for (const DType dtype : {DType::kF32, DType::kI64, DType::kI32}) {
    for (const Shape& sizes : kLineShapes) {
      INFO(std::string(dtype_name(dtype)), shape_text(sizes));
      SelectCase c;
      for (const Values values : {Values::kAnyBits, Values::kExtremes}) {
        const ValueId x = c.data(sizes, dtype, values);
        for (const int64_t exclusive : {0, 1}) {
          for (const int64_t reverse : {0, 1})
            c.add("CumSum", {x, c.builder.scalar(DType::kI64, 1)},
                  {{"exclusive", exclusive}, {"reverse", reverse}});
        }
      }
      c.check_bits();
    }
  }
}

TEST_CASE("these kernels read an operand that starts inside another tensor") {
  SelectCase c;
  const auto tail = [&](ValueId x) { return c.op("Slice", {x, c.ints({1}), c.ints({3}), c.ints({0})}); };
  const ValueId x = tail(c.data({3, 20, 4}, DType::kF32, Values::kAnyBits));
  const ValueId places = tail(c.indices({3, 20, 4}, {20}, DType::kI32));
  const Attributes axis{{"axis", int64_t{1}}};
  c.add("ArgMax", {x}, axis);
  c.add("TopK", {x, c.ints({3})}, axis, 2);
  c.add("NonZero", {x}, {}, 2);
  c.add("NonMaxSuppression", {x, tail(c.input({3, 2, 20})), c.ints({5})}, {}, 2);
  c.add("CumSum", {x, c.builder.scalar(DType::kI64, 1)}, {});
  c.add("Gather", {x, places}, axis);
  c.add("GatherElements", {x, places}, axis);
  c.add("ScatterElements", {x, places, tail(c.input({3, 20, 4}))}, axis);
  c.check_bits();
}

}  // namespace
}  // namespace npurt
