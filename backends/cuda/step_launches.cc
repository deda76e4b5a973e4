#include "backends/cuda/step_launches.h"

#include "backends/cuda/gpu/launch_kernel.h"
#include "backends/cuda/status.h"
#include "fusion/placement/half_products.h"

#include <utility>

namespace npurt::cuda {
namespace {

// One launch of the DVM: interpreted, until a kernel of its own is ready.
class VectorLaunch {
 public:
  VectorLaunch(simt::Launch launch, StepLaunches& step)
      : launch_(std::move(launch)),
        grid_{launch_.blocks(), launch_.threads(),
              static_cast<int>(launch_.registers * launch_.threads() * sizeof(simt::Lanes))},
        is_in_each_run_(step.stage() == Stage::kRun) {
    if (grid_.register_bytes > step.queue().register_bytes())
      spill_ = step.reserve(int64_t{kSpillingBlocks} * grid_.register_bytes);
  }

  void operator()(const RunContext& context, CudaQueue& queue) {
    if (spill_ || !launch_.fits<simt::SmallTables>()) {
      simt::LargeTables tables;
      launch_.fill(tables, context);
      return check(interpret(tables, grid_, start_of(spill_, context), queue.stream()),
                   "launch the interpreter");
    }
    simt::SmallTables tables;
    launch_.fill(tables, context);
    cudaKernel_t kernel = own_kernel(queue);
    if (kernel == nullptr) return check(interpret(tables, grid_, queue.stream()), "launch the interpreter");
    void* parameter = &tables;
    check(launch_kernel(kernel, {grid_.blocks, grid_.threads}, queue.stream(), &parameter),
          "launch a kernel");
  }

 private:
  cudaKernel_t own_kernel(CudaQueue& queue) {
    // Layers that share a kernel launch it many times in one run, even if it only converts their weights.
    const bool is_new_run = std::exchange(last_run_, queue.finishes()) != queue.finishes();
    if (specialised_ == nullptr && times_ < 2 && is_new_run)
      specialised_ = queue.specialiser().request(launch_, times_++ > 0 || is_in_each_run_);
    if (specialised_ == nullptr) return nullptr;
    if (specialised_->is_done) return specialised_->kernel;
    ++specialised_->misses;
    queue.miss(specialised_.get());
    return nullptr;
  }

  simt::Launch launch_;
  Grid grid_;
  bool is_in_each_run_;
  std::optional<Place> spill_;
  int times_ = 0;
  int64_t last_run_ = -1;
  std::shared_ptr<const SpecialisedKernel> specialised_;
};

}  // namespace

void StepLaunches::run(const RunContext& context) {
  for (Action& action : actions_) action(context, queue_);
}

DType StepLaunches::product_dtype() const {
  return factor_dtype(plan_, step_, storage_dtype(queue_.precision()));
}

bool StepLaunches::allows_tf32() const {
  return queue_.precision() == Precision::kTf32 || is_half_product(node());
}

DType StepLaunches::matmul_result_dtype() const {
  return npurt::matmul_result_dtype(plan_, step_, storage_dtype(queue_.precision()));
}

void StepLaunches::add(Action action) {
  actions_.emplace_back([action = std::move(action)](const RunContext& context, CudaQueue& queue) {
    queue.launch_deferred();
    action(context, queue);
  });
}

void StepLaunches::add(const simt::BoundProgram& program) {
  for (simt::Launch& launch : simt::lower(program, workspace)) add(VectorLaunch(std::move(launch), *this));
}

Operand StepLaunches::add_dense_copy(const Operand& operand, DType dtype) {
  Operand copy = workspace.add(dtype, operand.sizes);
  add(simt::copy_program(operand.sizes, operand.place, copy.place));
  return copy;
}

Operand StepLaunches::make_dense(const Operand& operand, DType dtype) {
  const bool suits =
      operand.is_dense() && operand.place.dtype == dtype && operand.place.offset_bytes() % 16 == 0;
  return suits ? operand : add_dense_copy(operand, dtype);
}

bool StepLaunches::add_with_epilogue(simt::Abilities most,
                                     FunctionRef<bool(const simt::SplitEpilogue&)> accepts) {
  const simt::BoundProgram epilogue = program();
  for (;; (most.relu ? most.relu : most.adds) = false) {
    const simt::Workspace before = workspace;
    const simt::SplitEpilogue split = simt::split_epilogue(epilogue, result_sizes(), most, workspace);
    if (accepts(split)) {
      if (split.rest) add(*split.rest);
      return true;
    }
    workspace = before;
    if (!most.relu && !most.adds) return false;
  }
}

}  // namespace npurt::cuda
