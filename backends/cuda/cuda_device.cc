// The device "cuda": which GPU it is, what it runs, and its memory.
#include <algorithm>
#include <future>
#include <set>

#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"
#include "backends/cuda/step_launches.h"
#include "graph/op_def.h"

namespace npurt::cuda {
namespace {

// The kernels use its 16-bit conversions, matrix instructions and asynchronous copies.
constexpr int kLeastCapability = 80;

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

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

// The thread's current GPU.
int find_gpu() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0)
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' needs NVIDIA's driver, and this machine has none; use the device 'cpu'");
  int count = 0;
  int gpu = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) status = cudaGetDevice(&gpu);
  if (status == cudaErrorInsufficientDriver) {
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' was built with CUDA {}, and the driver serves {}; update the driver",
         version_text(CUDART_VERSION), version_text(driver));
  }
  if (status != cudaSuccess)
    fail(ErrorCode::kUnsupported, "the device 'cuda' finds no GPU ({}); use the device 'cpu'",
         cudaGetErrorString(status));
  return gpu;
}

int capability_of(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "ask the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "ask the GPU");
  if (major * 10 + minor < kLeastCapability) {
    fail(ErrorCode::kUnsupported,
         "the device 'cuda' needs compute capability 8.0, and this GPU has {}.{}; use the device 'cpu'",
         major, minor);
  }
  return major * 10 + minor;
}

class CudaDevice : public Device {
 public:
  explicit CudaDevice(Precision precision)
      : opening_cublas_(std::async(std::launch::async, cublas_problem)),
        gpu_(find_gpu()),
        precision_(precision),
        specialiser_(gpu_, capability_of(gpu_)) {
    start(prepare_context);
  }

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
    check(cudaGetDeviceProperties(&properties, gpu_), "ask the GPU");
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
    void* block = nullptr;
    on_gpu(gpu_, [&] {
      check(is_pinned ? cudaHostAlloc(&block, bytes, cudaHostAllocMapped) : cudaMalloc(&block, bytes),
            fmt::format("allocate {} bytes; use a smaller batch or the precision f16", bytes));
    });
    return {static_cast<std::byte*>(block), is_pinned ? cudaFreeHost : cudaFree};
  }

  bool holds(const void* address) const override {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "ask about an address");
    return attributes.type == cudaMemoryTypeDevice;
  }

  std::unique_ptr<Queue> open_queue() const override {
    std::unique_ptr<Queue> queue;
    on_gpu(gpu_, [&] { queue = std::make_unique<CudaQueue>(*this, gpu_, precision_, specialiser_); });
    return queue;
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
    if (started.emplace(gpu_, warm_up).second)
      warming_.push_back(std::async(std::launch::async, [gpu = gpu_, warm_up] { on_gpu(gpu, warm_up); }));
  }

  std::future<const std::string&> opening_cublas_;
  int gpu_;
  Precision precision_;
  Specialiser specialiser_;
  mutable std::vector<std::future<void>> warming_;
};

std::unique_ptr<Device> open(Precision precision) { return std::make_unique<CudaDevice>(precision); }

}  // namespace
}  // namespace npurt::cuda

NPURT_EXPORT_DEVICE(npurt::cuda::open);
