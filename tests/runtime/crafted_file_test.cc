// Files that pass the FlatBuffers verifier, but that neither the writer nor flatc would make.
#include <doctest/doctest.h>

#include "npurt_generated.h"
#include "runtime/file/model_file.h"
#include "temporary_file.h"

namespace npurt {
namespace {

using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

void finish_and_read(FlatBufferBuilder& builder, Offset<fb::Graph> graph) {
  fb::FinishModelBuffer(builder, fb::CreateModel(builder, 1, 0, graph));
  const TemporaryFile file;
  file.write({reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()});
  read_model_file(file.path());
}

// A graph of one If whose branches are `first` and `second`.
Offset<fb::Graph> branching(FlatBufferBuilder& builder, Offset<fb::Graph> first, Offset<fb::Graph> second) {
  const std::vector attributes{
      fb::CreateAttributeDirect(builder, "then_branch", fb::AttributeValue::Graph, first.Union()),
      fb::CreateAttributeDirect(builder, "else_branch", fb::AttributeValue::Graph, second.Union())};
  const std::vector nodes{fb::CreateNodeDirect(builder, "If", 1, nullptr, nullptr, nullptr, &attributes)};
  return fb::CreateGraphDirect(builder, nullptr, &nodes);
}

TEST_CASE("a small file cannot decode to a huge graph") {
  FlatBufferBuilder builder;
  SUBCASE("one long name, many times") {
    const std::vector values(1000, fb::CreateValueDirect(builder, std::string(10000, 'x').c_str()));
    CHECK_THROWS_WITH(finish_and_read(builder, fb::CreateGraphDirect(builder, &values)),
                      doctest::Contains("repeats its parts"));
  }
  SUBCASE("subgraphs that double at each level") {
    Offset<fb::Graph> graph = fb::CreateGraph(builder);
    for (int depth = 0; depth < 60; ++depth) graph = branching(builder, graph, graph);
    CHECK_THROWS_WITH(finish_and_read(builder, graph), doctest::Contains("damaged"));
  }
}

TEST_CASE("subgraphs that nest too deep are refused") {
  for (const int levels : {kMaxFileNesting + 1, 20000}) {
    FlatBufferBuilder builder;
    Offset<fb::Graph> graph = fb::CreateGraph(builder);
    for (int depth = 0; depth < levels; ++depth) graph = branching(builder, graph, fb::CreateGraph(builder));
    CHECK_THROWS_WITH(finish_and_read(builder, graph),
                      doctest::Contains(levels < 20000 ? "nest more than" : "damaged"));
  }
}

}  // namespace
}  // namespace npurt
