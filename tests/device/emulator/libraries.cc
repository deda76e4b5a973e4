// In the place of NVIDIA's libraries: a cuBLASLt of three loops, and a cuDNN that has no engine.
#include <vector>

#include "backends/cuda/dnn_graph.h"
#include "backends/cuda/products/cublas_product.h"
#include "device/emulator/threads.h"
#include "formats/element.h"

namespace npurt::cuda {
namespace {

const std::string kNoProblem;

struct PlainProduct : ProductPlan {
  Product product;
};

std::vector<float> dense_matrix(DType dtype, const void* data, const Product::Matrix& matrix, int64_t item,
                                int64_t rows, int64_t columns) {
  std::vector<float> numbers(rows * columns);
  for (int64_t at = 0; at < rows * columns; ++at) {
    const int64_t offset = matrix.is_transposed ? at % columns * matrix.leading + at / columns
                                                : at / columns * matrix.leading + at % columns;
    numbers[at] = static_cast<float>(
        load_double(dtype, static_cast<const std::byte*>(data), item * matrix.batch_stride + offset));
  }
  return numbers;
}

void multiply(const Product& product, const ProductPlan::Addresses& at) {
  const DType sums_dtype = product.has_wide_result ? DType::kF32 : product.dtype;
  const auto addend = [&](const void* data, int64_t index) {
    return data != nullptr ? load_double(sums_dtype, static_cast<const std::byte*>(data), index) : 0;
  };
  for (int64_t item = 0, index = 0; item < product.batch; ++item) {
    const auto left = dense_matrix(product.dtype, at.left, product.left, item, product.rows, product.depth);
    const auto right =
        dense_matrix(product.dtype, at.right, product.right, item, product.depth, product.columns);
    for (int64_t row = 0; row < product.rows; ++row) {
      std::vector<double> sums(product.columns);
      for (int64_t k = 0; k < product.depth; ++k) {
        for (int64_t column = 0; column < product.columns; ++column)
          sums[column] += double{left[row * product.depth + k]} * right[k * product.columns + column];
      }
      for (int64_t column = 0; column < product.columns; ++column, ++index) {
        const double sum = sums[column] + addend(at.bias, column) + addend(at.addend, index);
        store_double(sums_dtype, static_cast<std::byte*>(at.result), index,
                     product.has_relu && sum < 0 ? 0 : sum);
      }
    }
  }
}

}  // namespace

const std::string& cublas_problem() { return kNoProblem; }
std::string cublas_version() { return "emulated"; }
void warm_up_cublas() {}

std::shared_ptr<ProductPlan> ProductPlan::make(const Product& product) {
  return std::make_shared<PlainProduct>(PlainProduct{{}, product});
}

void ProductPlan::run(const Addresses& addresses, cudaStream_t stream) {
  emulator::queue_kernel({1, 1}, stream, [product = static_cast<PlainProduct*>(this)->product, addresses] {
    emulator::note_begun();
    multiply(product, addresses);
  });
}

const std::string& cudnn_problem() { return kNoProblem; }
int64_t cudnn_version() { return 0; }
DnnHandle open_cudnn(cudaStream_t /*stream*/) { return nullptr; }

DnnObject::DnnObject(cudnnBackendDescriptorType_t /*kind*/) {}
DnnObject& DnnObject::set(cudnnBackendAttributeName_t, cudnnBackendAttributeType_t, int64_t, const void*) {
  return *this;
}
DnnObject& DnnObject::set(cudnnBackendAttributeName_t, std::span<const int64_t>) { return *this; }
DnnObject& DnnObject::link(cudnnBackendAttributeName_t, std::span<const DnnObject>) { return *this; }
DnnObject& DnnObject::finalize() { return *this; }
DnnObject DnnTensor::describe() const { return DnnObject(CUDNN_BACKEND_TENSOR_DESCRIPTOR); }

std::shared_ptr<DnnPlan> DnnPlan::make(const DnnHandle&, std::span<const DnnObject>, const Needs&) {
  return nullptr;
}
void DnnPlan::run(std::span<void* const>, void*) const {}

}  // namespace npurt::cuda
