// The part of the CUDA runtime that the device calls. Work is done as it is queued, on one of two GPUs that
// share the host's memory.
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "device/emulator/threads.h"

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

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
thread_local int t_gpu = 0;

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
  if (stream != nullptr && stream->recording != nullptr) {
    stream->recording->work.push_back(std::move(work));
  } else {
    work();
  }
  return cudaSuccess;
}

template <typename Object>
cudaError_t destroy(Object* object) {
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

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, kGpus); }
cudaError_t cudaGetDevice(int* gpu) { return answer(gpu, t_gpu); }
cudaError_t cudaSetDevice(int gpu) {
  return gpu >= 0 && gpu < kGpus ? answer(&t_gpu, gpu) : cudaErrorInvalidDevice;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the emulator refuses it"; }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return answer(properties, {.name = "an emulated GPU", .totalGlobalMem = kMemory, .major = 9});
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) return answer(value, 9);
  if (attribute == cudaDevAttrComputeCapabilityMinor) return answer(value, 0);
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
  g_allocations[end - bytes] = {static_cast<char*>(mapping), usable + kPage, bytes, t_gpu};
  return answer<void*>(block, end - bytes);
}

cudaError_t cudaFree(void* block) {
  const std::lock_guard lock(g_mutex);
  if (const auto entry = g_allocations.extract(static_cast<char*>(block)))
    munmap(entry.mapped().mapping, entry.mapped().mapped_bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::lock_guard lock(g_mutex);
  const auto found = g_allocations.lower_bound(static_cast<const char*>(address));
  if (found == g_allocations.end() || address >= found->first + found->second.bytes)
    return answer(attributes, {.type = cudaMemoryTypeUnregistered});
  return answer(attributes, {.type = cudaMemoryTypeDevice, .device = found->second.gpu});
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned) { return answer(block, std::malloc(bytes)); }

cudaError_t cudaFreeHost(void* block) {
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
  return answer(stream, new CUstream_st);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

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
