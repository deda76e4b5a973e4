// Reads a .fb file, plans it and runs it.
#include "fuzz/entry_points.h"
#include "npurt_generated.h"

namespace npurt::fuzz {
namespace {

// Makes the seal agree with a damaged file, as an attacker would. Files of odd length keep theirs.
void reseal(std::span<const std::byte> file) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(file.data());
  flatbuffers::Verifier verifier(bytes, file.size());
  if (file.size() % 2 != 0 || !is_model_file(file) || !fb::VerifyModelBuffer(verifier)) return;
  if (auto* seal = const_cast<fb::Seal*>(fb::GetModel(bytes)->seal()))
    *seal = fb::Seal(seal->graph_bytes(), file.size(), 0);
}

void check(const SharedBytes& file) {
  reseal(file.bytes);
  plan_and_run(read_model_file(file, "fuzzed.fb", file.bytes.size() % 2 != 0));
}

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_words)
