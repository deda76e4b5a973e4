// Lets a model's plans share what they make of its constants on a device, so that it holds each weight once,
// whether a prompt, a token or a batch of slots reads it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/execute/constant_results.h"

namespace npurt {

struct SharedConstants {
  struct Entry {
    std::weak_ptr<const ConstantResults> owner;
    Location location;
  };

  std::mutex mutex;  // Held while any plan's results are made.
  // By a hash of the constants' addresses, and of the steps that lead from them.
  std::map<std::pair<uint64_t, uint64_t>, Entry> entries;
};

// The share of one plan, while its Stage::kOnce runs.
class ConstantSharing {
 public:
  // Finds the buffers that other plans have made, and lets `results` keep those alive.
  ConstantSharing(const Plan& plan, const StageLifetimes& once, SharedConstants& shared,
                  ConstantResults& results);

  // For each step of the stage: whether only such buffers need it.
  const std::vector<bool>& omitted_steps() const { return is_omitted_; }
  void point_at_found(BufferTables& buffers) const;
  // Once they are complete.
  void offer(const std::shared_ptr<const ConstantResults>& results) const;

 private:
  using Key = decltype(SharedConstants::entries)::key_type;

  SharedConstants& shared_;
  std::vector<std::pair<ValueId, Location>> found_;
  std::vector<std::pair<ValueId, Key>> own_;
  std::vector<bool> is_omitted_;
};

}  // namespace npurt
