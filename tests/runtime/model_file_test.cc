#include "runtime/file/model_file.h"

#include <doctest/doctest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "formats/element.h"
#include "graph/builder.h"
#include "graph/op_def.h"
#include "runtime/load.h"
#include "temporary_file.h"

namespace npurt {
namespace {

std::shared_ptr<const StoredTensor> counting_weight(const StorageDesc& desc) {
  std::vector<double> values(element_count(desc.base_sizes));
  std::iota(values.begin(), values.end(), 1.0);
  return std::make_shared<StoredTensor>(store_as(from_doubles(desc.dtype, desc.base_sizes, values), desc));
}

std::shared_ptr<const Graph> branch(const std::shared_ptr<const StoredTensor>& weight, std::string_view op) {
  Graph graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(graph, env);
  const ValueId captured = builder.input("captured", DType::kF32, std::nullopt);
  builder.output("result", builder.add(op, {captured, builder.constant(weight)}));
  return std::make_shared<const Graph>(std::move(graph));
}

// Named, custom and empty weights, one of them shared with two subgraphs; open sizes; a left-out input.
Graph varied_graph() {
  const auto bias = counting_weight(describe(DType::kF32, {3}));
  Graph graph;
  ShapeEnv env(ShapeEnv::Mode::kProve);
  GraphBuilder builder(graph, env);
  const ValueId x = builder.input("x", DType::kF32, {{{-1, "rows"}, {5}}});
  const ValueId flag = builder.input("flag", DType::kBool, std::vector<DeclaredDim>());
  builder.set_origin(std::string("any\0bytes\xff", 10));
  const ValueId w = builder.constant(counting_weight(describe(DType::kF32, {5, 3}, Format::kFractalNZ)), "w");
  ValueId y = builder.add("Add", {builder.add("MatMul", {x, w}), builder.constant(bias, "bias")});
  y = builder.add("LayerNorm", {y}, {{"axis", int64_t{-1}}, {"epsilon", -0.0}});
  y = builder.add("Transpose", {y}, {{"perm", std::vector<int64_t>{0, 1}}});
  y = builder.add("Pad", {y, builder.integers({1, 0}), kNoValue, builder.integers({0})},
                  {{"mode", std::string("edge")}});
  builder.output(
      "y",
      builder.add_multi("If", {flag, y},
                        {{"then_branch", branch(bias, "Add")}, {"else_branch", branch(bias, "Mul")}}, 1)[0]);
  builder.output("custom",
                 builder.constant(counting_weight(describe(DType::kI4, {3, 2}, Layout{{0}, {1}, {0, 2}}))));
  builder.output("empty", builder.constant(counting_weight(describe(DType::kF16, {0, 4}))));
  return graph;
}

void check_equal(const std::vector<Port>& a, const std::vector<Port>& b) {
  REQUIRE(a.size() == b.size());
  for (size_t index = 0; index < a.size(); ++index) {
    CHECK(a[index].name == b[index].name);
    CHECK(a[index].value == b[index].value);
    CHECK(port_type_text(a[index]) == port_type_text(b[index]));
  }
}

void check_equal(const Value& a, const Value& b) {
  CHECK(a.name == b.name);
  REQUIRE((a.constant == nullptr) == (b.constant == nullptr));
  if (!a.constant) return;
  REQUIRE(a.constant->desc == b.constant->desc);
  CHECK(std::memcmp(a.constant->data, b.constant->data, storage_bytes(a.constant->desc)) == 0);
  CHECK(reinterpret_cast<uintptr_t>(b.constant->data) % 64 == 0);
}

void check_equal(const Graph& a, const Graph& b) {
  check_equal(a.inputs, b.inputs);
  check_equal(a.outputs, b.outputs);
  REQUIRE(a.values.size() == b.values.size());
  for (size_t index = 0; index < a.values.size(); ++index) check_equal(a.values[index], b.values[index]);
  REQUIRE(a.nodes.size() == b.nodes.size());
  for (size_t index = 0; index < a.nodes.size(); ++index) {
    const Node& saved = a.nodes[index];
    const Node& loaded = b.nodes[index];
    CHECK((saved.op == loaded.op && saved.name == loaded.name));
    CHECK((saved.inputs == loaded.inputs && saved.outputs == loaded.outputs));
    for (const auto& [name, value] : saved.attributes.entries()) {
      if (std::holds_alternative<std::shared_ptr<const Graph>>(value)) {
        check_equal(saved.attributes.graph(name), loaded.attributes.graph(name));
      } else {
        CHECK((value == *loaded.attributes.find(name)));
      }
    }
  }
}

// The message with which reading fails, or "".
std::string refusal(const TemporaryFile& file, bool verify_weights = true) {
  try {
    read_model_file(file.path(), verify_weights);
    return {};
  } catch (const Error& error) {
    CHECK((error.code() == ErrorCode::kInvalidModel || error.code() == ErrorCode::kUnsupported));
    return error.what();
  }
}

std::string saved_bytes(const Graph& graph) {
  const TemporaryFile file;
  write_model_file(graph, file.path());
  return file.read();
}

// The seal is the file's length between the FlatBuffer's length and the checksum.
size_t seal_offset(const std::string& bytes) {
  const uint64_t length = bytes.size();
  return bytes.find(std::string(reinterpret_cast<const char*>(&length), sizeof length)) - sizeof length;
}

size_t flatbuffer_bytes(const std::string& bytes) {
  uint64_t length = 0;
  std::memcpy(&length, bytes.data() + seal_offset(bytes), sizeof length);
  return length;
}

TEST_CASE("a graph survives saving and loading") {
  const Graph graph = varied_graph();
  const TemporaryFile file;
  write_model_file(graph, file.path());
  const ModelFile loaded = read_model_file(file.path(), true);
  check_equal(graph, loaded.graph);
  CHECK(std::signbit(loaded.graph.nodes[2].attributes.real("epsilon")));
  CHECK(loaded.weights_without_checksum == 0);
  CHECK(saved_bytes(loaded.graph) == file.read());
}

TEST_CASE("a shared weight is stored once, and is computed on from the mapping") {
  const TemporaryFile file;
  write_model_file(varied_graph(), file.path());
  const Graph graph = read_model_file(file.path()).graph;
  const auto& matrix = graph.values[graph.nodes[0].inputs[1]].constant;
  const auto& bias = graph.values[graph.nodes[1].inputs[1]].constant;
  CHECK(graph.nodes.back().attributes.graph("then_branch").values[1].constant == bias);
  CHECK(graph.nodes.back().attributes.graph("else_branch").values[1].constant == bias);
  CHECK(matrix->owner == bias->owner);
}

TEST_CASE("every truncation of a model file is refused") {
  const std::string bytes = saved_bytes(varied_graph());
  const TemporaryFile file;
  for (size_t length = 0; length < bytes.size(); ++length) {
    file.write(bytes.substr(0, length));
    REQUIRE(refusal(file).find(length < kModelFileHeaderBytes ? "not a .fb" : "cut short") !=
            std::string::npos);
  }
}

TEST_CASE("damage to the graph is found at every load, and to a weight unless that is turned off") {
  const std::string bytes = saved_bytes(varied_graph());
  const size_t graph_bytes = flatbuffer_bytes(bytes);
  const TemporaryFile file;
  std::mt19937 random(1);
  for (size_t position = 0; position < graph_bytes; ++position) {
    std::string damaged = bytes;
    damaged[position] ^= static_cast<char>(1 << random() % 8);
    file.write(damaged);
    REQUIRE(!refusal(file).empty());
  }
  std::string damaged = bytes;
  damaged[(graph_bytes + 63) / 64 * 64] ^= 1;
  file.write(damaged);
  CHECK(refusal(file, false).empty());
  CHECK(refusal(file).find("weight 0: it does not match its checksum") != std::string::npos);
}

TEST_CASE("without a checksum, a damaged graph loads or is refused") {
  std::string bytes = saved_bytes(varied_graph());
  bytes.replace(seal_offset(bytes) + 16, 8, 8, '\0');
  const TemporaryFile file;
  file.write(bytes);
  REQUIRE(refusal(file).empty());

  std::mt19937 random(2);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string damaged = bytes;
    damaged[random() % flatbuffer_bytes(bytes)] =
        static_cast<char>(random() % 2 == 0 ? random() % 8 : random());
    file.write(damaged);
    try {
      load_model(file.path());
    } catch (const Error& error) {
      INFO(std::string(error.what()));
      CHECK(error.code() != ErrorCode::kInternal);
      ++refused;
    }
  }
  CHECK(refused > 1000);
}

TEST_CASE("a graph that is not in SSA form is refused") {
  Graph graph = varied_graph();
  std::string expected;
  SUBCASE("order") {
    std::swap(graph.nodes[0], graph.nodes[1]);
    expected = "before it is defined";
  }
  SUBCASE("a node that writes an input") {
    graph.nodes[0].outputs[0] = graph.inputs[0].value;
    expected = "defined twice";
  }
  SUBCASE("an input that is a weight") {
    graph.inputs[0].value = graph.nodes[0].inputs[1];
    expected = "defined twice";
  }
  SUBCASE("an id out of range") {
    graph.outputs[0].value = static_cast<ValueId>(graph.values.size());
    expected = "there is no value";
  }
  SUBCASE("a left-out output") {
    graph.nodes[0].outputs[0] = kNoValue;
    expected = "there is no value -1";
  }
  const TemporaryFile file;
  write_model_file(graph, file.path());
  CHECK(refusal(file).find(expected) != std::string::npos);
}

TEST_CASE("subgraphs nest up to the limit") {
  const auto leaf = branch(counting_weight(describe(DType::kF32, {})), "Add");
  const auto wrap = [&](const Graph& inner) {
    Graph graph;
    ShapeEnv env(ShapeEnv::Mode::kProve);
    GraphBuilder builder(graph, env);
    const ValueId captured = builder.input("captured", DType::kF32, std::nullopt);
    const Attributes branches{{"then_branch", std::make_shared<const Graph>(inner)}, {"else_branch", leaf}};
    builder.output("result",
                   builder.add_multi("If", {builder.scalar(DType::kBool, 1), captured}, branches, 1)[0]);
    return graph;
  };
  Graph graph = *leaf;
  for (int depth = 0; depth < kMaxFileNesting; ++depth) graph = wrap(graph);
  const TemporaryFile file;
  write_model_file(graph, file.path());
  CHECK(refusal(file).empty());
  CHECK_THROWS_WITH(write_model_file(wrap(graph), file.path()), doctest::Contains("nest more than"));
  CHECK(refusal(file).empty());
}

}  // namespace
}  // namespace npurt
