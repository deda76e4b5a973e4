// cuBLASLt's matrices are column-major, so it is given the transposed product: right^T left^T.
#include "backends/cuda/products/cublas_product.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/cuda/shared_library.h"
#include "backends/cuda/status.h"

namespace npurt::cuda {
namespace {

constexpr uint64_t kMaxWorkspace = uint64_t{32} << 20;

const SharedLibrary& library() {
  static const SharedLibrary opened(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                                    SharedLibrary::Linking::kLazy);
  return opened;
}
#define CUBLAS(function) NPURT_IMPORT(library(), function)

void check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorCode::kOutOfMemory : ErrorCode::kInternal,
       "cuBLASLt cannot {}: {}", doing, CUBLAS(cublasLtGetStatusString)(status));
}

// For the current GPU. It holds no stream and all threads may share it.
cublasLtHandle_t handle() {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "find the current GPU");
  const std::lock_guard lock(mutex);
  cublasLtHandle_t& known = handles[gpu];
  if (known == nullptr) check(CUBLAS(cublasLtCreate)(&known), "start");
  return known;
}

template <typename Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, Value value) {
  check(CUBLAS(cublasLtMatmulDescSetAttribute)(operation, name, &value, sizeof value), "describe a product");
}

template <typename Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t name, Value value) {
  check(CUBLAS(cublasLtMatmulPreferenceSetAttribute)(preference, name, &value, sizeof value),
        "take a preference");
}

void describe(cublasLtMatrixLayout_t layout, const Product& product, DType dtype,
              const Product::Matrix& matrix, int64_t rows, int64_t columns) {
  const cudaDataType type =
      dtype == DType::kF32 ? CUDA_R_32F : (dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF);
  if (matrix.is_transposed) std::swap(rows, columns);
  check(
      CUBLAS(cublasLtMatrixLayoutInit_internal)(layout, sizeof *layout, type, columns, rows, matrix.leading),
      "describe a matrix");
  if (product.batch == 1) return;
  const auto batch = static_cast<int32_t>(product.batch);
  const auto set_attribute = CUBLAS(cublasLtMatrixLayoutSetAttribute);
  check(set_attribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch), "describe a batch");
  check(set_attribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &matrix.batch_stride,
                      sizeof(int64_t)),
        "describe a batch");
}

}  // namespace

const std::string& cublas_problem() { return library().problem(); }

std::string cublas_version() {
  const size_t number = CUBLAS(cublasLtGetVersion)();
  return fmt::format("{}.{}.{}", number / 10000, number / 100 % 100, number % 100);
}

void warm_up_cublas() {
  const Product::Matrix square{false, 256, 0, 256};
  ProductPlan::make({DType::kF16, false, 1, 256, 256, 256, square, square, 256});
}

std::shared_ptr<ProductPlan> ProductPlan::make(const Product& product) {
  if (std::max({product.batch, product.rows, product.columns, product.depth}) > INT32_MAX) return nullptr;
  auto plan = std::make_shared<ProductPlan>();
  cublasLtMatmulDesc_t operation = &plan->operation_;
  const bool is_tf32 = product.allows_tf32 && product.dtype == DType::kF32;
  check(CUBLAS(cublasLtMatmulDescInit_internal)(operation, sizeof *operation,
                                                is_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                                                CUDA_R_32F),
        "describe a product");
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, product.right.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSB, product.left.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
      product.has_bias ? (product.has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                       : (product.has_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
  // Only its alignment counts until the product runs.
  if (product.has_bias) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{16});
  describe(&plan->left_, product, product.dtype, product.left, product.rows, product.depth);
  describe(&plan->right_, product, product.dtype, product.right, product.depth, product.columns);
  describe(&plan->result_, product, product.has_wide_result ? DType::kF32 : product.dtype,
           {false, product.columns, product.rows * product.columns}, product.rows, product.columns);

  cublasLtMatmulPreferenceOpaque_t preference;
  check(CUBLAS(cublasLtMatmulPreferenceInit_internal)(&preference, sizeof preference), "take a preference");
  set(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
  // Partial sums stay float32, and are added in a fixed order.
  set(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
      static_cast<uint32_t>(product.right.alignment));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, static_cast<uint32_t>(product.left.alignment));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
      static_cast<uint32_t>(product.result_alignment));
  set(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
      static_cast<uint32_t>(product.result_alignment));

  int found = 0;
  const cublasStatus_t status =
      CUBLAS(cublasLtMatmulAlgoGetHeuristic)(handle(), operation, &plan->right_, &plan->left_, &plan->result_,
                                             &plan->result_, &preference, 1, &plan->choice_, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return nullptr;
  check(status, "choose a kernel");
  return found > 0 ? plan : nullptr;
}

void ProductPlan::run(const Addresses& addresses, cudaStream_t stream) {
  if (addresses.bias != nullptr) set(&operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses.bias);
  const float one = 1;
  const float beta = addresses.addend != nullptr ? 1 : 0;
  check(CUBLAS(cublasLtMatmul)(handle(), &operation_, &one, addresses.right, &right_, addresses.left, &left_,
                               &beta, addresses.addend != nullptr ? addresses.addend : addresses.result,
                               &result_, addresses.result, &result_, &choice_.algo, addresses.workspace,
                               choice_.workspaceSize, stream),
        "multiply");
}

}  // namespace npurt::cuda
