// The part of the CUDA runtime that the device calls. Work is done as it is queued, on one of two GPUs that
// share the host's memory. Contexts start as in CUDA, and tests can ask which have.
#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "backends/cuda/thread_context.h"
#include "device/emulator/threads.h"

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUctx_st {
  int gpu;
  std::atomic<bool> has_started = false;
};

struct CUevent_st {};

struct CUstream_st {
  CUgraph_st* recording = nullptr;
};

namespace {

constexpr int kGpus = 2;
constexpr size_t kPage = 4096;
constexpr size_t kMemory = size_t{4} << 30;

struct Allocation {
  char* mapping;
  size_t mapped_bytes;
  size_t bytes;
  int gpu;
};

std::mutex g_mutex;
auto& g_allocations = *new std::map<const char*, Allocation, std::greater<>>;
std::array<CUctx_st, kGpus> g_contexts{{{0}, {1}}};
std::atomic<int> g_capability = 90;
std::atomic<int> g_allocation_count = 0;
std::atomic<int> g_stream_waits = 0;
std::atomic<int> g_device_waits = 0;
thread_local int t_chosen_gpu = 0;
thread_local CUctx_st* t_context = nullptr;

// For each call that needs a context. Gives its GPU.
int start_context() {
  if (t_context == nullptr) t_context = &g_contexts[t_chosen_gpu];
  t_context->has_started = true;
  return t_context->gpu;
}

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
  start_context();
  if (stream != nullptr && stream->recording != nullptr) {
    stream->recording->work.push_back(std::move(work));
  } else {
    work();
  }
  return cudaSuccess;
}

template <typename Object>
cudaError_t destroy(Object* object) {
  start_context();
  delete object;
  return cudaSuccess;
}

template <typename Value>
cudaError_t answer(Value* place, Value value) {
  *place = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t npurt::emulator::queue_kernel(const cuda::LaunchShape& shape, cudaStream_t stream,
                                          std::function<void()> kernel) {
  const dim3& blocks = shape.blocks;
  if (blocks.x - 1 >= INT32_MAX || blocks.y - 1 >= UINT16_MAX || blocks.z - 1 >= UINT16_MAX ||
      shape.threads - 1 >= 1024 || shape.shared_bytes > kSharedBytes)
    return cudaErrorInvalidConfiguration;
  return queue(stream, [shape, kernel = std::move(kernel)] { run_kernel(shape, kernel); });
}

// Only kernels from NVRTC come this way.
cudaError_t npurt::cuda::launch_kernel(const void*, const LaunchShape&, cudaStream_t, void**) {
  return cudaErrorNotSupported;
}

CUcontext npurt::cuda::current_context() { return t_context; }
void npurt::cuda::make_current(CUcontext context) { t_context = context; }

// For tests, which open this library themselves.
#pragma GCC visibility push(default)
extern "C" {
int npurt_emulated_has_context(int gpu) { return g_contexts.at(gpu).has_started ? 1 : 0; }
int npurt_emulated_current_gpu() { return t_context != nullptr ? t_context->gpu : -1; }
void npurt_emulated_choose_gpu(int gpu) { cudaSetDevice(gpu); }
void npurt_emulated_set_capability(int capability) { g_capability = capability; }
int npurt_emulated_allocations() { return g_allocation_count; }
int npurt_emulated_stream_waits() { return g_stream_waits; }
int npurt_emulated_device_waits() { return g_device_waits; }

// Has the caller's own memory pass for a GPU's, until it is given again with no bytes.
void npurt_emulated_adopt(const char* start, size_t bytes, int gpu) {
  const std::lock_guard lock(g_mutex);
  g_allocations.erase(start);
  if (bytes > 0) g_allocations[start] = {nullptr, 0, bytes, gpu};
}
}
#pragma GCC visibility pop

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, kGpus); }
cudaError_t cudaGetDevice(int* gpu) {
  return answer(gpu, t_context != nullptr ? t_context->gpu : t_chosen_gpu);
}
cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= kGpus) return cudaErrorInvalidDevice;
  t_chosen_gpu = gpu;
  t_context = nullptr;
  start_context();
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the emulator refuses it"; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) {
  start_context();
  return g_capability / 10 == 9 ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return answer(properties, {.name = "an emulated GPU", .totalGlobalMem = kMemory, .major = 9});
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) return answer(value, g_capability / 10);
  if (attribute == cudaDevAttrComputeCapabilityMinor) return answer(value, g_capability % 10);
  if (attribute == cudaDevAttrMultiProcessorCount) return answer(value, 4);
  if (attribute == cudaDevAttrL2CacheSize) return answer(value, 1 << 20);
  if (attribute != cudaDevAttrMaxSharedMemoryPerBlockOptin) return cudaErrorInvalidValue;
  return answer(value, static_cast<int>(npurt::emulator::kSharedBytes));
}

// A block starts as NaNs, and a page that faults follows it.
cudaError_t cudaMalloc(void** block, size_t bytes) {
  if (bytes > kMemory) return cudaErrorMemoryAllocation;
  bytes = (bytes + 255) / 256 * 256;
  const size_t usable = (bytes + kPage - 1) / kPage * kPage;
  void* mapping = mmap(nullptr, usable + kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return cudaErrorMemoryAllocation;
  char* end = static_cast<char*>(mapping) + usable;
  mprotect(end, kPage, PROT_NONE);
  std::memset(mapping, 0xff, usable);
  const std::lock_guard lock(g_mutex);
  g_allocations[end - bytes] = {static_cast<char*>(mapping), usable + kPage, bytes, start_context()};
  ++g_allocation_count;
  return answer<void*>(block, end - bytes);
}

cudaError_t cudaFree(void* block) {
  start_context();
  const std::lock_guard lock(g_mutex);
  if (const auto entry = g_allocations.extract(static_cast<char*>(block)))
    munmap(entry.mapped().mapping, entry.mapped().mapped_bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  start_context();
  const std::lock_guard lock(g_mutex);
  const auto found = g_allocations.lower_bound(static_cast<const char*>(address));
  if (found == g_allocations.end() || address >= found->first + found->second.bytes)
    return answer(attributes, {.type = cudaMemoryTypeUnregistered});
  return answer(attributes, {.type = cudaMemoryTypeDevice, .device = found->second.gpu});
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned) {
  start_context();
  return answer(block, std::malloc(bytes));
}

cudaError_t cudaFreeHost(void* block) {
  start_context();
  std::free(block);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  return queue(stream, [=] { std::memcpy(target, source, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_pitch, const void* source, size_t source_pitch,
                              size_t bytes, size_t rows, cudaMemcpyKind, cudaStream_t stream) {
  return queue(stream, [=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(target) + row * target_pitch,
                  static_cast<const char*>(source) + row * source_pitch, bytes);
    }
  });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return queue(stream, [=] { std::memset(target, value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  start_context();
  return answer(stream, new CUstream_st);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaDeviceSynchronize() {
  start_context();
  ++g_device_waits;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return answer(event, new CUevent_st); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) {
  ++g_stream_waits;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return answer(&stream->recording, new CUgraph_st);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return answer(graph, std::exchange(stream->recording, nullptr));
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
  return answer(made, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  for (const std::function<void()>& work : graph->work) work();
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return destroy(graph); }

cudaError_t cudaLibraryLoadData(cudaLibrary_t*, const void*, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  return cudaErrorNotSupported;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t*, cudaLibrary_t, const char*) { return cudaErrorNotSupported; }
cudaError_t cudaLibraryUnload(cudaLibrary_t) { return cudaErrorNotSupported; }
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
