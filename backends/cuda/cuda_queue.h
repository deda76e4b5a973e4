// A session's stream, with its graphs and what the libraries have chosen for its shapes.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backends/cuda/attention/row_moves.h"
#include "backends/cuda/dnn_graph.h"
#include "backends/cuda/movement/small_copies.h"
#include "backends/cuda/products/cublas_product.h"
#include "backends/cuda/vm/interpreter.h"
#include "backends/cuda/vm/specialiser.h"
#include "backends/device.h"

namespace npurt::cuda {

// Layers repeat, and asking a library takes longer than most kernels run. It remembers refusals too.
template <typename Key, typename Plan>
class LibraryPlans {
 public:
  std::shared_ptr<Plan> find(const Key& key, FunctionRef<std::shared_ptr<Plan>()> make) {
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() == kMaxPlans) plans_.clear();
    std::shared_ptr<Plan> plan = make();
    return plans_[key] = std::move(plan);
  }

 private:
  static constexpr size_t kMaxPlans = 1024;
  std::map<Key, std::shared_ptr<Plan>> plans_;
};

class CudaQueue : public Queue {
 public:
  // `gpu` is current.
  CudaQueue(const Device& device, int gpu, Precision precision, const Specialiser& specialiser);

  void enter(FunctionRef<void()> body) override;
  void copy(Location target, Location source, int64_t bytes) override;
  void copy_rows(Location target, int64_t target_pitch, Location source, int64_t source_pitch, int64_t rows,
                 int64_t bytes) override;
  void finish() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> launch) override;

  void* native_handle() const override { return stream_.get(); }

  static CudaQueue& of(Queue* queue) { return static_cast<CudaQueue&>(*queue); }

  cudaStream_t stream() const { return stream_.get(); }
  Precision precision() const { return precision_; }
  int register_bytes() const { return register_bytes_; }
  int multiprocessors() const { return multiprocessors_; }
  // For blocks to count themselves in. They are zeros, and a kernel leaves them so.
  static constexpr int kCounters = 1024;
  unsigned* counters() const { return reinterpret_cast<unsigned*>(counters_.get()); }
  // The move waits for others to share its launch, as small copies do. Anything else that is queued calls
  // launch_deferred() first.
  void defer(const RowMove& move);
  void launch_deferred();
  IndexFault* fault() const { return reinterpret_cast<IndexFault*>(fault_.get()); }
  const DnnHandle& dnn();
  const Specialiser& specialiser() const { return specialiser_; }
  // How often it has been waited for, which tells one run from the next.
  int64_t finishes() const { return finishes_; }
  // Tells a recording that is being made that it would gain from this kernel.
  void miss(const SpecialisedKernel* pending);

  LibraryPlans<Product, ProductPlan> products;
  LibraryPlans<Shape, DnnPlan> dnn_plans;

 private:
  int gpu_;
  Precision precision_;
  const Specialiser& specialiser_;
  int register_bytes_ = 0;
  int multiprocessors_ = 0;
  int64_t finishes_ = 0;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<std::byte> fault_;
  std::shared_ptr<std::byte> counters_;
  // One of these is empty.
  RowMoves deferred_;
  SmallCopies copies_;
  DnnHandle dnn_;
  std::vector<const SpecialisedKernel*>* missed_ = nullptr;
};

}  // namespace npurt::cuda
