// Saved models name ops and attributes, so none that a release had may vanish or change its kind.
#include <doctest/doctest.h>

#include <fstream>
#include <sstream>

#include "graph/op_def.h"

namespace npurt {
namespace {

TEST_CASE("the ops that files of format version 1 may hold are still defined") {
  // In the order of Attribute's alternatives.
  const std::string kinds[] = {"int", "real", "text", "ints", "reals", "graph"};
  std::ifstream record("tests/runtime/golden/version_1/ops.txt");
  int ops = 0;
  for (std::string line; std::getline(record, line); ++ops) {
    INFO(line);
    std::istringstream words(line);
    std::string name;
    words >> name;
    const OpDef* op = find_op(name);
    REQUIRE(op != nullptr);
    CHECK(op->version == 1);  // Before raising it, teach the reader to upgrade the old nodes.
    for (std::string attribute; words >> attribute;) {
      const size_t colon = attribute.find(':');
      const Attribute* fallback = op->defaults.find(attribute.substr(0, colon));
      REQUIRE(fallback != nullptr);
      CHECK(kinds[fallback->index()] == attribute.substr(colon + 1));
    }
  }
  CHECK(ops > 0);
}

}  // namespace
}  // namespace npurt
