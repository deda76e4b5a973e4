#include "importers/onnx/import.h"

#include <doctest/doctest.h>

#include <algorithm>

#include "base/os/mapped_file.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {
namespace {

TEST_CASE("every node and tensor keeps its name") {
  const std::string path = "models/sample/digits.onnx";
  const Graph graph = import_onnx(path).graph;
  const MappedFile file(path);
  const ModelProto model =
      parse_model({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
  REQUIRE(model.graph->nodes.size() > 3);
  const Uses uses(graph);
  for (const NodeProto& node : model.graph->nodes) {
    INFO(std::string(node.name));
    for (const std::string_view name : node.inputs)
      CHECK(std::ranges::count(graph.values, name, &Value::name) == 1);
    const auto output = std::ranges::find(graph.values, node.outputs[0], &Value::name);
    REQUIRE(output != graph.values.end());
    if (!output->constant) CHECK(graph.nodes[uses.producer[output - graph.values.begin()]].name == node.name);
  }
}

}  // namespace
}  // namespace npurt::onnx
