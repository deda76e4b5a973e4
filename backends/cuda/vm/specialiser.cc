#include "backends/cuda/vm/specialiser.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "backends/cuda/status.h"
#include "backends/cuda/vm/compiler.h"
#include "backends/cuda/vm/exit_gate.h"
#include "backends/cuda/vm/kernel_source.h"
#include "base/os/cpu_limits.h"
#include "base/os/process.h"

namespace npurt::cuda {
namespace {

// Beyond this, the kernels that no session holds are unloaded.
constexpr size_t kMaxKernels = 1024;
constexpr int kMaxWorkers = 8;
// A program costs about as much as one more kernel in it, and none of its kernels is ready before all are.
constexpr size_t kMaxBatch = 8;

// The process's kernels, and the threads that live while some are waiting to be compiled.
class KernelCache {
 public:
  struct Key {
    int gpu;
    int capability;
    KernelSource source;
    auto operator<=>(const Key&) const = default;
  };

  // It is never destroyed, since its threads may outlast main().
  static KernelCache& get() {
    static auto* const cache = new KernelCache;
    return *cache;
  }

  std::shared_ptr<const SpecialisedKernel> find(Key key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    if (workers_ < most_workers_) {
      std::thread([this] { work(); }).detach();
      ++workers_;
    }
    return waiting_
        .emplace_back(kernels_.emplace(std::move(key), std::make_shared<SpecialisedKernel>()).first)
        ->second;
  }

 private:
  using Kernels = std::map<Key, std::shared_ptr<SpecialisedKernel>>;
  using Batch = std::vector<Kernels::iterator>;

  // The workers also call the CUDA runtime and the driver, which have started by the first request.
  KernelCache() {
    open_compiler();
    gate_earlier_exit_handlers();
  }

  // New holders come only through find(), so this lasts while the lock does.
  static bool is_unused(const Kernels::value_type& entry) { return entry.second.use_count() == 1; }

  void forget_unused() {
    std::erase_if(waiting_, [&](Kernels::iterator entry) {
      if (!is_unused(*entry)) return false;
      kernels_.erase(entry);
      return true;
    });
    if (kernels_.size() <= kMaxKernels) return;
    run_unless_exiting([&] {
      std::erase_if(kernels_, [](const auto& entry) { return entry.second->is_done && is_unused(entry); });
    });
  }

  // One thread's share of the waiting kernels, all for one GPU. Once that is empty, the thread must end.
  Batch next() {
    const std::lock_guard lock(mutex_);
    forget_unused();
    const size_t share = std::min((waiting_.size() + workers_ - 1) / workers_, kMaxBatch);
    Batch batch;
    while (batch.size() < share) {
      const auto urgency = [&](Kernels::iterator entry) -> int64_t {
        return batch.empty() || entry->first.gpu == batch[0]->first.gpu ? entry->second->misses.load() : -1;
      };
      const auto most = std::ranges::max_element(waiting_, {}, urgency);
      if (urgency(*most) < 0) break;
      batch.push_back(*most);
      waiting_.erase(most);
    }
    if (batch.empty()) --workers_;
    return batch;
  }

  void work() {
    // An exit handler may still wait for a kernel, so each is marked as done in any case.
    for (Batch batch = next(); !batch.empty(); batch = next()) {
      std::string problem = "the process is exiting";
      try {
        if (run_unless_exiting([&] { build(batch); })) problem.clear();
      } catch (const std::exception& error) {
        problem = error.what();  // The interpreter goes on.
      }
      for (const Kernels::iterator entry : batch) {
        const std::shared_ptr<SpecialisedKernel> result = entry->second;
        result->problem = problem;
        result->is_done = true;
        result->is_done.notify_all();
      }
    }
  }

  static void build(const Batch& batch) {
    std::vector<const KernelSource*> sources;
    for (const Kernels::iterator entry : batch) sources.push_back(&entry->first.source);
    const std::string cubin = compile_to_cubin(program_source(sources), batch[0]->first.capability);
    on_gpu(batch[0]->first.gpu, [&] {
      cudaLibrary_t loaded = nullptr;
      check(cudaLibraryLoadData(&loaded, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
            "load a kernel");
      const std::shared_ptr<CUlib_st> library(loaded, on_same_gpu(cudaLibraryUnload));
      for (size_t index = 0; index < batch.size(); ++index) {
        SpecialisedKernel& result = *batch[index]->second;
        result.library = library;
        check(cudaLibraryGetKernel(&result.kernel, loaded, kernel_name(index).c_str()), "find a kernel");
      }
    });
  }

  // The other half of the cores are left to the program.
  const int most_workers_ = std::clamp(usable_cores() / 2, 1, kMaxWorkers);
  std::mutex mutex_;
  Kernels kernels_;
  Batch waiting_;
  int workers_ = 0;
};

}  // namespace

Specialiser::Specialiser(int gpu, int capability) : gpu_(gpu), capability_(capability) {
  mode_ = environment_variable("NPURT_CUDA_SPECIALISE");
  if (!mode_.empty() && mode_ != "never" && mode_ != "at_once")
    fail(ErrorCode::kInvalidArgument, "NPURT_CUDA_SPECIALISE is '{}'; it takes 'never' or 'at_once'", mode_);
}

void Specialiser::warm_up() const {
  if (mode_ != "never") open_compiler();
}

std::shared_ptr<const SpecialisedKernel> Specialiser::request(const simt::Launch& launch,
                                                              bool repeats) const {
  const bool waits = mode_ == "at_once";
  if (mode_ == "never" || (!repeats && !waits) || !launch.fits<simt::SmallTables>()) return nullptr;
  std::shared_ptr<const SpecialisedKernel> result =
      KernelCache::get().find({gpu_, capability_, kernel_source(launch)});
  if (!waits) return result;
  result->is_done.wait(false);
  if (!result->problem.empty())
    fail(ErrorCode::kUnsupported, "{}; unset NPURT_CUDA_SPECIALISE", result->problem);
  return result;
}

}  // namespace npurt::cuda
