// Hashes of memory, by which the torch.compile backend tells whether weights have changed.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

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

std::vector<uint64_t> digests(const Spans& spans, bool sampled) {
  std::vector<uint64_t> results;
  results.reserve(spans.size());
  for (const auto& [address, length] : spans) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::span bytes(reinterpret_cast<const std::byte*>(address), length);
    results.push_back(sampled ? sample_digest(bytes) : weight_checksum(bytes));
  }
  return results;
}

}  // namespace

void bind_digests(nb::module_& module) { module.def("digests", digests); }

}  // namespace npurt::python
