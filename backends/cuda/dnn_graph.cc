#include "backends/cuda/dnn_graph.h"

#include <algorithm>
#include <array>

#include "backends/cuda/shared_library.h"
#include "backends/cuda/status.h"

namespace npurt::cuda {
namespace {

constexpr int64_t kMaxWorkspace = int64_t{1} << 30;

const SharedLibrary& library() {
  static const SharedLibrary opened(fmt::format("libcudnn.so.{}", CUDNN_MAJOR),
                                    SharedLibrary::Linking::kLazy);
  return opened;
}
#define CUDNN(function) NPURT_IMPORT(library(), function)

void check(cudnnStatus_t status, std::string_view doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const bool lacks_memory = status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                            status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  fail(lacks_memory ? ErrorCode::kOutOfMemory : ErrorCode::kInternal, "cuDNN cannot {}: {}", doing,
       CUDNN(cudnnGetErrorString)(status));
}

// Returns how many there are, or with `values` how many were written.
int64_t get(const DnnObject& object, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
            int64_t room, void* values) {
  int64_t count = 0;
  return CUDNN(cudnnBackendGetAttribute)(object.get(), name, type, room, &count, values) ==
                 CUDNN_STATUS_SUCCESS
             ? count
             : 0;
}

std::vector<DnnObject> rank_engines(const DnnObject& graph, cudnnBackendHeurMode_t mode) {
  DnnObject ranking(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  ranking.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
      .finalize();
  if (!ranking.is_valid()) return {};
  std::vector<DnnObject> choices;
  std::vector<void*> descriptors(
      get(ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr));
  for (void*& descriptor : descriptors)
    descriptor = choices.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const int64_t count = get(ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                            std::ssize(descriptors), descriptors.data());
  choices.erase(choices.begin() + std::min(count, std::ssize(choices)), choices.end());
  return choices;
}

bool meets(const DnnObject& choice, const DnnPlan::Needs& needs) {
  const DnnObject engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  void* descriptor = engine.get();
  if (get(choice, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &descriptor) != 1)
    return false;

  // A later cuDNN may know more notes than this header does.
  constexpr int64_t kMaxNotes = 32;
  std::vector<cudnnBackendBehaviorNote_t> behaviour(kMaxNotes);
  behaviour.resize(
      get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, kMaxNotes, behaviour.data()));
  std::vector<cudnnBackendNumericalNote_t> numerics(kMaxNotes);
  numerics.resize(
      get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, kMaxNotes, numerics.data()));
  const auto is_harmless = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && needs.allows_tensor_cores);
  };
  return std::ranges::all_of(numerics, is_harmless) &&
         (needs.allows_compiling ||
          std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0);
}

}  // namespace

const std::string& cudnn_problem() { return library().problem(); }

int64_t cudnn_version() {
  return cudnn_problem().empty() ? static_cast<int64_t>(CUDNN(cudnnGetVersion)()) : 0;
}

DnnHandle open_cudnn(cudaStream_t stream) {
  cudnnHandle_t opened = nullptr;
  check(CUDNN(cudnnCreate)(&opened), "start");
  DnnHandle handle(opened, on_same_gpu(CUDNN(cudnnDestroy)));
  check(CUDNN(cudnnSetStream)(opened, stream), "take a stream");
  return handle;
}

DnnObject::DnnObject(cudnnBackendDescriptorType_t kind) {
  void* created = nullptr;
  is_valid_ = CUDNN(cudnnBackendCreateDescriptor)(kind, &created) == CUDNN_STATUS_SUCCESS;
  if (is_valid_) descriptor_.reset(created, on_same_gpu(CUDNN(cudnnBackendDestroyDescriptor)));
}

DnnObject& DnnObject::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                          const void* values) {
  is_valid_ =
      is_valid_ && CUDNN(cudnnBackendSetAttribute)(get(), name, type, count, values) == CUDNN_STATUS_SUCCESS;
  return *this;
}

DnnObject& DnnObject::set(cudnnBackendAttributeName_t name, std::span<const int64_t> numbers) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.data());
}

DnnObject& DnnObject::link(cudnnBackendAttributeName_t name, std::span<const DnnObject> others) {
  std::vector<void*> descriptors;
  for (const DnnObject& other : others) {
    is_valid_ = is_valid_ && other.is_valid();
    descriptors.push_back(linked_.emplace_back(other).get());
  }
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(descriptors), descriptors.data());
}

DnnObject& DnnObject::finalize() {
  is_valid_ = is_valid_ && CUDNN(cudnnBackendFinalize)(get()) == CUDNN_STATUS_SUCCESS;
  return *this;
}

DnnObject DnnTensor::describe() const {
  const cudnnDataType_t type = dtype == DType::kF32
                                   ? CUDNN_DATA_FLOAT
                                   : (dtype == DType::kF16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16);
  return DnnObject(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, number + 1)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{kind == Kind::kByValue ? 4 : 16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, kind == Kind::kVirtual)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, kind == Kind::kByValue)
      .finalize();
}

std::shared_ptr<DnnPlan> DnnPlan::make(const DnnHandle& handle, std::span<const DnnObject> operations,
                                       const Needs& needs) {
  DnnObject graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
      .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize();
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const DnnObject& choice : rank_engines(graph, mode)) {
      if (!meets(choice, needs)) continue;
      DnnObject built(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      built.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
          .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, choice)
          .finalize();
      if (!built.is_valid()) continue;
      auto plan = std::make_shared<DnnPlan>(handle, graph, built);
      if (plan->workspace_bytes() <= kMaxWorkspace && (!needs.passes_trial || needs.passes_trial(*plan)))
        return plan;
    }
  }
  return nullptr;
}

DnnPlan::DnnPlan(DnnHandle handle, DnnObject graph, DnnObject plan)
    : handle_(std::move(handle)), graph_(std::move(graph)), plan_(std::move(plan)) {
  get(plan_, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspace_bytes_);
}

void DnnPlan::run(std::span<void* const> addresses, void* workspace) const {
  Shape numbers;
  std::vector<void*> given;
  for (int64_t number = 0; number < std::ssize(addresses); ++number) {
    if (addresses[number] == nullptr) continue;
    numbers.push_back(number + 1);
    given.push_back(addresses[number]);
  }
  DnnObject pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, numbers)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(given), given.data())
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
  check(CUDNN(cudnnBackendExecute)(handle_.get(), plan_.get(), pack.get()), "run a kernel");
}

}  // namespace npurt::cuda
