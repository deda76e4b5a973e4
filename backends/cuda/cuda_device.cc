// The device "cuda": what it runs, its memory, and its order with callers' streams.
#include <algorithm>
#include <future>
#include <set>

#include "backends/cuda/gpu_choice.h"
#include "backends/cuda/hash/memory_hasher.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "backends/cuda/step_launches.h"
#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

constexpr OpKernel kVectorKernel{.bind = [](StepLaunches& step) { step.add(step.program()); }};

class CudaKernel : public Kernel {
 public:
  CudaKernel(const Plan& plan, const Step& step, const OpKernel& kernel)
      : plan_(plan), step_(step), kernel_(kernel) {}

  std::unique_ptr<BoundKernel> bind(const BindContext& context) const override {
    auto launches = std::make_unique<StepLaunches>(plan_, step_, context);
    kernel_.bind != nullptr ? kernel_.bind(*launches) : kernel_.bind_on_symbols(*launches, context.symbols);
    launches->workspace_bytes = launches->workspace.bytes();
    return launches;
  }
  bool is_shareable() const override { return !kernel_.names_node; }

 private:
  const Plan& plan_;
  const Step& step_;
  const OpKernel& kernel_;
};

class CudaDevice : public Device {
 public:
  CudaDevice(std::optional<int> index, Precision precision)
      : opening_cublas_(std::async(std::launch::async, cublas_problem)),
        gpu_(choose_gpu(index)),
        precision_(precision),
        specialiser_(gpu_.index, gpu_.capability) {
    start(prepare_context);
    specialiser_.warm_up();
  }

  int index() const override { return gpu_.index; }
  DType storage_dtype() const override { return npurt::storage_dtype(precision_); }

  std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const override {
    const OpKernel* entry = find_op_kernel(node);
    return entry != nullptr && entry->refusal(graph, node).empty() ? std::optional(entry->traits)
                                                                   : std::nullopt;
  }

  std::string refusal(const Graph& graph, const Node& node) const override {
    const OpKernel* entry = find_op_kernel(node);
    return entry != nullptr ? entry->refusal(graph, node) : "";
  }

  std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const override {
    if (step.kind == Step::Kind::kVector) return std::make_unique<CudaKernel>(plan, step, kVectorKernel);
    const OpKernel& entry = *find_op_kernel(plan.graph.nodes[step.node]);
    if (entry.warm_up != nullptr) start(entry.warm_up);
    return std::make_unique<CudaKernel>(plan, step, entry);
  }

  std::string description() const override {
    cudaDeviceProp properties{};
    int driver = 0;
    check(cudaGetDeviceProperties(&properties, index()), "ask the GPU");
    check(cudaDriverGetVersion(&driver), "ask the driver");
    const int64_t dnn = cudnn_version();
    return fmt::format("{} (compute capability {}.{}, {} MiB), with CUDA {}, {} and {}", properties.name,
                       properties.major, properties.minor, properties.totalGlobalMem >> 20,
                       version_text(driver),
                       cublas_problem().empty() ? "cuBLASLt " + cublas_version() : "no cuBLASLt",
                       dnn > 0 ? fmt::format("cuDNN {}.{}", dnn / 10000, dnn / 100 % 100) : "no cuDNN");
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes, Memory memory) const override {
    const bool is_pinned = memory == Memory::kPinned;
    std::shared_ptr<std::byte> owner;
    on_gpu(index(), [&] {
      void* block = nullptr;
      check(is_pinned ? cudaHostAlloc(&block, bytes, cudaHostAllocMapped) : cudaMalloc(&block, bytes),
            fmt::format("allocate {} bytes; use a smaller batch or the precision f16", bytes));
      owner.reset(static_cast<std::byte*>(block), on_same_gpu(is_pinned ? cudaFreeHost : cudaFree));
    });
    return owner;
  }

  bool holds(const void* address) const override {
    cudaPointerAttributes attributes{};
    on_gpu(index(), [&] { check(cudaPointerGetAttributes(&attributes, address), "ask about an address"); });
    if (attributes.type != cudaMemoryTypeDevice) return false;
    if (attributes.device != index()) {
      fail(ErrorCode::kInvalidArgument, "it is in the memory of GPU {}, and the model is on GPU {}",
           attributes.device, index());
    }
    return true;
  }

  std::unique_ptr<Queue> open_queue() const override {
    std::unique_ptr<Queue> queue;
    on_gpu(index(), [&] { queue = std::make_unique<CudaQueue>(*this, index(), precision_, specialiser_); });
    return queue;
  }

  void order_queues(void* earlier, void* later) const override {
    on_gpu(index(), [&] {
      cudaEvent_t event = nullptr;
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
      const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> owner(event, cudaEventDestroy);
      check(cudaEventRecord(event, static_cast<cudaStream_t>(earlier)), "record an event");
      check(cudaStreamWaitEvent(static_cast<cudaStream_t>(later), event, 0), "wait for a stream");
    });
  }

  // It fails while any stream records a graph.
  bool await_all_queues() const override {
    const CurrentGpu current(index());
    if (current.status() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess) return true;
    cudaGetLastError();
    return false;
  }

  std::unique_ptr<Hasher> make_hasher(std::span<const std::span<const std::byte>> stretches) const override {
    return std::make_unique<MemoryHasher>(*this, stretches);
  }

 private:
  static void prepare_context() {}

  // The context and each library take tenths of a second to start, so they do that side by side, while the
  // model is planned and its weights travel. What fails here fails again, and is reported, where it is
  // needed.
  void start(void (*warm_up)()) const {
    static std::mutex mutex;
    static std::set<std::pair<int, void (*)()>> started;
    const std::lock_guard lock(mutex);
    if (started.emplace(index(), warm_up).second)
      warming_.push_back(std::async(std::launch::async, [gpu = index(), warm_up] { on_gpu(gpu, warm_up); }));
  }

  std::future<const std::string&> opening_cublas_;
  Gpu gpu_;
  Precision precision_;
  Specialiser specialiser_;
  mutable std::vector<std::future<void>> warming_;
};

std::unique_ptr<Device> open(std::optional<int> index, Precision precision) {
  return std::make_unique<CudaDevice>(index, precision);
}

}  // namespace
}  // namespace npurt::cuda

NPURT_EXPORT_DEVICE(npurt::cuda::open);
