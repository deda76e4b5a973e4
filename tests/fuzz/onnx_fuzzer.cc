// Converts an ONNX model, plans it and runs it.
#include "backends/cpu/pack_weights.h"
#include "fusion/rewrites/rewrite.h"
#include "fuzz/entry_points.h"
#include "importers/onnx/import.h"

namespace npurt::fuzz {
namespace {

void check(const SharedBytes& model) {
  Graph graph = rewrite(import_onnx(model, "fuzzed.onnx").graph);
  pack_weights(graph);
  plan_and_run({std::move(graph)});
}

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_protobuf)
