#include "runtime/file/model_file_checksum.h"

// Compiled in, so that libnpurt needs no xxHash library at run time.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <system_error>
#include <thread>
#include <utility>

#include "base/current.h"
#include "base/isa.h"
#include "base/os/cpu_limits.h"
#include "base/thread_pool.h"
#include "runtime/file/xxh3_avx2.h"

namespace npurt {
namespace {

using Bytes = std::span<const std::byte>;

// Starting a thread takes as long as reading a twentieth of this.
constexpr size_t kBytesPerThread = size_t{4} << 20;
constexpr size_t kResidentBytes = size_t{2} << 20;

// The pages of `file`, unless it is null, are let go as they are read.
uint64_t checksum_in_passing(Bytes weight, const MappedFile* file, bool has_avx2) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (size_t done = 0; done < weight.size(); done += kResidentBytes) {
    const Bytes part = weight.subspan(done, std::min(kResidentBytes, weight.size() - done));
    if (has_avx2) {
      xxh3_update_avx2(&state, part.data(), part.size());
    } else {
      XXH3_64bits_update(&state, part.data(), part.size());
    }
    if (file != nullptr) file->release_pages(part);
  }
  return XXH3_64bits_digest(&state);
}

}  // namespace

uint64_t weight_checksum(std::span<const std::byte> storage) {
  return XXH3_64bits(storage.data(), storage.size());
}

// The threads end with the call, as oneTBB's would not: a process that loads a model and then forks keeps
// its children's right to use all cores.
std::vector<uint64_t> weight_checksums(std::span<const WeightStorage> weights, int threads,
                                       const MappedFile* file) {
  std::vector<uint64_t> checksums(weights.size());
  std::vector<size_t> largest_first(weights.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::ranges::sort(largest_first, std::greater(), [&](size_t index) { return weights[index].bytes.size(); });
  const bool has_avx2 = std::ranges::count(supported_isas(), Isa::kAvx2) > 0;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t turn = 0; (turn = next++) < weights.size();) {
      const WeightStorage& weight = weights[largest_first[turn]];
      checksums[largest_first[turn]] =
          checksum_in_passing(weight.bytes, weight.is_read_whole ? nullptr : file, has_avx2);
    }
  };

  size_t bytes = 0;
  for (const WeightStorage& weight : weights) bytes += weight.bytes.size();
  size_t team = std::min(weights.size(), bytes / kBytesPerThread);
  if (threads > 0) team = std::min<size_t>(team, threads);
  // A program that loads a model with threads of its own has made their loop the current one.
  if (ParallelLoop* loop = Current<ParallelLoop>::get())
    loop->run(static_cast<int64_t>(std::exchange(team, 0)),
              [&](int64_t /*task*/, int /*worker*/) { work(); });
  if (team > 1) team = std::min<size_t>(team, usable_cores());
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < team) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // Those that started will do.
  }
  work();
  helpers.clear();
  // Reading a page maps its neighbours too.
  for (const WeightStorage& weight : weights) {
    if (file != nullptr && !weight.is_read_whole) file->release_pages(weight.bytes);
  }
  return checksums;
}

uint64_t graph_checksum(std::span<const std::byte> flatbuffer, const void* seal) {
  constexpr size_t kFieldInSeal = 2 * sizeof(uint64_t);
  constexpr uint64_t kZero = 0;
  const size_t field = static_cast<const std::byte*>(seal) - flatbuffer.data() + kFieldInSeal;
  const std::span<const std::byte> rest = flatbuffer.subspan(field + sizeof kZero);

  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  XXH3_64bits_update(&state, flatbuffer.data(), field);
  XXH3_64bits_update(&state, &kZero, sizeof kZero);
  XXH3_64bits_update(&state, rest.data(), rest.size());
  return XXH3_64bits_digest(&state);
}

}  // namespace npurt
