// Keeps docs/operators.md and docs/tflite.md equal to what the lowering and op lists say.
#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/os/atomic_file.h"
#include "base/os/mapped_file.h"
#include "graph/op_def.h"
#include "importers/onnx/lowering.h"
#include "importers/onnx/ml/domain.h"
#include "importers/onnx/npurt_domain.h"
#include "importers/tflite/lowering.h"

namespace npurt::onnx {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

The ONNX ops that npurt imports, and the core ops that they become. This page is generated:
`NPURT_UPDATE_DOCS=1 ctest --test-dir build -R importers` writes it again.

- Opsets from 7 to 29 are read, each with its own meaning, in any IR version. A later opset may change what an op
  means, so only plain arithmetic, such as Add and Exp, is read there. `com.microsoft` ops mean what they do on
  ONNX Runtime 1.32's CPU.
- An op or attribute that is not listed here is refused, and so is an input or attribute that the op lacks in the
  model's opset. One report names every such node.
- An operand whose shape the op does not allow is an error: at conversion where the sizes are known, and else when
  they are given.
- As in ONNX Runtime, `Concat` and `ConcatFromSequence` ignore the other sizes of a tensor that is empty along the axis,
  and a pool's window may overhang too short an input by less than a stride, or else leave the result empty.
- A weight that must be constant may also follow from constants in a few steps, as a reshaped one does.
- Models that ONNX Runtime has optimised are read, unless it has blocked their channels for one processor
  (`com.microsoft.nchwc`). Save those at the level `ORT_ENABLE_EXTENDED`.
- Every numeric element type is supported but the 6-bit floats. Complex numbers are not, and strings only as the
  labels of [`ai.onnx.ml` models](classical_ml.md).
- The model's own functions are inlined, whatever their domain. Nodes that no output needs are ignored.
- Inputs and outputs are tensors. Inside a graph, optionals work where their presence is known at conversion.
  Sequences work at any length; where that is open, their elements must have one rank.
- An initializer that is also listed as an input is its [default value](metadata.md#inputs-with-default-values).
- External data lies in or below the model's folder, and may be a symbolic link. A location that is absolute or
  climbs out of the folder is refused.
- Integers wrap, and an integer division by zero gives 0. An index that is out of range is an error.
)";

std::string lowering_table(std::string_view title, std::string_view domain) {
  std::string text = fmt::format("\n## {}\n\n| Op | Attributes | Limits |\n|---|---|---|\n", title);
  for (const LoweringDef& def : all_lowerings()) {
    if (def.domain == domain) text += fmt::format("| {} | {} | {} |\n", def.op, def.attributes, def.limits);
  }
  return text;
}

std::string input_counts(const OpDef& op) {
  if (op.max_inputs == OpDef::kAny) return fmt::format("{} or more", op.min_inputs);
  if (op.max_inputs == op.min_inputs) return std::to_string(op.min_inputs);
  return fmt::format("{} to {}", op.min_inputs, op.max_inputs);
}

std::string core_table() {
  std::vector<std::string_view> plain;
  std::string rows;
  for (const OpDef* op : all_ops()) {
    std::vector<std::string_view> attributes;
    for (const auto& entry : op->defaults.entries()) attributes.push_back(entry.first);
    if (op->kind == OpKind::kElementwise && attributes.empty()) {
      plain.push_back(op->name);
      continue;
    }
    rows += fmt::format("| {} | {} | {} | {} |\n", op->name, input_counts(*op),
                        op->outputs == OpDef::kAny ? "any" : std::to_string(op->outputs),
                        fmt::join(attributes, " "));
  }
  return fmt::format(
      "\n## Core ops\n\nA `.fb` file holds only these. They are defined in `graph/ops/`.\n\n"
      "Elementwise, with NumPy's broadcasting and no attributes: {}.\n\n"
      "| Op | Inputs | Outputs | Attributes |\n|---|---|---|---|\n{}",
      fmt::join(plain, ", "), rows);
}

void check_page(const std::string& path, const std::string& page) {
  if (std::getenv("NPURT_UPDATE_DOCS") != nullptr) {
    AtomicFile file(path);
    file.write(page);
    file.commit();
  }
  CHECK_MESSAGE(std::ranges::equal(MappedFile(path).bytes(), std::as_bytes(std::span(page))),
                "run this test with NPURT_UPDATE_DOCS=1");
}

TEST_CASE("docs/operators.md is current") {
  check_page("docs/operators.md", std::string(kIntroduction) + lowering_table("ONNX's default domain", {}) +
                                      lowering_table(kMlDomain, kMlDomain) +
                                      lowering_table(kMicrosoftDomain, kMicrosoftDomain) +
                                      lowering_table(kNpurtDomain, kNpurtDomain) + core_table());
}

// The page is written by hand down to its list.
TEST_CASE("docs/tflite.md is current") {
  const MappedFile file("docs/tflite.md");
  std::string page(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  const std::string heading = "| Op | Limits |\n|---|---|\n";
  page = page.substr(0, page.find(heading)) + heading;
  for (const tflite::LoweringDef& def : tflite::all_lowerings())
    page += fmt::format("| {} | {} |\n", def.op, def.limits);
  check_page("docs/tflite.md", page);
}

TEST_CASE("no op or lowering is listed twice") {
  CHECK(std::ranges::adjacent_find(all_ops(), {}, &OpDef::name) == all_ops().end());
  for (const LoweringDef& def : all_lowerings()) CHECK(find_lowering(def.domain, def.op) == &def);
}

TEST_CASE("a direct lowering passes on every attribute that it accepts") {
  for (const LoweringDef& def : all_lowerings()) {
    if (def.lower != lower_directly) continue;
    INFO(std::string(def.op));
    const OpDef* op = find_op(def.op);
    REQUIRE(op != nullptr);
    for (std::string_view rest = def.attributes; !rest.empty();) {
      const std::string_view name = rest.substr(0, rest.find(' '));
      CHECK(op->defaults.find(name) != nullptr);
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    }
  }
}

}  // namespace
}  // namespace npurt::onnx
