// Hashes of memory, by which the torch.compile backend tells whether weights have changed.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "base/thread_pool.h"
#include "python/native/bindings.h"
#include "runtime/model_file_checksum.h"

namespace npurt::python {
namespace {

using Spans = std::vector<std::pair<uintptr_t, size_t>>;  // Addresses and lengths in bytes.

// Spread evenly from the first byte to the last.
uint64_t sample_digest(std::span<const std::byte> bytes) {
  constexpr size_t kSamples = 4;
  constexpr size_t kSampleBytes = 32;
  std::array<std::byte, kSamples * kSampleBytes> samples{};
  if (bytes.size() <= samples.size()) return weight_checksum(bytes);
  for (size_t i = 0; i < kSamples; ++i) {
    const size_t first = (bytes.size() - kSampleBytes) / (kSamples - 1) * i;
    std::ranges::copy(bytes.subspan(first, kSampleBytes), samples.data() + i * kSampleBytes);
  }
  return weight_checksum(samples);
}

std::span<const std::byte> bytes_of(const Spans::value_type& span) {
  return {reinterpret_cast<const std::byte*>(span.first), span.second};  // NOLINT(performance-no-int-to-ptr)
}

std::vector<uint64_t> sample_digests(const Spans& spans) {
  std::vector<uint64_t> results;
  results.reserve(spans.size());
  for (const auto& span : spans) results.push_back(sample_digest(bytes_of(span)));
  return results;
}

std::vector<uint64_t> digests(const Spans& spans, int threads) {
  std::vector<uint64_t> results(spans.size());
  ThreadPool(threads).run(std::ssize(spans), [&](int64_t index, int /*worker*/) {
    results[index] = weight_checksum(bytes_of(spans[index]));
  });
  return results;
}

}  // namespace

void bind_digests(nb::module_& module) {
  module.def("sample_digests", sample_digests);
  module.def("digests", digests);
}

}  // namespace npurt::python
