// Maps an ONNX file, and turns its TensorProtos into tensors wherever their data lies.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "base/shared_bytes.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

// Refuses strings, complex numbers and unknown types by name.
DType to_dtype(int64_t onnx_type);

class TensorReader {
 public:
  explicit TensorReader(const std::string& path);
  // For a model in memory, which has no folder for external data.
  explicit TensorReader(SharedBytes model) : file_(std::move(model)) {}

  std::string_view message() const;
  // Of the external data that has been read.
  const std::vector<std::string>& data_paths() const { return data_paths_; }

  // Borrows from the mapping where the data is aligned; the tensor then keeps the mapping alive.
  Tensor read(const TensorProto& proto);
  Tensor read(const SparseTensorProto& proto);

 private:
  void spend(DType dtype, const Shape& shape);
  Tensor read_external(const TensorProto& proto, DType dtype);
  const SharedBytes& external_file(std::string_view location);

  std::filesystem::path path_;
  SharedBytes file_;
  std::map<std::filesystem::path, SharedBytes> external_files_;
  std::vector<std::string> data_paths_;
  int64_t external_bytes_ = 0;
  int64_t spent_bytes_ = 0;
};

}  // namespace npurt::onnx
