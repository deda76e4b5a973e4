// Weights in a checkpoint's own types: their values, and their products and gathers.
#include "graph/compose/stored_weights.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "backends/gguf_rows.h"
#include "formats/element.h"
#include "runtime/model_case.h"

namespace npurt {
namespace {

using compose::StoredRows;

struct StoredCase : ModelCase {
  compose::StoredWeight add(const StoredRows& rows) {
    return compose::add_stored_weight(composer, {&rows, 1});
  }
  ValueId times(ValueId x, const compose::StoredWeight& weight) {
    return compose::multiply(composer, x, weight);
  }
  ValueId rows_of(const compose::StoredWeight& weight, const Shape& numbers) {
    const ValueId indices = input({std::ssize(numbers)}, DType::kI64);
    inputs.back() = from_ints(DType::kI64, {std::ssize(numbers)}, numbers);
    return compose::gather(composer, indices, weight);
  }

  compose::Composer composer{builder};
};

std::string name_of(BlockType type) { return std::string(format_of(type).name); }

TEST_CASE("GGUF's blocks keep their values and their size") {
  for (const BlockType type : all_block_types()) {
    INFO(name_of(type));
    GgufRows rows(type, 32, 512, 1);
    std::mt19937 random(1);
    rows.set_halves([&] { return decode_small_float(DType::kF16, random() % 0x7c00 | (random() & 0x8000)); });
    std::vector<double> wanted;
    for (int64_t i = 0; i < rows.rows * rows.depth; ++i)
      wanted.push_back(rows.at(i / rows.depth, i % rows.depth));
    CHECK(to_doubles(compose::to_floats(rows.stored())) == wanted);

    StoredCase c;
    const compose::StoredWeight weight = c.add(rows.stored());
    CHECK(storage_bytes(c.graph.values[weight.values].constant->desc) == std::ssize(rows.bytes));
    Shape all(rows.rows);
    std::iota(all.begin(), all.end(), 0);
    c.check_tuned({c.rows_of(weight, all)}, Accuracy::kExact);
    CHECK(to_doubles(c.expected(c.inputs)[0]) == wanted);
  }
}

TEST_CASE("products on GGUF's blocks take any rows and columns, with the same bits for a row") {
  for (const BlockType type : all_block_types()) {
    INFO(name_of(type));
    const int64_t depth = format_of(type).runs > 1 ? 1024 : 800;
    StoredCase c;
    const compose::StoredWeight weight = c.add(GgufRows(type, 19, depth, small_unit(type)).stored());
    const ValueId x = c.input({type == BlockType::kQ4_0 ? 263 : 23, depth});
    c.poison(x);
    std::vector<ValueId> results{c.times(x, weight)};
    for (const int64_t end : {2, 3, 5, 9})
      results.push_back(c.times(c.op("Slice", {x, c.ints({1}), c.ints({end})}), weight));
    c.check_tuned(results);
    if (tested_device() != "test") continue;  // Only the CPU promises the same bits.
    for (const NamedSession& named : c.sessions_on_every_isa()) {
      named.session->run(c.inputs);
      const std::vector<Tensor> outputs = outputs_of(*named.session);
      for (const Tensor& some : std::span(outputs).subspan(1)) {
        CHECK_MESSAGE(
            std::ranges::equal(some.bytes(), outputs[0].bytes().subspan(19 * 4, some.bytes().size())),
            named.name);
      }
    }
  }
}

TEST_CASE("the largest levels times the largest activations do not overflow") {
  for (const BlockType type : all_block_types()) {
    INFO(name_of(type));
    StoredCase c;
    const ValueId x = c.input({2, 256});
    std::fill_n(c.inputs[0].as<float>(), 256, 1.0F);
    std::fill_n(c.inputs[0].as<float>() + 256, 256, -1.0F);
    GgufRows rows(type, 4, 256, 1);
    for (size_t i = 0; i < rows.bytes.size(); ++i)
      rows.bytes[i] = std::array<uint8_t, 4>{0, 0x7f, 0x80, 0xff}[4 * i / rows.bytes.size()];
    rows.set_halves([] { return 0.5; });
    const compose::StoredWeight weight = c.add(rows.stored());
    c.check_tuned({c.times(x, weight), c.times(c.op("Slice", {x, c.ints({1}), c.ints({2})}), weight)});
  }
}

TEST_CASE("stored rows are stacked and reordered, and one constant serves a gather and a product") {
  const Shape order{20, 3, 3, 0};
  for (const auto& [number, dtype] : {std::pair{compose::kGgufF32, DType::kF32},
                                      {compose::kGgufF16, DType::kF16},
                                      {compose::kGgufBF16, DType::kBF16},
                                      {2, DType::kU8}}) {
    const int type = number;
    CAPTURE(type);
    const GgufRows blocks(BlockType::kQ4_0, 21, 96, 0.125);
    const Tensor floats = from_doubles(dtype, {21, 96}, to_doubles(compose::to_floats(blocks.stored())));
    StoredRows parts[2];
    parts[0] = parts[1] =
        dtype == DType::kU8 ? blocks.stored() : StoredRows{"w", type, 21, 96, floats.bytes()};
    parts[0].order = order;
    StoredCase c;
    int64_t allocated = 0;
    const compose::StoredWeight weight = compose::add_stored_weight(
        c.composer, parts,
        {.allocate = [&](int64_t bytes) { return Tensor::allocate(DType::kU8, {allocated += bytes}); }});
    c.check_tuned({c.rows_of(weight, {0, 2, 4, 24}), c.times(c.input({2, 3, 96}), weight)});
    const std::vector<double> gathered = to_doubles(c.expected(c.inputs)[0]);
    for (int64_t i = 0; i < 4 * 96; ++i)
      REQUIRE(gathered[i] == blocks.at(Shape{20, 3, 0, 20}[i / 96], i % 96));

    CHECK(allocated == storage_bytes(c.graph.values[weight.values].constant->desc));
    const std::shared_ptr<const Model> model = c.model();
    for (const Value& value : model->graph().values) {
      if (value.constant) CHECK(value.constant->data == c.graph.values[weight.values].constant->data);
    }
    for (const KernelReport& kernel : report_plan(*model).kernels) CHECK(!kernel.is_conversion);
    Session on_device(c.model({tested_device()}), 1);
    c.check_run(on_device, c.inputs);
  }
}

TEST_CASE("rows that are not what they claim to be are refused") {
  const GgufRows blocks(BlockType::kQ4_K, 2, 256, 1);
  const auto refuses = [&](const char* words, const auto& change) {
    StoredRows rows = blocks.stored();
    change(rows);
    CHECK_THROWS_WITH(StoredCase().add(rows), doctest::Contains(words));
  };
  const Shape order{2};
  refuses("'weights' has GGUF's type 10", [](StoredRows& rows) { rows.gguf_type = 10; });
  refuses("a block of q4_k has 256", [](StoredRows& rows) { rows.depth = 128; });
  refuses("are not 3 rows", [](StoredRows& rows) { rows.rows = 3; });
  refuses("has no row 2", [&](StoredRows& rows) { rows.order = order; });

  StoredCase c;
  const ValueId b = c.add(blocks.stored()).values;
  const ValueId x = c.input({1, 256});
  const auto product = [&](const char* type, int64_t columns) {
    c.op("QuantMatMul", {x, b}, {{"blocks", std::string(type)}, {"columns", columns}});
  };
  CHECK_THROWS_WITH(product("q2_k", 2), doctest::Contains("no blocks of the type 'q2_k'"));
  CHECK_THROWS_WITH(product("q5_k", 2), doctest::Contains("b must be"));
  CHECK_THROWS_WITH(product("q4_k", 17), doctest::Contains("b must be"));
  CHECK_THROWS_WITH(product("q4_k", 0), doctest::Contains("`columns` must be given"));
}

}  // namespace
}  // namespace npurt
