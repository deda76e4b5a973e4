// Saved models name ops and attributes, so none that a release had may vanish or change its kind.
#include <doctest/doctest.h>

#include <fstream>
#include <set>
#include <sstream>

#include "graph/op_def.h"
#include "runtime/file/upgrade.h"

namespace npurt {
namespace {

TEST_CASE("the ops that files of format version 1 may hold are still read") {
  // In the order of Attribute's alternatives.
  const std::string kinds[] = {"int", "real", "text", "ints", "reals", "graph"};
  std::ifstream record("tests/runtime/golden/version_1/ops.txt");
  int ops = 0;
  for (std::string line; std::getline(record, line); ++ops) {
    INFO(line);
    std::istringstream words(line);
    std::string name;
    words >> name;
    const OpDef* op = find_stored_op(name);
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

TEST_CASE("every op and attribute that a file may hold is on record") {
  std::set<std::pair<std::string, std::string>> recorded;
  std::ifstream record("tests/runtime/golden/version_1/ops.txt");
  for (std::string line; std::getline(record, line);) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    recorded.emplace(name, "");
    for (std::string attribute; words >> attribute;)
      recorded.emplace(name, attribute.substr(0, attribute.find(':')));
  }
  for (const OpDef* op : all_ops()) {
    const std::string name(op->name);
    CHECK_MESSAGE(recorded.contains({name, ""}), name);
    for (const auto& entry : op->defaults.entries())
      CHECK_MESSAGE(recorded.contains({name, entry.first}), name, " ", entry.first);
  }
}

}  // namespace
}  // namespace npurt
