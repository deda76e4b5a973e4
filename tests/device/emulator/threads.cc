#include "device/emulator/threads.h"

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

// swapcontext() makes a system call, which would take most of the time.
extern "C" void npurt_switch_stack(void** from, void* to);
asm(R"(.pushsection .text
npurt_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");

namespace npurt::emulator {

Position g_position;

namespace {

constexpr size_t kMostThreads = 1024;
// The odd part keeps the stacks' tops out of each other's cache sets.
constexpr size_t kStackWords = (size_t{64} << 10) / sizeof(void*) + 24;

[[noreturn]] void stop(const char* cause) {
  std::fprintf(stderr, "emulated kernel: %s\n", cause);
  std::abort();
}

struct Barrier {
  void open_if_all_came() {
    if (arrived == 0 || arrived < members) return;
    arrived = 0;
    result = std::exchange(votes, 0);
    ++round;
  }

  unsigned members = 0;  // Those that have not ended.
  unsigned arrived = 0;
  unsigned round = 0;
  int votes = 0;
  int result = 0;
};

struct Warp {
  Barrier barrier;
  std::array<std::array<LaneBytes, kWarpSize>, 2> values;  // A lane may be one exchange ahead.
};

struct Thread {
  bool can_run() const { return !has_ended && (awaited == nullptr || awaited->round != round); }

  void* stack = nullptr;
  const Barrier* awaited = nullptr;
  unsigned round = 0;
  bool has_begun = false;
  bool has_ended = false;
};

struct Block {
  const std::function<void()>* kernel = nullptr;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  Barrier barrier;
  void* scheduler = nullptr;
  std::unique_ptr<void* []> stacks { new void*[kMostThreads * kStackWords] };
  alignas(16) std::array<char, kSharedBytes> shared{};
  size_t shared_bytes = 0;
} g_block;

Thread& own_thread() { return g_block.threads[g_position.thread.x]; }
Warp& own_warp() { return g_block.warps[g_position.thread.x / kWarpSize]; }

void wait_at(Barrier& barrier) {
  Thread& thread = own_thread();
  thread.awaited = &barrier;
  thread.round = barrier.round;
  ++barrier.arrived;
  barrier.open_if_all_came();
  npurt_switch_stack(&thread.stack, g_block.scheduler);
}

void thread_main() {
  (*g_block.kernel)();
  if (!own_thread().has_begun) stop("a thread did not call begin_kernel()");
  own_thread().has_ended = true;
  for (Barrier* barrier : {&g_block.barrier, &own_warp().barrier}) {
    --barrier->members;
    barrier->open_if_all_came();
  }
  npurt_switch_stack(&own_thread().stack, g_block.scheduler);
}

// Each warp goes as far as it can before the next one moves, which shows many a missing barrier.
bool advance_warp(unsigned first) {
  const auto end = std::min<size_t>(first + kWarpSize, g_block.threads.size());
  bool has_moved = false;
  for (bool moves = true; std::exchange(moves, false); has_moved |= moves) {
    for (unsigned index = first; index < end; ++index) {
      if (!g_block.threads[index].can_run()) continue;
      g_position.thread.x = index;
      npurt_switch_stack(&g_block.scheduler, g_block.threads[index].stack);
      moves = true;
    }
  }
  return has_moved;
}

void run_block(unsigned threads) {
  g_block.threads.assign(threads, {});
  g_block.warps.resize((threads + kWarpSize - 1) / kWarpSize);
  g_block.barrier = {.members = threads};
  for (Warp& warp : g_block.warps) warp.barrier = {};
  for (unsigned index = 0; index < threads; ++index) {
    ++g_block.warps[index / kWarpSize].barrier.members;
    void** top = &g_block.stacks[(index + 1) * kStackWords];
    top[-2] = reinterpret_cast<void*>(thread_main);
    g_block.threads[index].stack = top - 8;
  }
  std::fill_n(g_block.shared.begin(), std::min(g_block.shared_bytes + 256, kSharedBytes), '\xff');
  while (g_block.barrier.members > 0) {
    bool has_moved = false;
    for (unsigned first = 0; first < threads; first += kWarpSize) has_moved |= advance_warp(first);
    if (!has_moved) stop("its threads wait at different barriers");
  }
  for (size_t at = g_block.shared_bytes; at < std::min(g_block.shared_bytes + 256, kSharedBytes); ++at) {
    if (g_block.shared[at] != '\xff') stop("it wrote beyond its shared memory");
  }
}

}  // namespace

void run_kernel(const cuda::LaunchShape& shape, const std::function<void()>& kernel) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  g_block.kernel = &kernel;
  g_block.shared_bytes = shape.shared_bytes;
  g_position = {.threads = shape.threads, .blocks = shape.blocks};
  uint3& block = g_position.block;
  for (block.z = 0; block.z < shape.blocks.z; ++block.z) {
    for (block.y = 0; block.y < shape.blocks.y; ++block.y) {
      for (block.x = 0; block.x < shape.blocks.x; ++block.x) run_block(shape.threads);
    }
  }
}

void note_begun() { own_thread().has_begun = true; }
char* shared_memory() { return g_block.shared.data(); }

int block_barrier(bool vote) {
  g_block.barrier.votes += vote ? 1 : 0;
  wait_at(g_block.barrier);
  return g_block.barrier.result;
}

const std::array<LaneBytes, kWarpSize>& exchange(const void* value, size_t bytes) {
  Warp& warp = own_warp();
  std::array<LaneBytes, kWarpSize>& values = warp.values[warp.barrier.round % 2];
  if (warp.barrier.arrived == 0) values = {};
  std::memcpy(values[own_lane()].data(), value, bytes);
  wait_at(warp.barrier);
  return values;
}

}  // namespace npurt::emulator
