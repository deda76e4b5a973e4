// Maps an ONNX file, and turns its TensorProtos into tensors wherever their data lies.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "base/mapped_file.h"
#include "importers/onnx/proto.h"

namespace npurt::onnx {

// Refuses strings, complex numbers and unknown types by name.
DType to_dtype(int64_t onnx_type);

class TensorReader {
 public:
  explicit TensorReader(const std::string& path);

  std::string_view message() const;

  // Borrows from the mapping where the data is aligned; the tensor then keeps the mapping alive.
  Tensor read(const TensorProto& proto);
  Tensor read(const SparseTensorProto& proto);

 private:
  Tensor read_external(const TensorProto& proto, DType dtype);
  std::shared_ptr<const MappedFile> external_file(std::string_view location);

  std::filesystem::path path_;
  std::shared_ptr<const MappedFile> file_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> external_files_;
};

}  // namespace npurt::onnx
