// An accelerator with memory of its own, as a separately loaded library offers it. The runtime adds what
// all of them need: CPU fallback, transfers, arenas and the replay of repeated runs.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/precision.h"

namespace npurt {

inline DType storage_dtype(Precision precision) {
  return precision == Precision::kF16 ? DType::kF16
                                      : (precision == Precision::kBF16 ? DType::kBF16 : DType::kF32);
}

// The work of one session, which the device does in order while the host goes on.
class Queue {
 public:
  // Work that can be queued again at less cost, with the same addresses.
  class Recording {
   public:
    virtual ~Recording() = default;
    virtual void replay() = 0;
    // Whether recording again would give faster kernels.
    virtual bool is_outdated() const { return false; }
  };

  virtual ~Queue() = default;

  // Everything else on the queue, and binding and running kernels, happens inside `body`.
  virtual void enter(FunctionRef<void()> body) { body(); }

  // At least one side is the device's. The host's is pinned memory.
  virtual void copy(Location target, Location source, int64_t bytes) = 0;

  // Within the device's memory: `rows` runs of `bytes`, which start a pitch apart on each side.
  virtual void copy_rows(Location target, int64_t target_pitch, Location source, int64_t source_pitch,
                         int64_t rows, int64_t bytes) {
    for (int64_t row = 0; row < rows; ++row)
      copy(target + row * target_pitch, source + row * source_pitch, bytes);
  }
  // Waits for all work, and throws what a kernel found wrong. The queue is then empty either way.
  virtual void finish() = 0;

  // By which a caller orders work of its own before a run, such as a cudaStream_t. It may be null.
  virtual void* native_handle() const { return nullptr; }
  // What `launch` would queue, which has been run before and is not run now. Null where there is no such
  // thing.
  virtual std::unique_ptr<Recording> record(FunctionRef<void()> /*launch*/) { return nullptr; }
};

// Its prepare() gets vector steps, and the tuned ones that kernel_for() promised.
class Device : public Backend {
 public:
  enum class Memory { kDevice, kPinned };
  static constexpr int64_t kBlockAlignment = 256;

  bool runs_bytecode() const final { return true; }
  bool has_own_memory() const final { return true; }
  const Device* device() const final { return this; }

  // Hashes fixed stretches of the device's memory, as often as it is asked.
  class Hasher {
   public:
    virtual ~Hasher() = default;
    // One for each stretch, as it is after the work on a caller's native queue.
    virtual std::vector<uint64_t> digests(void* after) = 0;
  };

  std::string name;  // As the option "device" gave it. The runtime fills it in.

  // Among the machine's devices of its kind.
  virtual int index() const { return 0; }

  // The hardware and the libraries' versions, for people.
  virtual std::string description() const = 0;

  // Gives a handle, or for pinned memory an address. Throws kOutOfMemory, after which the device works as
  // before.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes, Memory memory) const = 0;
  // Whether a handle is of the device's memory, whoever allocated it. Throws where it is of another device of
  // the same kind.
  virtual bool holds(const void* address) const = 0;

  virtual std::unique_ptr<Queue> open_queue() const = 0;

  // The rest serves callers who use the device themselves. Queues are native handles, and null is the default
  // one. Makes `later` wait for the work that `earlier` has now, while the host goes on.
  virtual void order_queues(void* /*earlier*/, void* /*later*/) const {}
  // Waits for the work of all queues, whoever made them. False where that cannot be done just now.
  virtual bool await_all_queues() const { return true; }
  // Null where it has none.
  virtual std::unique_ptr<Hasher> make_hasher(
      std::span<const std::span<const std::byte>> /*stretches*/) const {
    return nullptr;
  }
};

// What libnpurt_NAME.so exports, as `npurt_device`. C++ types cross over, so the releases must be the same.
struct DeviceLibrary {
  const char* release;
  // Throws where there is no such hardware, or it lacks the precision. `index` is the N of "NAME:N".
  std::unique_ptr<Device> (*open)(std::optional<int> index, Precision precision);
};

#define NPURT_EXPORT_DEVICE(open)                                                             \
  extern "C" __attribute__((visibility("default"))) const npurt::DeviceLibrary npurt_device { \
    NPURT_RELEASE, open                                                                       \
  }

}  // namespace npurt
