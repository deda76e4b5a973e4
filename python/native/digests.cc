// Hashes of memory and the kernel's record of writes to it, by which the torch.compile backend tells whether
// weights have changed.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/device.h"
#include "backends/make_backend.h"
#include "base/error.h"
#include "base/os/page_writes.h"
#include "base/thread_pool.h"
#include "python/native/bindings.h"
#include "python/native/gil.h"
#include "runtime/file/model_file_checksum.h"

namespace npurt::python {
namespace {

using Spans = std::vector<std::pair<uintptr_t, size_t>>;  // Addresses and lengths in bytes.

std::span<const std::byte> bytes_of(const Spans::value_type& span) {
  return {reinterpret_cast<const std::byte*>(span.first), span.second};  // NOLINT(performance-no-int-to-ptr)
}

std::vector<uint64_t> digests(const Spans& spans, int threads) {
  constexpr size_t kBytesWorthThreads = size_t{4} << 20;
  size_t bytes = 0;
  for (const auto& span : spans) bytes += span.second;
  const WithoutGil released;
  std::vector<uint64_t> results(spans.size());
  ThreadPool(bytes < kBytesWorthThreads ? 1 : threads)
      .run(std::ssize(spans),
           [&](int64_t index, int /*worker*/) { results[index] = weight_checksum(bytes_of(spans[index])); });
  return results;
}

// The same for fixed spans of a device's memory. One thread at a time may ask.
class DeviceDigests {
 public:
  DeviceDigests(const std::string& device, const Spans& spans) {
    const WithoutGil released;
    backend_ = make_backend(device, Precision::kF32, false, {});
    std::vector<std::span<const std::byte>> stretches;
    for (const auto& span : spans) stretches.push_back(bytes_of(span));
    if (backend_->device() != nullptr) hasher_ = backend_->device()->make_hasher(stretches);
    if (hasher_ == nullptr) fail(ErrorCode::kUnsupported, "the device '{}' cannot hash its memory", device);
  }

  std::vector<uint64_t> after(uintptr_t stream) {
    const WithoutGil released;
    return hasher_->digests(reinterpret_cast<void*>(stream));  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Device::Hasher> hasher_;
};

}  // namespace

// The GIL lets one thread at a time into base/os/page_writes.h.
void bind_digests(nb::module_& module) {
  module.def("digests", digests);
  nb::class_<DeviceDigests>(module, "DeviceDigests")
      .def(nb::init<const std::string&, const Spans&>())
      .def("after", &DeviceDigests::after);
  module.def("protect_pages", protect_pages);
  module.def("are_pages_untouched", are_pages_untouched);
  module.def("release_pages", release_pages);
}

}  // namespace npurt::python
