#include "backends/cuda/specialiser.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>

#include "backends/cuda/shared_library.h"
#include "backends/cuda/status.h"

namespace npurt::cuda {
namespace {

using simt::Op;

// Bounds what a process with ever new shapes accumulates.
constexpr size_t kMaxKernels = 1024;

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array kHeaders{
#include "embedded_headers.inc"
};

constexpr std::string_view kSource = R"(#include "backends/cuda/gpu/combine.h"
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
  Thread thread(geometry, tables.addresses, tables.terms, blockIdx.x, threadIdx.x);
  Registers registers;
{}}}
)";

const SharedLibrary& nvrtc() {
  static const SharedLibrary library(fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000));
  return library;
}
#define NVRTC(function) NPURT_IMPORT(nvrtc(), function)

std::string statement(const simt::Instruction& instruction) {
  if (instruction.op == Op::kFirstColumns) return "thread.first_columns(); do {";
  if (instruction.op == Op::kNextColumns) return "} while (thread.next_columns());";
  if (instruction.op == Op::kCombine) {
    return fmt::format("registers.set({}, combine(Reduction({}), geometry, registers.get({})));",
                       instruction.result, instruction.number, instruction.a);
  }
  return fmt::format(
      "thread.execute({{Op({}), Type({}), {}, {}, {}, {}U, Spread({}), {}, {}, {}}}, registers);",
      static_cast<int>(instruction.op), static_cast<int>(instruction.type), instruction.result, instruction.a,
      instruction.b, instruction.number, static_cast<int>(instruction.spread), instruction.has_columns,
      int{instruction.row_terms}, int{instruction.column_terms});
}

// A program may exit with a model alive. NVRTC must then not be at work while its own exit handlers run,
// which it registers as it goes; the latest handler runs first.
std::mutex g_compiling;
bool g_is_exiting = false;

void stop_compiling() {
  const std::lock_guard lock(g_compiling);
  g_is_exiting = true;
}

}  // namespace

std::string specialised_source(const simt::Launch& launch) {
  std::string body;
  for (const simt::Instruction& instruction : launch.code) body += "  " + statement(instruction) + '\n';
  const simt::Geometry& geometry = launch.geometry;
  return fmt::format(kSource, launch.registers, geometry.group, geometry.rows_per_block,
                     geometry.lanes_are_columns, body);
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
  const char* mode = std::getenv("NPURT_CUDA_SPECIALISE");
  mode_ = mode != nullptr ? mode : "";
  if (!mode_.empty() && mode_ != "never" && mode_ != "at_once")
    fail(ErrorCode::kInvalidArgument, "NPURT_CUDA_SPECIALISE is '{}'; it takes 'never' or 'at_once'", mode_);
}

Specialiser::~Specialiser() {
  {
    const std::lock_guard lock(mutex_);
    stops_ = true;
  }
  changed_.notify_one();
  if (worker_.joinable()) worker_.join();
  for (const auto& [source, result] : results_) {
    if (result.library != nullptr) cudaLibraryUnload(result.library);
  }
}

const Specialiser::Result* Specialiser::request(const simt::Launch& launch, int times) {
  const bool waits = mode_ == "at_once";
  if (mode_ == "never" || (times == 0 && !waits) || !launch.fits<simt::SmallTables>()) return nullptr;
  const std::string source = specialised_source(launch);
  const std::lock_guard lock(mutex_);
  if (results_.size() == kMaxKernels && !results_.contains(source)) return nullptr;
  const auto [entry, is_new] = results_.try_emplace(source);
  if (is_new && waits) {
    build(*entry);
  } else if (is_new) {
    if (!worker_.joinable()) worker_ = std::thread([this] { work(); });
    waiting_.push_back(&*entry);
    changed_.notify_one();
  }
  return &entry->second;
}

void Specialiser::work() {
  for (int round = 0;; ++round) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stops_ || !waiting_.empty(); });
    if (stops_) return;
    Entry& entry = *waiting_.front();
    waiting_.pop_front();
    lock.unlock();

    const std::lock_guard compiling(g_compiling);
    if (g_is_exiting) return;
    if (round < 2) {
      nvrtc();
      std::atexit(stop_compiling);
    }
    try {
      build(entry);
    } catch (const std::exception&) {
      entry.second.is_done = true;  // The interpreter goes on.
    }
  }
}

void Specialiser::build(Entry& entry) const {
  Result& result = entry.second;
  const std::string cubin = compile_to_cubin(entry.first, capability_);
  on_gpu(gpu_, [&] {
    cudaKernel_t kernel = nullptr;
    check(cudaLibraryLoadData(&result.library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load a kernel");
    check(cudaLibraryGetKernel(&kernel, result.library, "specialised"), "find a kernel");
    result.kernel = kernel;
  });
  result.is_done = true;
}

}  // namespace npurt::cuda
