#include "backends/cuda/vm/specialiser.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "backends/cuda/shared_library.h"
#include "backends/cuda/status.h"
#include "base/os/process.h"

namespace npurt::cuda {
namespace {

using simt::Op;

// Beyond this, the kernels that no session holds are unloaded.
constexpr size_t kMaxKernels = 1024;

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array kHeaders{
#include "embedded_headers.inc"
};

constexpr std::string_view kSource = R"(#include "backends/cuda/gpu/intrinsics.h"
#include "backends/cuda/vm/combine.h"
using namespace npurt::simt;
struct Registers {{
  NPURT_SIMT Lanes get(int number) const {{ return all[number]; }}
  NPURT_SIMT void set(int number, const Lanes& lanes) {{ all[number] = lanes; }}
  Lanes all[{}];
}};
extern "C" __global__ void __launch_bounds__(kMaxThreads) specialised(const __grid_constant__ SmallTables tables) {{
  Geometry geometry = tables.geometry;
  geometry.group = {};
  geometry.rows_per_block = {};
  geometry.lanes_are_columns = {};
  geometry.parts = {};
  Thread thread(geometry, tables.addresses, tables.terms, blockIdx.x, threadIdx.x);
  Registers registers;
  npurt::cuda::begin_kernel();
{}}}
)";

const SharedLibrary& nvrtc() {
  static const SharedLibrary library(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000),
                                     SharedLibrary::Linking::kLazy);
  return library;
}
#define NVRTC(function) NPURT_IMPORT(nvrtc(), function)

std::string statement(const simt::Instruction& instruction) {
  if (instruction.op == Op::kFirstColumns) return "thread.first_columns(); do {";
  if (instruction.op == Op::kNextColumns) return "} while (thread.next_columns());";
  if (instruction.op == Op::kCombine || instruction.op == Op::kCombineLongs) {
    return fmt::format("registers.set({}, {}(Reduction({}), geometry, registers.get({})));",
                       instruction.result, instruction.op == Op::kCombine ? "combine" : "combine_longs",
                       instruction.number, instruction.a);
  }
  return fmt::format(
      "thread.execute<Op({0})>({{Op({0}), Type({1}), {2}, {3}, {4}, {5}U, Spread({6}), {7}, {8}, {9}}}, "
      "registers);",
      static_cast<int>(instruction.op), static_cast<int>(instruction.type), instruction.result, instruction.a,
      instruction.b, instruction.number, static_cast<int>(instruction.spread), instruction.has_columns,
      int{instruction.row_terms}, int{instruction.column_terms});
}

// The process's kernels, and a thread that lives while some are waiting to be compiled.
class KernelCache {
 public:
  struct Key {
    int gpu;
    int capability;
    std::string source;
    auto operator<=>(const Key&) const = default;
  };

  // It is never destroyed, since its thread may outlast main().
  static KernelCache& get() {
    static auto* const cache = new KernelCache;
    return *cache;
  }

  std::shared_ptr<const SpecialisedKernel> find(Key key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    if (!has_worker_) std::thread([this] { work(); }).detach();
    has_worker_ = true;
    return waiting_
        .emplace_back(kernels_.emplace(std::move(key), std::make_shared<SpecialisedKernel>()).first)
        ->second;
  }

  // NVRTC must not be at work while exit handlers run: it registers its own as it goes, so none of ours can
  // be sure to come first. The thread-local objects of the thread that exits do.
  void guard_exit() {
    struct Guard {
      ~Guard() { get().stop_building(); }
    };
    if (gettid() != process_) return;
    thread_local const Guard guard;
    is_guarded_ = true;
  }

  // For a program whose main thread has never been here, so that releasing its models makes it safe to exit.
  void wait_unless_guarded() {
    if (!is_guarded_) const std::lock_guard lock(building_);
  }

 private:
  using Kernels = std::map<Key, std::shared_ptr<SpecialisedKernel>>;

  // New holders come only through find(), so this lasts while the lock does.
  static bool is_unused(const Kernels::value_type& entry) { return entry.second.use_count() == 1; }

  // Null once none is left, and then the thread must end.
  const Kernels::value_type* next() {
    const std::lock_guard lock(mutex_);
    for (; !waiting_.empty() && is_unused(*waiting_.front()); waiting_.pop_front())
      kernels_.erase(waiting_.front());
    has_worker_ = !waiting_.empty();
    if (!has_worker_) return nullptr;
    const Kernels::value_type& entry = *waiting_.front();
    waiting_.pop_front();
    return &entry;
  }

  void work() {
    for (;;) {
      const std::lock_guard lock(building_);
      const Kernels::value_type* entry = next();
      if (entry == nullptr) return;
      SpecialisedKernel& result = *entry->second;
      try {
        build(entry->first, result);
      } catch (const std::exception& error) {
        result.problem = error.what();  // The interpreter goes on.
      }
      result.is_done = true;
      result.is_done.notify_all();
    }
  }

  void build(const Key& key, SpecialisedKernel& result) {
    if (is_exiting_) return;
    // The last resort, after the handlers that NVRTC registers as it loads and as it first compiles.
    if (builds_++ < 2) {
      nvrtc();
      std::atexit([] { get().stop_building(); });
    }
    make_room();
    const std::string cubin = compile_to_cubin(key.source, key.capability);
    on_gpu(key.gpu, [&] {
      cudaLibrary_t library = nullptr;
      check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
            "load a kernel");
      result.library.reset(library, cudaLibraryUnload);
      check(cudaLibraryGetKernel(&result.kernel, library, "specialised"), "find a kernel");
    });
  }

  void make_room() {
    const std::lock_guard lock(mutex_);
    if (kernels_.size() > kMaxKernels)
      std::erase_if(kernels_, [](const auto& entry) { return entry.second->is_done && is_unused(entry); });
  }

  void stop_building() {
    // A forked child may have the lock, without the thread that would release it.
    if (process_id() != process_) return;
    is_exiting_ = true;
    const std::lock_guard lock(building_);
  }

  std::mutex mutex_;
  Kernels kernels_;
  std::deque<Kernels::iterator> waiting_;
  bool has_worker_ = false;

  std::mutex building_;
  int64_t builds_ = 0;
  std::atomic<bool> is_exiting_ = false;
  std::atomic<bool> is_guarded_ = false;
  const int process_ = process_id();
};

}  // namespace

std::string specialised_source(const simt::Launch& launch) {
  std::string body;
  for (const simt::Instruction& instruction : launch.code) body += "  " + statement(instruction) + '\n';
  const simt::Geometry& geometry = launch.geometry;
  return fmt::format(kSource, launch.registers, geometry.group, geometry.rows_per_block,
                     geometry.lanes_are_columns, geometry.parts == 1 ? "1" : "tables.geometry.parts", body);
}

std::string compile_to_cubin(const std::string& source, int capability) {
  if (!nvrtc().problem().empty()) fail(ErrorCode::kUnsupported, "{}", nvrtc().problem());
  std::array<const char*, kHeaders.size()> names{};
  std::array<const char*, kHeaders.size()> texts{};
  std::ranges::transform(kHeaders, names.begin(), &Header::name);
  std::ranges::transform(kHeaders, texts.begin(), &Header::text);
  nvrtcProgram program = nullptr;
  NVRTC(nvrtcCreateProgram)
  (&program, source.c_str(), "specialised.cu", kHeaders.size(), texts.data(), names.data());
  const std::shared_ptr<void> owner(nullptr, [&](void*) { NVRTC(nvrtcDestroyProgram)(&program); });

  const std::string architecture = fmt::format("-arch=sm_{}", capability);
  const std::array options{architecture.c_str(), "-std=c++17", "--fmad=false"};
  const bool is_compiled =
      NVRTC(nvrtcCompileProgram)(program, options.size(), options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (is_compiled ? NVRTC(nvrtcGetCUBINSize) : NVRTC(nvrtcGetProgramLogSize))(program, &size);
  std::string result(size, '\0');
  (is_compiled ? NVRTC(nvrtcGetCUBIN) : NVRTC(nvrtcGetProgramLog))(program, result.data());
  if (!is_compiled) fail(ErrorCode::kInternal, "NVRTC cannot compile a kernel: {}", result.c_str());
  return result;
}

Specialiser::Specialiser(int gpu, int capability) : gpu_(gpu), capability_(capability) {
  mode_ = environment_variable("NPURT_CUDA_SPECIALISE");
  if (!mode_.empty() && mode_ != "never" && mode_ != "at_once")
    fail(ErrorCode::kInvalidArgument, "NPURT_CUDA_SPECIALISE is '{}'; it takes 'never' or 'at_once'", mode_);
  KernelCache::get().guard_exit();
}

Specialiser::~Specialiser() { KernelCache::get().wait_unless_guarded(); }

std::shared_ptr<const SpecialisedKernel> Specialiser::request(const simt::Launch& launch, int times) const {
  const bool waits = mode_ == "at_once";
  if (mode_ == "never" || (times == 0 && !waits) || !launch.fits<simt::SmallTables>()) return nullptr;
  std::shared_ptr<const SpecialisedKernel> result =
      KernelCache::get().find({gpu_, capability_, specialised_source(launch)});
  if (!waits) return result;
  result->is_done.wait(false);
  if (!result->problem.empty())
    fail(ErrorCode::kUnsupported, "{}; unset NPURT_CUDA_SPECIALISE", result->problem);
  return result;
}

}  // namespace npurt::cuda
