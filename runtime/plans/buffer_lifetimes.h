// Which blocks of memory a plan needs on the host and on its device, and between which launches.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "fusion/segments/cache_updates.h"

namespace npurt {

inline constexpr size_t kStageCount = 3;

// One thing for each memory space. Index 0 is the host and 1 the device, as with Step::on_device.
template <typename T>
using BySide = std::array<T, 2>;

inline bool is_transfer(const Step& step) {
  return step.kind == Step::Kind::kUpload || step.kind == Step::Kind::kDownload;
}

struct BlockLifetime {
  ValueId buffer;  // kNoValue for the workspace of `step`.
  int step;        // The first that uses it.
  int first;       // Launches.
  int last;
  bool is_kept = false;  // A later stage reads it.
};

struct StageLifetimes {
  size_t first_step = 0;
  size_t end_step = 0;
  BySide<std::vector<BlockLifetime>> blocks;
};

struct BufferLifetimes {
  // Without a block, a port's buffer is the memory that a run is given for it. A device's plan has blocks for
  // its ports, since a recording needs fixed addresses, and copies them in and out. Only caches stay where
  // they are.
  struct PortPlace {
    BySide<bool> has_block{};
    bool on_device = false;  // Of an output: where it is last written.
    bool is_cache = false;   // Of an in-place update.
  };

  std::array<StageLifetimes, kStageCount> stages;
  std::vector<PortPlace> inputs;
  std::vector<PortPlace> outputs;
};

BufferLifetimes list_buffer_lifetimes(const Plan& plan, std::span<const CacheUpdate> updates,
                                      bool has_device);

// Those whose steps run in both memory spaces, and which therefore cannot be in place.
std::vector<CacheUpdate> updates_on_both_sides(const Plan& plan, std::span<const CacheUpdate> updates);

}  // namespace npurt
