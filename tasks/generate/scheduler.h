// Decides what a generator's sessions run next, and runs it. One thread uses it at a time.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tasks/generate/cache_pool.h"
#include "tasks/generate/decoder.h"
#include "tasks/generate/reply.h"

namespace npurt::tasks {

class Scheduler {
 public:
  Scheduler(const npurt_model* model, const npurt_options* options, const GenerationConfig& config);

  int64_t vocabulary_size() const { return alone_.vocabulary_size(); }

  void add(std::shared_ptr<Reply> reply);
  // Ends the replies that have been cancelled, and lets go of all that have ended.
  void drop_ended();
  // Runs a token of each reply and a chunk of the oldest prompt. A failure ends the reply that it concerns.
  void step();

 private:
  void warm_up();
  bool is_long(const Reply& reply) const;
  bool is_decoding(const Reply& reply) const;
  void advance_alone(Reply& reply);
  void run_alone(Reply& reply);
  // From the last run.
  void extend(Reply& reply, Decoder& decoder, size_t item);
  void decode_together(std::span<const std::shared_ptr<Reply>> batch);
  void end_slots() noexcept;

  Decoder alone_;
  Decoder together_;
  CachePool caches_;
  int64_t context_length_;
  int64_t rotary_switch_length_;
  std::vector<std::shared_ptr<Reply>> replies_;  // In progress, oldest first.
  bool has_slots_ = true;                        // Otherwise the replies take turns.
  int turn_ = 0;                                 // The steps that the first has had.
  Logits logits_;
};

}  // namespace npurt::tasks
