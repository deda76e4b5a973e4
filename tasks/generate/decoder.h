// A session on a decoder, which knows what to feed each of its inputs and where its logits are.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "npurt.hpp"
#include "tasks/generate/sampler.h"

namespace npurt::tasks {

// Each batch item gets the same number of tokens.
struct DecoderRun {
  std::span<const TokenId> tokens;         // [batch, new]
  std::span<const int64_t> cached;         // [batch]: the entries that each item has.
  std::span<const int64_t> whole_lengths;  // [batch]: of each item's sequence, with the chunks yet to come.
  int64_t past;                            // The entries that the model sees.
  bool wants_logits;                       // Those of each item's last token.
};

class Decoder {
 public:
  // Refuses a model whose ports are not a decoder's.
  Decoder(const npurt_model* model, const npurt_options* options);

  npurt_session* session() const { return session_.get(); }
  // Negative where the model does not tell.
  int64_t vocabulary_size() const { return vocabulary_size_; }
  // Whether the logits stay in an accelerator's memory.
  bool is_on_device() const { return is_on_device_; }
  // The most tokens for one run of a prompt.
  size_t chunk_size() const;

  void run(const DecoderRun& run);
  // Of the last run.
  void read_logits(size_t item, Logits& logits);
  // Only the `count` greatest, up to kCandidates, which the device picks. False where that would gain
  // nothing.
  static constexpr size_t kCandidates = 128;
  bool read_candidates(size_t item, size_t count, Logits& logits);

 private:
  enum class Role { kTokens, kPositions, kMask, kLogitPositions, kLogitCount, kWholeLengths, kHasPast };
  struct Input {
    Role role;
    int32_t dtype;
    int32_t rank;
    std::vector<int64_t> values;
  };

  static Input input_for(const npurt_port& port);
  // Returns the sizes.
  static std::array<int64_t, 2> fill(Input& input, const DecoderRun& run);

  // The row of the output that is an item's last token.
  size_t last_row(size_t item, npurt_tensor& all) const;

  std::vector<Input> inputs_;
  size_t logits_ = 0;
  int64_t vocabulary_size_ = -1;
  npu::detail::Owned<npurt_session> session_;
  bool is_on_device_ = false;
  bool picks_candidates_ = true;
  // Of all rows of the last run; empty until they are asked for.
  std::vector<float> candidate_values_;
  std::vector<int64_t> candidate_ids_;
  std::vector<uint16_t> halves_;
};

}  // namespace npurt::tasks
