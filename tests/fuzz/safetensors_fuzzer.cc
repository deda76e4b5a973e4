// Imports a config.json and a safetensors file, plans the model and runs it. The input has the two in that
// order, with a zero byte between them.
#include <algorithm>

#include "fuzz/checkpoints.h"
#include "fuzz/entry_points.h"
#include "importers/hub/import.h"
#include "importers/hub/safetensors.h"

namespace npurt::fuzz {
namespace {

void check(const SharedBytes& input) {
  const size_t length = std::ranges::find(input.bytes, std::byte{0}) - input.bytes.begin();
  if (length == input.bytes.size()) return;
  const std::string config(reinterpret_cast<const char*>(input.bytes.data()), length);
  hub::Checkpoint checkpoint;
  checkpoint.read_file = [&](const std::string& name) {
    return name == "config.json" ? std::optional(config) : std::nullopt;
  };
  hub::read_safetensors(input.part(input.bytes.subspan(length + 1)), "fuzzed.safetensors", checkpoint);
  run_imported(hub::import_checkpoint(std::move(checkpoint), {}));
}

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_words)
