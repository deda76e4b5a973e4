#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "allocations.h"
#include "graph/builder.h"
#include "runtime/file/model_file.h"
#include "runtime/include/npurt.hpp"
#include "temporary_file.h"

namespace npurt {
namespace {

using doctest::Contains;
using Floats = std::vector<float>;

// doubled = x + x and same = x, for x of [batch,3,2,2].
struct SavedModel : TemporaryFile {
  SavedModel() {
    Graph graph;
    ShapeEnv env(ShapeEnv::Mode::kProve);
    GraphBuilder builder(graph, env);
    const ValueId x = builder.input("x", DType::kF32, {{{-1, "batch"}, {3}, {2}, {2}}});
    builder.output("doubled", builder.add("Add", {x, x}));
    builder.output("same", x);
    write_model_file(graph, path());
  }
};

struct Fixture {
  SavedModel file;
  npu::Session session{npu::Model(file.path(), npu::Options().set("threads", "1"))};  // Outlives its model.
  Shape sizes{1, 3, 2, 2};
  Floats x{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  Floats doubled{0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22};

  npurt_tensor over(const Floats& values, int32_t format = NPURT_FORMAT_ND) const {
    return npu::tensor(NPURT_FLOAT32, sizes, values.data(), values.size() * sizeof(float), format);
  }
};

Floats floats_of(const npurt_tensor& tensor) {
  Floats values(tensor.byte_size / sizeof(float));
  std::copy_n(static_cast<const char*>(tensor.data), tensor.byte_size,
              reinterpret_cast<char*>(values.data()));
  return values;
}

npurt_tensor any_sizes(int32_t format) {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  tensor.rank = NPURT_ANY_RANK;
  tensor.format = format;
  return tensor;
}

int32_t code_of(npurt_status* status) {
  const int32_t code = npurt_status_code(status);
  npurt_status_free(status);
  return code;
}

TEST_CASE_FIXTURE(Fixture, "a model describes its ports") {
  const npu::Model model(file.path());
  REQUIRE(model.inputs().size() == 1);
  const npurt_port port = model.inputs()[0];
  CHECK(std::string(port.name) == "x");
  CHECK(port.dtype == NPURT_FLOAT32);
  CHECK(Shape(port.sizes, port.sizes + port.rank) == Shape{-1, 3, 2, 2});
  CHECK(std::string(port.size_names[0]) == "batch");
  CHECK(std::string(port.size_names[1]).empty());
  CHECK(std::string(model.outputs().at(1).name) == "same");
}

TEST_CASE_FIXTURE(Fixture, "outputs go to the session's memory or the caller's") {
  session.set_input(0, over(x));
  session.run();
  CHECK(floats_of(session.output(0)) == doubled);

  Floats target(12);
  session.set_output(1, over(target));
  x[0] = 5;
  session.run();
  CHECK(target == x);
  CHECK(session.output(1).data == target.data());

  session.reset_output(1);
  x[0] = 6;
  session.run();
  CHECK(target[0] == 5);
  CHECK(floats_of(session.output(1)) == x);
}

TEST_CASE_FIXTURE(Fixture, "an output in any format may be the next input") {
  for (const int32_t format : {NPURT_FORMAT_ND, NPURT_FORMAT_NHWC, NPURT_FORMAT_NC1HWC0}) {
    session.set_output(0, any_sizes(format));
    session.set_input(0, over(x));
    session.run();
    session.set_input(0, session.output(0));
    session.run();
    CHECK(floats_of(session.output(1)) == doubled);
    session.set_input(0, session.output(1));
    session.run();
    CHECK(floats_of(session.output(1)) == doubled);
  }
}

TEST_CASE("preparing for a larger output spares the last one, which is now an input") {
  Graph graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(graph, env);
  const ValueId x = builder.input("x", DType::kF32, {{{-1, "batch"}, {16}, {64}, {64}}});
  builder.output("twice", builder.add("Concat", {x, x}, {{"axis", int64_t{0}}}));
  const TemporaryFile file;
  write_model_file(graph, file.path());

  const Shape sizes{1, 16, 64, 64};
  const Floats ones(element_count(sizes), 1);
  for (const int32_t format : {NPURT_FORMAT_ND, NPURT_FORMAT_NHWC, NPURT_FORMAT_NC1HWC0}) {
    npu::Session session{npu::Model(file.path())};
    session.set_output(0, any_sizes(format));
    session.set_input(0, npu::tensor(NPURT_FLOAT32, sizes, ones.data(), ones.size() * sizeof(float)));
    session.run();
    session.set_input(0, session.output(0));
    session.prepare();
    session.run();
    CHECK(floats_of(session.output(0)) == Floats(4 * ones.size(), 1));
  }
}

TEST_CASE_FIXTURE(Fixture, "sessions take and give other formats") {
  const Floats channels_last{0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11};
  session.set_input(0, over(channels_last, NPURT_FORMAT_NHWC));
  npurt_tensor blocked = any_sizes(NPURT_FORMAT_NC1HWC0);
  blocked.c0 = 4;
  session.set_output(1, blocked);
  session.run();
  CHECK(floats_of(session.output(0)) == doubled);
  CHECK(floats_of(session.output(1)) == Floats{0, 4, 8, 0, 1, 5, 9, 0, 2, 6, 10, 0, 3, 7, 11, 0});
  CHECK(npu::storage_sizes(session.output(1)) == Shape{1, 1, 2, 2, 4});
}

TEST_CASE_FIXTURE(Fixture, "sessions take and give strided tensors") {
  const Floats per_channel{1, 2, 3};
  const Shape broadcast{0, 1, 0, 0};
  npurt_tensor input = over(per_channel);
  input.strides = broadcast.data();
  session.set_input(0, input);

  Floats target(15, -1);
  const Shape with_gaps{15, 5, 2, 1};
  npurt_tensor output = over(target);
  output.strides = with_gaps.data();
  session.set_output(0, output);
  session.run();
  CHECK(target == Floats{2, 2, 2, 2, -1, 4, 4, 4, 4, -1, 6, 6, 6, 6, -1});

  output.strides = broadcast.data();
  CHECK_THROWS_WITH(session.set_output(0, output), Contains("overlap"));
}

TEST_CASE_FIXTURE(Fixture, "data may be misaligned") {
  alignas(4) std::array<char, 100> bytes{};
  npurt_tensor input = npu::tensor(NPURT_FLOAT32, sizes, &bytes[1], 48);
  std::memcpy(input.data, x.data(), 48);
  const npurt_tensor output = npu::tensor(NPURT_FLOAT32, sizes, &bytes[50], 48);
  session.set_input(0, input);
  session.set_output(0, output);
  session.run();
  CHECK(floats_of(output) == doubled);
}

TEST_CASE_FIXTURE(Fixture, "sizes may change, to empty too") {
  session.set_output(0, any_sizes(NPURT_FORMAT_NHWC));
  for (const int64_t batch : {2, 0, 5, 1}) {
    sizes[0] = batch;
    const Floats ones(batch * 12, 1);
    session.set_input(0, over(ones));
    session.run();
    CHECK(session.output(0).sizes[0] == batch);
    CHECK(floats_of(session.output(0)) == Floats(batch * 12, 2));
  }
}

TEST_CASE_FIXTURE(Fixture, "preparing tells the outputs' sizes and needs no data") {
  sizes[0] = 7;
  session.set_input(0, npu::tensor(NPURT_FLOAT32, sizes, nullptr, 0));
  session.set_output(1, any_sizes(NPURT_FORMAT_NC1HWC0));
  session.prepare();
  CHECK(session.output(0).sizes[0] == 7);
  CHECK(session.output(0).data == nullptr);
  CHECK(session.output(1).byte_size == 7 * 2 * 2 * 16 * sizeof(float));
  CHECK_THROWS_WITH(session.run(), Contains("`data` is NULL"));
}

TEST_CASE_FIXTURE(Fixture, "a repeated run allocates nothing") {
  const Floats target(12);
  const auto step = [&] {
    session.set_input(0, over(x, NPURT_FORMAT_NHWC));
    session.set_output(0, any_sizes(NPURT_FORMAT_NC1HWC0));
    session.set_output(1, over(target));
    session.run();
    session.output(0);
  };
  step();
  CHECK(count_allocations(step) == 0);
}

TEST_CASE_FIXTURE(Fixture, "a refused call leaves the session usable") {
  CHECK_THROWS_WITH(session.run(), Contains("input 'x': it is not set"));
  CHECK_THROWS_WITH(session.output(0), Contains("has not run"));
  session.set_input(0, over(x));
  CHECK_THROWS_WITH(session.set_input(1, over(x)), Contains("there is no input 1"));
  CHECK_THROWS_WITH(session.set_input(0, over(Floats(11))),
                    Contains("takes 48 bytes, but `byte_size` is 44"));
  CHECK_THROWS_WITH(session.set_output(0, over(Floats(11))), Contains("but the buffer has 44"));

  Floats small(11);
  npurt_tensor target = any_sizes(NPURT_FORMAT_NHWC);
  target.dtype = NPURT_INT32;
  CHECK_THROWS_WITH(session.set_output(0, target), Contains("it is float32, not int32"));
  for (const int32_t format : {NPURT_FORMAT_ND, NPURT_FORMAT_NHWC}) {
    target = over(small, format);
    target.rank = NPURT_ANY_RANK;
    session.set_output(0, target);
    CHECK_THROWS_AS(session.run(), npu::Error);
    session.set_output(0, over(x, format));
    CHECK_THROWS_WITH(session.run(), Contains("overlaps input 0"));
  }
  const Shape flat{12};
  session.set_output(0, npu::tensor(NPURT_FLOAT32, flat, nullptr, 0));
  CHECK_THROWS_WITH(session.run(), Contains("it is [1,3,2,2], but was set as [12]"));
  CHECK_THROWS_WITH(session.output(0), Contains("its last run failed"));

  session.reset_output(0);
  session.run();
  CHECK(floats_of(session.output(0)) == doubled);
}

TEST_CASE_FIXTURE(Fixture, "sessions on several threads share a model") {
  const npu::Model model(file.path());
  std::array<Floats, 4> results;
  std::vector<std::thread> threads;
  for (Floats& result : results) {
    threads.emplace_back([&] {
      npu::Session own(model);
      own.set_input(0, over(x));
      for (int run = 0; run < 50; ++run) own.run();
      result = floats_of(own.output(0));
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Floats& result : results) CHECK(result == doubled);
}

TEST_CASE_FIXTURE(Fixture, "running out of memory anywhere is a status") {
  const npu::Options options = npu::Options().set("threads", "1");
  const npurt_tensor input = over(x, NPURT_FORMAT_NHWC);
  int32_t code = NPURT_OK;
  const auto load_and_run = [&] {
    npurt_model* model = nullptr;
    npurt_session* own = nullptr;
    code = code_of(npurt_model_load(file.path().c_str(), options.get(), &model));
    if (code == NPURT_OK) code = code_of(npurt_session_create(model, nullptr, &own));
    if (code == NPURT_OK) code = code_of(npurt_session_set_input(own, 0, &input));
    if (code == NPURT_OK) code = code_of(npurt_session_run(own));
    npurt_model_free(model);
    npurt_session_free(own);
  };
  const int64_t needed = count_allocations(load_and_run);
  REQUIRE(code == NPURT_OK);
  int64_t failures = 0;
  for (int64_t allowed = 0; allowed < needed; ++allowed) {
    limit_allocations(allowed, load_and_run);
    REQUIRE((code == NPURT_OUT_OF_MEMORY || code == NPURT_OK));
    failures += code == NPURT_OUT_OF_MEMORY ? 1 : 0;
  }
  CHECK(failures > needed / 2);
}

TEST_CASE("options refuse unknown keys and bad values") {
  npu::Options options;
  options.set("device", "reference").set("fusion", "false").set("strict", "true").set("verify", "true");
  CHECK_THROWS_WITH(options.set("thread", "1"), Contains("no option 'thread'"));
  CHECK_THROWS_WITH(options.set("device", "tpu"), Contains("cannot be 'tpu'"));
  CHECK_THROWS_WITH(options.set("fusion", "yes"), Contains("cannot be 'yes'"));
  for (const char* value : {"", "-1", "2x", "99999999999"})
    CHECK_THROWS_AS(options.set("threads", value), npu::Error);
}

TEST_CASE_FIXTURE(Fixture, "a session refuses options that only a load can meet") {
  const npu::Model by_default(file.path());
  for (const auto& option :
       {std::pair{"device", "reference"}, {"fusion", "false"}, {"strict", "true"}, {"verify", "false"}}) {
    const npu::Options options = npu::Options().set(option.first, option.second);
    CHECK_THROWS_WITH(npu::Session(by_default, options), Contains(option.first));
    CHECK_NOTHROW(npu::Session(npu::Model(file.path(), options), options));
  }
  CHECK_NOTHROW(npu::Session(by_default, npu::Options().set("device", "cpu")));
}

template <typename Sizes>
constexpr bool kDescribes = requires {
  npu::tensor(NPURT_FLOAT32, std::declval<Sizes>(), nullptr, 0);
};
static_assert(kDescribes<const Shape&> && !kDescribes<Shape>, "a tensor must not point into a temporary");

TEST_CASE_FIXTURE(Fixture, "null arguments are errors") {
  const npu::Model model(file.path());
  npurt_model* loaded = nullptr;
  npurt_session* created = nullptr;
  npurt_tensor tensor = over(x);
  npurt_port port = NPURT_PORT_INIT;
  size_t count = 0;
  for (npurt_status* status : {npurt_options_create(nullptr),
                               npurt_options_set(nullptr, "threads", "1"),
                               npurt_options_set(npu::Options().get(), nullptr, "1"),
                               npurt_options_set(npu::Options().get(), "threads", nullptr),
                               npurt_model_load(nullptr, nullptr, &loaded),
                               npurt_model_load(file.path().c_str(), nullptr, nullptr),
                               npurt_model_input_count(nullptr, &count),
                               npurt_model_output_count(model.get(), nullptr),
                               npurt_model_input(nullptr, 0, &port),
                               npurt_model_output(model.get(), 0, nullptr),
                               npurt_session_create(nullptr, nullptr, &created),
                               npurt_session_create(model.get(), nullptr, nullptr),
                               npurt_session_set_input(nullptr, 0, &tensor),
                               npurt_session_set_input(session.get(), 0, nullptr),
                               npurt_session_set_output(nullptr, 0, nullptr),
                               npurt_session_prepare(nullptr),
                               npurt_session_run(nullptr),
                               npurt_session_get_output(nullptr, 0, &tensor),
                               npurt_tensor_describe(nullptr),
                               npurt_tensor_storage_sizes(&tensor, nullptr, 0, nullptr),
                               npurt_tensor_convert(&tensor, nullptr)}) {
    CHECK(code_of(status) == NPURT_INVALID_ARGUMENT);
  }
  CHECK((loaded == nullptr && created == nullptr));
  CHECK(code_of(npurt_model_load("no such file", nullptr, &loaded)) == NPURT_IO_ERROR);
}

TEST_CASE_FIXTURE(Fixture, "a struct from a newer header works while its new fields are zero") {
  struct {
    npurt_tensor known;
    int64_t added;
  } newer{over(x), 1};
  newer.known.struct_size = sizeof newer;
  CHECK(code_of(npurt_session_set_input(session.get(), 0, &newer.known)) == NPURT_UNSUPPORTED);
  newer.added = 0;
  session.set_input(0, newer.known);
  session.run();

  newer.added = 1;
  npu::check(npurt_session_get_output(session.get(), 0, &newer.known));
  CHECK((newer.known.struct_size == sizeof newer && newer.added == 0));
  newer.known.struct_size = 0;
  CHECK_THROWS_WITH(session.set_input(0, newer.known), Contains("struct_size"));
}

TEST_CASE("tensors are described and converted") {
  const Shape sizes{40, 50};
  std::vector<uint16_t> plain(40 * 50);
  std::iota(plain.begin(), plain.end(), 1);
  npurt_tensor source = npu::tensor(NPURT_FLOAT16, sizes, plain.data(), plain.size() * 2);
  npurt_tensor nz = npu::tensor(NPURT_FLOAT16, sizes, nullptr, 0, NPURT_FORMAT_FRACTAL_NZ);
  npu::describe(nz);
  CHECK(nz.c0 == 16);
  CHECK(npu::storage_sizes(nz) == Shape{4, 3, 16, 16});
  std::vector<uint16_t> storage(nz.byte_size / 2, 7);
  nz.data = storage.data();
  npu::convert(source, nz);
  CHECK(storage[((35 / 16 * 3 + 17 / 16) * 16 + 17 % 16) * 16 + 35 % 16] == plain[17 * 50 + 35]);
  CHECK(storage.back() == 0);

  const Shape by_rows{50, 1};
  const Shape by_columns{1, 40};
  std::vector<uint16_t> transposed(plain.size());
  npurt_tensor target = npu::tensor(NPURT_FLOAT16, sizes, transposed.data(), source.byte_size);
  source.strides = by_rows.data();
  target.strides = by_columns.data();
  for (const npurt_tensor& from : {source, nz}) {
    std::ranges::fill(transposed, 0);
    npu::convert(from, target);
    CHECK(transposed[35 * 40 + 17] == plain[17 * 50 + 35]);
  }
  CHECK_THROWS_WITH(npu::convert(source, source), Contains("overlap"));
}

TEST_CASE("impossible tensors are refused with the reason") {
  const auto describe = [](const Shape& sizes, int32_t format, const Shape& strides = {}) {
    npurt_tensor tensor = npu::tensor(NPURT_FLOAT32, sizes, nullptr, 0, format);
    tensor.strides = strides.data();
    npu::describe(tensor);
  };
  CHECK_THROWS_WITH(describe({2, 3}, NPURT_FORMAT_NHWC), Contains("rank"));
  CHECK_THROWS_WITH(describe({INT64_MAX, 3}, NPURT_FORMAT_ND), Contains("overflow"));
  CHECK_THROWS_WITH(describe({2, 3}, 99), Contains("not the number of a format"));
  CHECK_THROWS_WITH(describe({2, 3}, NPURT_FORMAT_ND, {3, -1}), Contains("negative"));
  CHECK_THROWS_WITH(describe({2, 3}, NPURT_FORMAT_FRACTAL_NZ, {3, 1}), Contains("cannot have strides"));
}

}  // namespace
}  // namespace npurt
