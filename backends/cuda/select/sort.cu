// Each block sorts the best of one tile into a list. For a small k the lists are the next round's keys, and
// otherwise rounds of merges join them.
#include <vector>

#include "backends/cuda/gpu/flat_grid.h"
#include "backends/cuda/gpu/launch.h"
#include "backends/cuda/select/sort.h"

namespace npurt::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kKeysPerThread = 16;
constexpr int kSmallK = 128;
// For a small k, at most k threads have keys that reach the floor.
constexpr int kMostSurvivors = kSmallK * kKeysPerThread;
constexpr int kWholeTile = 512;
constexpr int kFanIn = 8;

// Sorted lists [lines, per_line, capacity].
struct Lists {
  int per_line = 0;
  int capacity = 0;
  Key* keys = nullptr;
  int* counts = nullptr;
};

NPURT_SIMT Long element_at(const SortProblem& problem, Long line, Long length, Long position) {
  if (problem.inner == 1) return line * length + position;
  const Long inner = take_digit(line, problem.inner);
  return (line * length + position) * problem.inner + inner;
}

// Where the element lies in its line that this sort knows by `position`.
NPURT_SIMT int source_of(const SortProblem& problem, Long line, int position) {
  const auto* earlier = reinterpret_cast<const Key*>(problem.by_low_halves);
  return earlier != nullptr ? position_of(earlier[line * problem.length + position]) : position;
}

NPURT_SIMT void store_result(const SortProblem& problem, Long line, int rank, Key key) {
  if (problem.values == nullptr) {
    reinterpret_cast<Key*>(problem.sorted)[line * problem.k + rank] = key;
    return;
  }
  const int bytes = problem.element.bytes;
  const Long target = element_at(problem, line, problem.k, rank);
  const int position = source_of(problem, line, position_of(key));
  const Long source = element_at(problem, line, problem.length, position);
  store_bits(bytes, problem.values, target, load_bits(bytes, problem.elements, source));
  reinterpret_cast<Long*>(problem.indices)[target] = position;
}

NPURT_SIMT void store_count(const SortProblem& problem, const Lists& lists, Long list, int count) {
  int* counts = lists.per_line > 1 ? lists.counts : reinterpret_cast<int*>(problem.counts);
  if (counts != nullptr) counts[list] = min(count, lists.capacity);
}

NPURT_SIMT int count_larger(const Key* keys, int count, Key key) {
  int larger = 0;
#pragma unroll 8
  for (int i = 0; i < count; ++i) larger += keys[i] > key ? 1 : 0;
  return larger;
}

// A thread takes every blockDim.x-th of a tile's `count` keys. All loads start before the first is used.
template <typename Load>
NPURT_SIMT void load_share(int count, Key (&own)[kKeysPerThread], const Load& load) {
  NPURT_UNROLL for (int i = 0; i < kKeysPerThread; ++i) {
    const int at = i * blockDim.x + threadIdx.x;
    own[i] = at < count ? load(at) : 0;
  }
}

NPURT_SIMT void load_element_keys(const SortProblem& problem, Long line, int first, int count,
                                  Key (&own)[kKeysPerThread]) {
  const Long start = element_at(problem, line, problem.length, 0);
  if (problem.element.bytes == 4 && problem.inner == 1) {
    const unsigned* words = reinterpret_cast<const unsigned*>(problem.elements) + start + first;
    load_share(count, own, [&](int at) { return words[at]; });
  } else {
    load_share(count, own, [&](int at) {
      return load_bits(problem.element.bytes, problem.elements,
                       start + source_of(problem, line, first + at) * problem.inner);
    });
  }
  NPURT_UNROLL for (int i = 0; i < kKeysPerThread; ++i) {
    const int at = i * blockDim.x + threadIdx.x;
    const Bits order = order_of(problem.element, own[i]) >> (problem.by_low_halves != nullptr ? 32 : 0);
    own[i] = at < count ? make_key(problem.takes_largest ? order : ~order, first + at) : 0;
  }
}

// `keys` [lines, length] is null where they come from the problem's elements.
__global__ void __launch_bounds__(kThreads) tile_kernel(const __grid_constant__ SortProblem problem,
                                                        const Key* keys, int length, int tile, Lists to) {
  __shared__ __align__(16) Key survivors[kMostSurvivors];
  __shared__ Key floor_key;
  __shared__ int survivor_count;
  begin_kernel();
  const Long line = blockIdx.x / to.per_line;
  const int list = blockIdx.x % to.per_line;
  const int count = min(tile, length - list * tile);
  Key own[kKeysPerThread];
  if (keys != nullptr) {
    load_share(count, own, [&](int at) { return keys[line * length + list * tile + at]; });
  } else {
    load_element_keys(problem, line, list * tile, count, own);
  }
  if (threadIdx.x == 0) floor_key = 1, survivor_count = 0;

  // The k-th largest of the threads' maxima is a floor: k keys reach it, and seldom many more.
  if (problem.k <= kSmallK && count > blockDim.x) {
    Key largest = 0;
    NPURT_UNROLL for (const Key key : own) largest = max(largest, key);
    survivors[threadIdx.x] = largest;
    __syncthreads();
    if (largest != 0 && count_larger(survivors, kThreads, largest) == problem.k - 1) floor_key = largest;
  }
  __syncthreads();
  int reaching = 0;
  NPURT_UNROLL for (const Key key : own) reaching += key >= floor_key ? 1 : 0;
  int slot = reaching > 0 ? atomicAdd(&survivor_count, reaching) : 0;
  const Key least = floor_key;
  NPURT_UNROLL for (const Key key : own) {
    if (key >= least) survivors[slot++] = key;
  }
  __syncthreads();

  const int found = survivor_count;
  if (threadIdx.x == 0) store_count(problem, to, blockIdx.x, found);
  // For another round of tiles, lists are filled up with zeros. They are also rotated, or the same few
  // threads would get the heads of all, and their floor would be low.
  const bool feeds_tiles = problem.k <= kSmallK && to.per_line > 1;
  const int rotation = feeds_tiles ? list % kWarp * to.capacity / kWarp : 0;
  for (int i = threadIdx.x; i < max(found, feeds_tiles ? to.capacity : 0); i += blockDim.x) {
    const Key key = i < found ? survivors[i] : 0;
    const int rank = i < found ? count_larger(survivors, found, key) : i;
    if (rank >= to.capacity) continue;
    if (to.per_line == 1) {
      store_result(problem, line, rank, key);
    } else {
      to.keys[Long{blockIdx.x} * to.capacity + (rank + rotation) % to.capacity] = key;
    }
  }
}

// A thread finds one key's rank among kFanIn lists, by binary searches that run side by side.
__global__ void merge_kernel(const __grid_constant__ SortProblem problem, Lists from, Lists to, Long items) {
  begin_kernel();
  for_each_item(items, [&](Long item) {
    Long line = item;
    const Long position = take_digit(line, from.capacity);
    const bool has_key = position < from.counts[line];
    if (!has_key && position > 0) return;
    const auto list = static_cast<int>(take_digit(line, from.per_line));
    const int first = list / kFanIn * kFanIn;
    const Long first_list = line * from.per_line + first;
    const Long target = line * to.per_line + list / kFanIn;
    int counts[kFanIn];
    int total = 0;
    int longest = 0;
    NPURT_UNROLL for (int i = 0; i < kFanIn; ++i) {
      counts[i] = first + i < from.per_line ? from.counts[first_list + i] : 0;
      total += counts[i];
      longest = max(longest, counts[i]);
    }
    if (position == 0 && list == first) store_count(problem, to, target, total);
    if (!has_key) return;

    const Key key = from.keys[item];
    const Key* keys = from.keys + first_list * from.capacity;
    unsigned larger[kFanIn] = {};
    for (unsigned step = 1U << (31 - __clz(longest)); step > 0; step /= 2) {
      Key probes[kFanIn];
      NPURT_UNROLL for (int i = 0; i < kFanIn; ++i) {
        const Long probe = larger[i] + step - 1;
        probes[i] = probe < counts[i] ? keys[Long{i} * from.capacity + probe] : 0;
      }
      NPURT_UNROLL for (int i = 0; i < kFanIn; ++i) larger[i] += probes[i] > key ? step : 0;
    }
    int rank = 0;
    NPURT_UNROLL for (const unsigned count : larger) rank += count;
    if (rank >= to.capacity) return;
    if (to.per_line == 1) {
      store_result(problem, line, rank, key);
    } else {
      to.keys[target * to.capacity + rank] = key;
    }
  });
}

int tile_for(const SortProblem& problem) {
  return problem.k <= kSmallK ? kThreads * kKeysPerThread : kWholeTile;
}

// What each round leaves, down to one list, which is the result.
std::vector<Lists> plan_rounds(const SortProblem& problem) {
  const int tile = tile_for(problem);
  const auto parts = [](int whole, int part) { return (whole + part - 1) / part; };
  const auto at_most_k = [&](Long count) { return static_cast<int>(count < problem.k ? count : problem.k); };
  std::vector<Lists> rounds{{parts(problem.length, tile), at_most_k(tile)}};
  while (rounds.back().per_line > 1) {
    const Lists last = rounds.back();
    rounds.push_back(problem.k <= kSmallK
                         ? Lists{parts(last.per_line * last.capacity, tile), problem.k}
                         : Lists{parts(last.per_line, kFanIn), at_most_k(Long{last.capacity} * kFanIn)});
  }
  return rounds;
}

// Rounds write to two areas in turn. This is the length of one, in keys, with a key's room for each count.
Long area_length(const SortProblem& problem, const std::vector<Lists>& rounds) {
  Long longest = 0;
  for (const Lists& lists : rounds) {
    const Long length = problem.lines * lists.per_line * (lists.capacity + 1);
    if (lists.per_line > 1 && length > longest) longest = length;
  }
  return longest;
}

}  // namespace

Long sort_scratch_bytes(const SortProblem& problem) {
  return 2 * area_length(problem, plan_rounds(problem)) * sizeof(Key);
}

cudaError_t sort_largest(const SortProblem& problem, cudaStream_t stream) {
  std::vector<Lists> rounds = plan_rounds(problem);
  const Long area = area_length(problem, rounds);
  cudaError_t status = cudaSuccess;
  Lists from{1, problem.length, reinterpret_cast<Key*>(problem.keys)};
  for (size_t round = 0; round < rounds.size() && status == cudaSuccess; from = rounds[round++]) {
    Lists& to = rounds[round];
    if (to.per_line > 1) {
      to.keys = reinterpret_cast<Key*>(problem.scratch) + round % 2 * area;
      to.counts = reinterpret_cast<int*>(to.keys + problem.lines * to.per_line * to.capacity);
    }
    const Long length = Long{from.per_line} * from.capacity;
    if (round == 0 || problem.k <= kSmallK) {
      const Long threads = length < kThreads ? (length + kWarp - 1) / kWarp * kWarp : kThreads;
      status = launch(tile_kernel, {static_cast<unsigned>(problem.lines * to.per_line), threads}, stream,
                      problem, from.keys, static_cast<int>(length), tile_for(problem), to);
    } else {
      const Long items = problem.lines * length;
      status = launch(merge_kernel, {flat_blocks(items), kFlatThreads}, stream, problem, from, to, items);
    }
  }
  return status;
}

}  // namespace npurt::cuda
