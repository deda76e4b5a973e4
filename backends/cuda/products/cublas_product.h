// Matrix products through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <memory>
#include <string>

#include "formats/dtype.h"

namespace npurt::cuda {

// These load the library. Without a problem, the version is as "13.1.0".
const std::string& cublas_problem();
std::string cublas_version();
// Does ahead what the first product would wait for. A GPU is current.
void warm_up_cublas();

// result = relu(left right + addend + bias) for each of `batch`. The result and the addend are dense.
struct Product {
  struct Matrix {
    bool is_transposed = false;  // Its columns are dense, and not its rows.
    int64_t leading = 0;
    int64_t batch_stride = 0;
    int64_t alignment = 0;  // Of each matrix's address, in bytes.
    auto operator<=>(const Matrix&) const = default;
  };

  DType dtype = DType::kF32;
  bool allows_tf32 = false;
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix left;
  Matrix right;
  int64_t result_alignment = 0;  // And the addend's.
  bool has_bias = false;
  bool has_addend = false;
  bool has_relu = false;
  bool has_wide_result = false;  // The result, the addend and the bias are float32, whatever `dtype` is.

  auto operator<=>(const Product&) const = default;
};

class ProductPlan {
 public:
  // Null where the library has no kernel for it.
  static std::shared_ptr<ProductPlan> make(const Product& product);

  struct Addresses {
    const void* left;
    const void* right;
    const void* bias;
    const void* addend;
    void* result;
    void* workspace;
  };
  int64_t workspace_bytes() const { return static_cast<int64_t>(choice_.workspaceSize); }
  void run(const Addresses& addresses, cudaStream_t stream);

 private:
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t left_{};
  cublasLtMatrixLayoutOpaque_t right_{};
  cublasLtMatrixLayoutOpaque_t result_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace npurt::cuda
