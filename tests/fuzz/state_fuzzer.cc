// Restores a saved state into the golden model that has a cache and a running sum, and goes on from it.
#include <cstdlib>
#include <cstring>

#include "fuzz/entry_points.h"
#include "runtime/file/model_file_checksum.h"
#include "runtime/load.h"
#include "runtime/state/saved_state.h"
#include "runtime/state/state_store.h"

namespace npurt::fuzz {
namespace {

// Makes the length and the checksum agree with damaged bytes. States of odd length keep theirs.
void reseal(std::span<const std::byte> saved) {
  constexpr size_t kLengthAt = 16;
  constexpr size_t kSealBytes = 32;
  if (saved.size() < kSealBytes || saved.size() % 2 != 0) return;
  const uint64_t words[] = {saved.size(), weight_checksum(saved.subspan(kSealBytes))};
  std::memcpy(const_cast<std::byte*>(saved.data()) + kLengthAt, words, sizeof words);
}

std::vector<std::byte> saved_bytes(const Session& session) {
  std::vector<std::byte> bytes(saved_state_bytes(session));
  save_state(session, bytes);
  return bytes;
}

void check(const SharedBytes& saved) {
  static const std::shared_ptr<const Model> kModel = load_model(NPURT_STATE_MODEL);
  reseal(saved.bytes);
  Session session(kModel, 1);
  restore_state(session, saved.bytes);
  if (saved_bytes(session).size() != saved.bytes.size()) std::abort();
  run_briefly(session);
  session.rewind_state(1);
  restore_state(session, saved_bytes(session));
}

}  // namespace
}  // namespace npurt::fuzz

NPURT_FUZZER(npurt::fuzz::check, npurt::fuzz::mutate_words)
