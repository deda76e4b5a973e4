// cuDNN's graph API: operations on described tensors, and the choice of an engine for them.
#pragma once

#include <cudnn.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/dtype.h"
#include "formats/shape.h"

namespace npurt::cuda {

// These load the library. The version is as 91900 for 9.19.0, and 0 where there is a problem.
const std::string& cudnn_problem();
int64_t cudnn_version();

// For one thread at a time.
using DnnHandle = std::shared_ptr<cudnnContext>;
DnnHandle open_cudnn(cudaStream_t stream);

// One of cuDNN's descriptors. It keeps alive those that it refers to.
class DnnObject {
 public:
  explicit DnnObject(cudnnBackendDescriptorType_t kind);

  DnnObject& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                 const void* values);
  template <typename Value>
  DnnObject& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value value) {
    return set(name, type, 1, &value);
  }
  DnnObject& set(cudnnBackendAttributeName_t name, std::span<const int64_t> numbers);
  DnnObject& link(cudnnBackendAttributeName_t name, std::span<const DnnObject> others);
  DnnObject& link(cudnnBackendAttributeName_t name, const DnnObject& other) {
    return link(name, {&other, 1});
  }
  DnnObject& finalize();

  // False once cuDNN has declined it, or anything that it refers to.
  bool is_valid() const { return is_valid_; }
  void* get() const { return descriptor_.get(); }

 private:
  std::vector<DnnObject> linked_;
  std::shared_ptr<void> descriptor_;
  bool is_valid_ = true;
};

struct DnnTensor {
  enum class Kind { kInMemory, kVirtual, kByValue };

  int64_t number = 0;  // Its place among the addresses of a run; a virtual one's is beyond them.
  DType dtype = DType::kF32;
  Shape sizes;
  Shape strides;
  Kind kind = Kind::kInMemory;

  // Its address is a multiple of 16.
  DnnObject describe() const;
};

class DnnPlan {
 public:
  struct Needs {
    bool allows_tensor_cores = false;
    bool allows_compiling = false;                     // Such an engine takes up to a second to build.
    std::function<bool(const DnnPlan&)> passes_trial;  // Optional.
  };

  // The first engine of cuDNN's ranking that is deterministic and keeps float32 sums; null where there is
  // none.
  static std::shared_ptr<DnnPlan> make(const DnnHandle& handle, std::span<const DnnObject> operations,
                                       const Needs& needs);

  DnnPlan(DnnHandle handle, DnnObject graph, DnnObject plan);
  int64_t workspace_bytes() const { return workspace_bytes_; }
  // Null addresses are those of tensors that the graph lacks.
  void run(std::span<void* const> addresses, void* workspace) const;

 private:
  DnnHandle handle_;
  DnnObject graph_;
  DnnObject plan_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace npurt::cuda
