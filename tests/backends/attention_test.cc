// Tiled attention against the reference device.
#include <doctest/doctest.h>

#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

struct Heads {
  int64_t queries;
  int64_t keys;
  int64_t width = 20;
  int64_t value_width = 20;
  int64_t query_heads = 2;
  int64_t key_heads = 2;
  int64_t batch = 1;
};

struct AttentionCase : ModelCase {
  explicit AttentionCase(const Heads& h)
      : q(input({h.batch, h.query_heads, h.queries, h.width})),
        k(input({h.batch, h.key_heads, h.keys, h.width})),
        v(input({h.batch, h.key_heads, h.keys, h.value_width})) {}

  // The scale makes a few keys stand out, so that results do not average away.
  void check(Attributes attributes = {}, ValueId mask = kNoValue) {
    if (attributes.find("scale") == nullptr) attributes.set("scale", 1.5);
    std::string text;
    for (const Tensor& tensor : inputs) text += shape_text(tensor.shape);
    INFO(text);
    check_tuned(
        {op("Attention", mask == kNoValue ? std::vector{q, k, v} : std::vector{q, k, v, mask}, attributes)});
  }

  ValueId q;
  ValueId k;
  ValueId v;
};

TEST_CASE("attention at sizes off the block width, and over several blocks of keys") {
  for (const Heads& heads :
       {Heads{1, 1}, Heads{1, 300}, Heads{17, 15, 1, 1}, Heads{16, 16, 16, 16}, Heads{7, 33, 64, 5},
        Heads{5, 256}, Heads{5, 257, 33, 70}, Heads{131, 530, 8, 17}, Heads{300, 3}}) {
    AttentionCase(heads).check();
  }
}

TEST_CASE("attention with grouped and broadcast heads") {
  for (const int64_t key_heads : {1, 2, 6}) {
    for (const int64_t queries : {1, 19}) AttentionCase({queries, 270, 12, 18, 6, key_heads, 2}).check();
  }
  ModelCase c;
  c.check_tuned({c.op("Attention", {c.input({1, 4, 5, 8}), c.input({3, 2, 19, 8}), c.input({1, 1, 19, 6})})});
}

TEST_CASE("attention takes the heads of a group together, in blocks that need not divide it") {
  for (const Heads& heads : {Heads{16, 530, 8, 8, 9, 3}, Heads{3, 270, 8, 8, 19, 1},
                             Heads{100, 270, 8, 8, 7, 1}, Heads{30, 270, 8, 8, 10, 5, 3}}) {
    AttentionCase c(heads);
    c.check({{"causal", int64_t{1}}, {"causal_from_end", int64_t{1}}},
            c.input({heads.batch, heads.query_heads, 1, heads.keys}));
  }
  // Six heads share their keys and four their values, so only pairs share both.
  ModelCase c;
  c.check_tuned(
      {c.op("Attention", {c.input({2, 12, 5, 8}), c.input({2, 2, 270, 8}), c.input({2, 3, 270, 6})})});
}

TEST_CASE("attention's mask broadcasts") {
  for (const Shape& mask : {Shape{}, Shape{270}, Shape{9, 1}, Shape{9, 270}, Shape{2, 1, 1, 270},
                            Shape{4, 9, 270}, Shape{2, 4, 9, 270}}) {
    AttentionCase c({9, 270, 12, 12, 4, 2, 2});
    c.check({}, c.input(mask));
  }
}

TEST_CASE("attention over no keys gives zeros, with a mask too") {
  AttentionCase c({2, 0});
  c.set_outputs({c.op("Attention", {c.q, c.k, c.v, c.input({2, 0})}, {{"scale", 1.5}})});
  CHECK(to_doubles(c.expected(c.inputs)[0]) == std::vector(2 * 2 * 20, 0.0));
  c.check_on_every_isa();
}

TEST_CASE("causal attention, with offsets that hide every key or none") {
  for (const Heads& heads : {Heads{1, 40}, Heads{21, 21}, Heads{70, 300}, Heads{290, 290, 8, 8, 2, 1}}) {
    for (const int64_t offset :
         {int64_t{-400}, int64_t{-3}, int64_t{0}, heads.keys - heads.queries + 1, int64_t{255}}) {
      CAPTURE(offset);
      AttentionCase c(heads);
      c.check({{"causal", int64_t{1}}, {"causal_offset", offset}, {"zero_empty_rows", offset & 1}},
              offset == 0 ? c.input({heads.keys}) : kNoValue);
    }
  }
}

TEST_CASE("attention with rows and whole blocks of keys masked out") {
  constexpr int64_t kKeys = 600;
  for (const double hidden : {-kInfinity, double{std::numeric_limits<float>::lowest()}}) {
    for (const int64_t zero_empty_rows : {0, 1}) {
      INFO("hidden by ", hidden, ", zero_empty_rows ", zero_empty_rows);
      AttentionCase c({5, kKeys});
      const ValueId mask = c.input({5, kKeys});
      const Shape spans[] = {{0, kKeys}, {0, kKeys - 1}, {1, kKeys}, {200, 550}};
      for (int64_t row = 0; row < std::ssize(spans); ++row) {
        for (int64_t key = spans[row][0]; key < spans[row][1]; ++key) c.poke(mask, row * kKeys + key, hidden);
      }
      c.check({{"zero_empty_rows", zero_empty_rows}}, mask);
    }
  }
}

TEST_CASE("attention survives scores whose exponential overflows") {
  for (const double scale : {40.0, -40.0, 0.0}) AttentionCase({9, 530}).check({{"scale", scale}});
}

TEST_CASE("attention keeps NaN and infinities where the reference puts them") {
  for (const int operand : {0, 1, 2, 3}) {
    for (const int64_t zero_empty_rows : {0, 1}) {
      INFO("in operand ", operand, ", zero_empty_rows ", zero_empty_rows);
      AttentionCase c({7, 270, 20, 20, 4, 4});
      const ValueId mask = c.input({7, 270});
      c.poison(c.graph.inputs[operand].value);
      c.check({{"zero_empty_rows", zero_empty_rows}}, mask);
    }
  }
}

TEST_CASE("attention with keep_nan gives zeros only where the mask hides every key") {
  for (const int64_t queries : {1, 7}) {
    AttentionCase c({queries, 270, 16, 16, 4, 2});
    const ValueId mask = c.input({4, 1, 270});
    for (int64_t key = 0; key < 2 * 270 - 1; ++key) c.poke(mask, key, -kInfinity);
    for (int64_t head = 0; head < 3; ++head) c.poke(c.q, head * queries * 16, NAN);
    c.check({{"keep_nan", int64_t{1}}, {"zero_empty_rows", int64_t{1}}}, mask);
  }
}

TEST_CASE("attention with mask_selects ignores the keys that the mask hides") {
  for (const int64_t queries : {1, 7}) {
    AttentionCase c({queries, 270, 16, 16, 4, 2});
    const ValueId mask = c.input({270});
    for (int64_t key = 100; key < 270; ++key) {
      c.poke(mask, key, -kInfinity);
      c.poke(c.k, key * 16, key % 2 == 0 ? NAN : kInfinity);
    }
    c.check({{"mask_selects", int64_t{1}}}, mask);
  }
}

TEST_CASE("causal attention ignores NaN and infinities in the keys that it hides") {
  AttentionCase c({300, 300, 8, 8});
  c.poison(c.k);
  c.check({{"causal", int64_t{1}}});
}

TEST_CASE("causal attention may be aligned to the last key") {
  for (const Heads& heads : {Heads{1, 40, 16, 16}, Heads{5, 270}, Heads{30, 9}}) {
    for (const int64_t offset : {0, -2, -100}) {
      AttentionCase(heads).check({{"causal", int64_t{1}},
                                  {"causal_from_end", int64_t{1}},
                                  {"causal_offset", offset},
                                  {"zero_empty_rows", int64_t{1}}});
    }
  }
}

TEST_CASE("attention for one query, in groups and over chunks of keys") {
  for (const Heads& heads : {Heads{1, 1, 16, 16}, Heads{1, 49, 64, 64, 9, 3}, Heads{1, 130, 32, 80, 8, 2, 2},
                             Heads{1, 4200, 16, 16, 7, 1}}) {
    AttentionCase(heads).check();
    for (const Shape& mask : {Shape{}, Shape{heads.batch, heads.query_heads, 1, heads.keys}}) {
      AttentionCase c(heads);
      c.check({{"scale", 40.0}}, c.input(mask));
    }
  }
}

TEST_CASE("attention for one query reads a cache whose heads lie side by side") {
  ModelCase c;
  const auto cache = [&] { return c.transpose(c.input({150, 2, 3, 32}), {1, 2, 0, 3}); };
  c.check_tuned({c.op("Attention", {c.input({2, 12, 1, 32}), cache(), cache(), c.input({12, 1, 150})})});
}

TEST_CASE("attention for one query takes each size of group, and keys that end inside a tile") {
  for (int64_t group = 1; group <= 8; ++group) {
    INFO("groups of ", group);
    ModelCase c;
    const int64_t keys = 13 * group - 10;
    const auto cache = [&](int64_t width) { return c.transpose(c.input({keys, 2, 2, width}), {1, 2, 0, 3}); };
    c.check_tuned({c.op("Attention", {c.input({2, 2 * group, 1, 48}), cache(48), cache(112)})});
  }
}

TEST_CASE("attention for one query, with hidden chunks, NaN and infinities") {
  constexpr int64_t kKeys = 150;
  for (const int64_t zero_empty_rows : {0, 1}) {
    for (const int operand : {-1, 0, 1, 2, 3}) {
      INFO("in operand ", operand, ", zero_empty_rows ", zero_empty_rows);
      AttentionCase c({1, kKeys, 16, 16, 8, 4});
      const ValueId mask = c.input({8, 1, kKeys});
      // All of the first head's keys, and two thirds of the second's.
      for (int64_t key = 0; operand < 0 && key < kKeys + 100; ++key) c.poke(mask, key, -kInfinity);
      if (operand >= 0) c.poison(c.graph.inputs[operand].value);
      c.check({{"zero_empty_rows", zero_empty_rows}}, mask);
    }
  }
}

TEST_CASE("attention reads narrow keys and values as they are stored") {
  for (const DType dtype : {DType::kF16, DType::kI8}) {
    for (const Heads& h : {Heads{1, 139, 48, 80, 10, 2}, Heads{1, 7, 16, 16, 2, 2},
                           Heads{1, 37, 128, 16, 8, 8}, Heads{1, 40}, Heads{29, 139, 32, 7, 4, 2}}) {
      INFO(std::string(dtype_name(dtype)), ": ", h.queries, " queries of ", h.width);
      ModelCase c;
      const auto stored = [&](int64_t width) {
        // The keys of 20 lie across the memory.
        const Shape sizes =
            width == 20 ? Shape{2, h.key_heads, width, h.keys} : Shape{h.keys, 2, h.key_heads, width};
        const ValueId rows = c.input(sizes, dtype);
        if (dtype == DType::kI8) {
          for (int64_t i = 0; i < c.inputs.back().count(); ++i)
            store_int(dtype, c.inputs.back().data, i, i * i / 5);
        }
        const ValueId wide =
            c.cast(c.transpose(rows, width == 20 ? Shape{0, 1, 3, 2} : Shape{1, 2, 0, 3}), DType::kF32);
        return dtype == DType::kI8 ? c.op("Mul", {wide, c.input({2, h.key_heads, h.keys, 1})}) : wide;
      };
      c.check_tuned(
          {c.op("Attention",
                {c.input({2, h.query_heads, h.queries, h.width}), stored(h.width), stored(h.value_width)},
                {{"scale", dtype == DType::kI8 ? 0.01 : 1.0}})});
      CHECK(c.kernels().size() == 1);
    }
  }
}

TEST_CASE("attention skips the blocks of keys that a selecting mask hides") {
  constexpr int64_t kKeys = 400;
  for (const int64_t queries : {1, 3}) {
    AttentionCase c({queries, kKeys, 16, 16, 2, 1});
    const ValueId mask = c.input({2, queries, kKeys});
    // The last row alone sees a key of the third block.
    for (int64_t i = 0; i < 2 * queries * kKeys; ++i) {
      if (i % kKeys < 390 && i != 2 * queries * kKeys - 100) c.poke(mask, i, -kInfinity);
    }
    c.check({{"mask_selects", int64_t{1}}}, mask);
  }
}

TEST_CASE("attention reads heads that are views of one projection") {
  ModelCase c;
  const ValueId x = c.input({2, 37, 3 * 2 * 10});
  const auto heads = [&](int64_t part) {
    const ValueId slice = c.op("Slice", {x, c.ints({20 * part}), c.ints({20 * part + 20}), c.ints({2})});
    return c.transpose(c.reshape(slice, {2, 37, 2, 10}), {0, 2, 1, 3});
  };
  const ValueId y = c.op("Attention", {heads(0), heads(1), heads(2)});
  c.check_tuned({c.reshape(c.transpose(y, {0, 2, 1, 3}), {2, 37, 20})});
}

}  // namespace
}  // namespace npurt
