#include "backends/cuda/cuda_queue.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/status.h"

namespace npurt::cuda {
namespace {

class GraphRecording : public Queue::Recording {
 public:
  GraphRecording(cudaGraph_t graph, CudaQueue& queue, std::vector<const SpecialisedKernel*> missed)
      : queue_(queue), missed_(std::move(missed)) {
    cudaGraphExec_t made = nullptr;
    check(cudaGraphInstantiate(&made, graph), "build a graph");
    graph_.reset(made, on_same_gpu(cudaGraphExecDestroy));
  }

  void replay() override {
    queue_.launch_deferred();
    check(cudaGraphLaunch(graph_.get(), queue_.stream()), "launch a graph");
  }

  bool is_outdated() const override {
    return !missed_.empty() &&
           std::ranges::all_of(missed_, [](const auto* result) { return result->is_done.load(); });
  }

 private:
  std::shared_ptr<CUgraphExec_st> graph_;
  CudaQueue& queue_;
  std::vector<const SpecialisedKernel*> missed_;
};

}  // namespace

CudaQueue::CudaQueue(const Device& device, int gpu, Precision precision, const Specialiser& specialiser)
    : gpu_(gpu), precision_(precision), specialiser_(specialiser) {
  // A stream that waited for the default one could not be recorded while other threads use that.
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking), "create a stream");
  stream_.reset(made, on_same_gpu(cudaStreamDestroy));
  check(prepare_interpreter(&register_bytes_),
        "load npurt's kernels, perhaps as they were built for another GPU");
  fault_ = device.allocate(sizeof(IndexFault), Device::Memory::kPinned);
  *fault() = {};
  check(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, gpu), "ask the GPU");
  counters_ = device.allocate(kCounters * sizeof(unsigned), Device::Memory::kDevice);
  check(cudaMemsetAsync(counters(), 0, kCounters * sizeof(unsigned), stream()), "clear memory");
}

void CudaQueue::enter(FunctionRef<void()> body) { on_gpu(gpu_, body); }

void CudaQueue::copy(Location target, Location source, int64_t bytes) {
  if (target.device != source.device && bytes <= SmallCopies::kMostBytes) {
    const SmallCopies::Copy copy{reinterpret_cast<char*>(target.address()),
                                 reinterpret_cast<char*>(source.address()), static_cast<int>(bytes)};
    const auto overlaps = [&](const SmallCopies::Copy& other) {
      return copy.target < other.target + other.bytes && other.target < copy.target + bytes;
    };
    if (deferred_.count > 0 || copies_.count == SmallCopies::kMost ||
        copies_.are_uploads != target.on_device() ||
        std::any_of(copies_.copies, copies_.copies + copies_.count, overlaps))
      launch_deferred();
    copies_.are_uploads = target.on_device();
    copies_.copies[copies_.count++] = copy;
    return;
  }
  launch_deferred();
  check(cudaMemcpyAsync(target.address(), source.address(), bytes, cudaMemcpyDefault, stream()), "copy");
}

void CudaQueue::copy_rows(Location target, int64_t target_pitch, Location source, int64_t source_pitch,
                          int64_t rows, int64_t bytes) {
  launch_deferred();
  check(cudaMemcpy2DAsync(target.address(), target_pitch, source.address(), source_pitch, bytes, rows,
                          cudaMemcpyDeviceToDevice, stream()),
        "copy");
}

void CudaQueue::defer(const RowMove& move) {
  const auto may_share = [&](const RowMove& other) { return are_independent(move, other); };
  if (copies_.count > 0 || deferred_.count == RowMoves::kMost ||
      !std::all_of(deferred_.moves, deferred_.moves + deferred_.count, may_share))
    launch_deferred();
  deferred_.moves[deferred_.count++] = move;
}

void CudaQueue::launch_deferred() {
  if (copies_.count > 0) check(copy_small(std::exchange(copies_, {}), stream()), "copy");
  if (deferred_.count > 0) check(move_rows(std::exchange(deferred_, {}), stream()), "launch a rotation");
}

void CudaQueue::finish() {
  launch_deferred();
  ++finishes_;
  check(cudaStreamSynchronize(stream()), "finish a run");
  if (fault()->node == nullptr) return;
  const IndexFault found = std::exchange(*fault(), {});
  if (found.length < 0) fail(ErrorCode::kInvalidArgument, "{}", found.node);
  fail(ErrorCode::kInvalidArgument, "{}: the index {} is out of range for an axis of size {}", found.node,
       found.index, found.length);
}

std::unique_ptr<Queue::Recording> CudaQueue::record(FunctionRef<void()> launch) {
  std::vector<const SpecialisedKernel*> missed;
  launch_deferred();
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "record a graph");
  missed_ = &missed;
  bool is_whole = true;
  try {
    launch();
    launch_deferred();
  } catch (const std::exception&) {
    deferred_ = {};
    is_whole = false;
  }
  missed_ = nullptr;
  cudaGraph_t graph = nullptr;
  is_whole &= cudaStreamEndCapture(stream(), &graph) == cudaSuccess;
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  if (is_whole) return std::make_unique<GraphRecording>(graph, *this, std::move(missed));
  // Another thread that waits for the whole GPU spoils a recording. Any other fault shows again without one.
  cudaGetLastError();
  return nullptr;
}

const DnnHandle& CudaQueue::dnn() {
  if (!dnn_) dnn_ = open_cudnn(stream());
  return dnn_;
}

void CudaQueue::miss(const SpecialisedKernel* pending) {
  if (missed_ != nullptr) missed_->push_back(pending);
}

}  // namespace npurt::cuda
