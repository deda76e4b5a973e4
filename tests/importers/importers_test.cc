#include "importers/importers.h"

#include <doctest/doctest.h>

#include "base/error.h"

namespace npurt {
namespace {

TEST_CASE("a model is imported by its contents, from a file or from memory") {
  const ModelSource file = ModelSource::of_file("models/sample/digits.onnx");
  const ModelSource memory{.name = "no such file.tflite", .contents = file.contents};
  const Importer& importer = importer_for(file);
  CHECK(importer.format == "ONNX");
  CHECK(&importer_for(memory) == &importer);
  const Graph graph = importer.import(file, {}).graph;
  CHECK(graph.nodes.size() > 3);
  CHECK(importer.import(memory, {}).graph.nodes.size() == graph.nodes.size());
}

TEST_CASE("contents of no known format are refused under their name") {
  const std::string text = "This is no model at all.";
  const ModelSource source{.name = "notes", .contents = {std::as_bytes(std::span(text))}};
  CHECK_THROWS_WITH_AS(importer_for(source).import(source, {}), doctest::Contains("cannot import 'notes'"),
                       Error);
}

}  // namespace
}  // namespace npurt
