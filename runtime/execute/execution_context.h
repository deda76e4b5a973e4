// What all the plans of a session share. They run one after another.
#pragma once

#include <optional>

#include "runtime/execute/block_pool.h"
#include "runtime/execute/device_link.h"
#include "runtime/plans/variant.h"
#include "runtime/report/profiler.h"

namespace npurt {

struct ExecutionContext {
  // `device` is null unless the model is on one with memory of its own.
  ExecutionContext(int threads, const Device* device);

  // The memory space of a side.
  const Device* space(bool on_device) const { return on_device ? &link->device() : nullptr; }
  // Of memory from the caller, which may be on either side.
  Location locate(std::byte* address) const {
    return {space(link && link->device().holds(address)), address};
  }

  // Runs `work`, and waits for what it has queued.
  void complete(FunctionRef<void()> work) { link ? link->complete(work) : work(); }
  // Between any two spaces, outside complete().
  void copy_now(Location to, Location from, int64_t bytes);

  // The same for `rows` runs of `bytes`, which start a pitch apart.
  struct Rows {
    Location start;
    int64_t pitch;
  };
  void copy_rows_now(Rows to, Rows from, int64_t rows, int64_t bytes);
  void zero_now(Location start, int64_t bytes);

  ThreadPool pool;
  std::optional<DeviceLink> link;
  BySide<Buffer>
      arenas;  // For what lasts no longer than a stage. Each grows to the largest need and stays there.
  AlignedBuffer scratch;
  BlockPool blocks;  // For what passes from one segment to another.

  // Of the current run.
  int64_t kernel_count = 0;
  int64_t bind_count = 0;
  std::optional<Profiler> profile;
};

}  // namespace npurt
