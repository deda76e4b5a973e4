// Imports a GGUF file with its vocabulary, plans the model and runs it.
#include "fuzz/checkpoints.h"
#include "fuzz/entry_points.h"
#include "importers/hub/import.h"

namespace npurt::fuzz {
namespace {

void check(const SharedBytes& file) { run_imported(import_gguf({"fuzzed.gguf", file}, {})); }

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_words)
