#include "importers/onnx/tensor_reader.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "formats/element.h"
#include "graph/limits.h"
#include "graph/ops/iteration.h"
#include "importers/borrowed_tensor.h"

namespace npurt::onnx {
namespace {

namespace fs = std::filesystem;

// Nothing in a file backs the size of a sparse tensor, or of one that is read many times.
constexpr int64_t kUnbackedBytes = int64_t{1} << 32;
constexpr int64_t kBytesPerFileByte = 16;

int entry_bytes(DType dtype) { return std::max(dtype_bits(dtype) / 8, 1); }

uint64_t external_number(const TensorProto& proto, std::string_view key, uint64_t fallback) {
  const auto entry = proto.external.find(key);
  if (entry == proto.external.end()) return fallback;
  const std::string_view text = entry->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::kInvalidModel, "the external data's {} '{}' is no count of bytes", key, text);
  }
  return number;
}

// The check is on the text alone: caches such as Hugging Face's fill a model's folder with symbolic links.
fs::path inside_folder(std::string_view location) {
  fs::path relative = fs::path(location).lexically_normal();
  if (location.empty() || location.find('\0') != location.npos || relative.is_absolute() ||
      *relative.begin() == "..") {
    fail(ErrorCode::kInvalidModel,
         "the external data location '{}' is not inside the model's folder; save the model again with its "
         "data beside it",
         location.substr(0, location.find('\0')));
  }
  return relative;
}

// `target` is canonical.
bool is_in_folder_of(const fs::path& model, const fs::path& target) {
  std::error_code problem;
  const fs::path folder = fs::canonical(model.parent_path(), problem);
  return !problem && std::ranges::mismatch(folder, target).in1 == folder.end();
}

}  // namespace

DType to_dtype(int64_t onnx_type) {
  if (const std::optional<DType> dtype = dtype_from_number(onnx_type)) return *dtype;
  if (onnx_type == 0) fail(ErrorCode::kInvalidModel, "the element type is missing");
  if (onnx_type == 8)
    fail(ErrorCode::kUnsupported, "strings are not supported; handle text outside the model");
  if (onnx_type == 14 || onnx_type == 15) {
    fail(ErrorCode::kUnsupported, "complex numbers are not supported; use a last axis of size 2");
  }
  fail(ErrorCode::kUnsupported, "ONNX's element type {} is not supported; export with a standard one",
       onnx_type);
}

TensorReader::TensorReader(const std::string& path) : path_(path), file_(SharedBytes::of_file(path)) {}

std::string_view TensorReader::message() const {
  return {reinterpret_cast<const char*>(file_.bytes.data()), file_.bytes.size()};
}

void TensorReader::spend(DType dtype, const Shape& shape) {
  check_element_count(shape);
  const int64_t spent = spent_bytes_ + byte_size(dtype, element_count(shape));
  if (spent > kUnbackedBytes + kBytesPerFileByte * (std::ssize(file_.bytes) + external_bytes_)) {
    fail(ErrorCode::kUnsupported,
         "the model's sparse and repeated tensors pass 4 GiB; store each once and dense, as external data");
  }
  spent_bytes_ = spent;
}

Tensor TensorReader::read(const TensorProto& proto) {
  const DType dtype = to_dtype(proto.type);
  check_rank(std::ssize(proto.shape));
  Tensor tensor;
  if (proto.is_external) {
    tensor = read_external(proto, dtype);
  } else if (proto.raw) {
    tensor = tensor_over(dtype, proto.shape, file_.part(std::as_bytes(std::span(*proto.raw))));
  } else {
    tensor = tensor_over(dtype, proto.shape, {typed_data(proto, entry_bytes(dtype)), nullptr});
  }
  spend(dtype, proto.shape);
  return tensor;
}

Tensor TensorReader::read(const SparseTensorProto& proto) {
  const Tensor values = read(proto.values);
  const Tensor indices = read(proto.indices);
  check_rank(std::ssize(proto.shape));
  spend(values.dtype, proto.shape);
  Tensor dense = Tensor::allocate(values.dtype, proto.shape);
  // An index is either one position or a coordinate for each axis.
  const Shape sizes = indices.rank() == 1 ? Shape{dense.count()} : dense.shape;
  if (indices.count() != values.count() * std::ssize(sizes)) {
    fail(ErrorCode::kInvalidModel, "the sparse tensor's indices do not match its values");
  }
  for (int64_t value = 0, next = 0; value < values.count(); ++value) {
    int64_t position = 0;
    for (const int64_t size : sizes) {
      position = position * size + checked_index(load_int(indices.dtype, indices.data, next++), size);
    }
    copy_elements(values, value, dense, position, 1);
  }
  return dense;
}

Tensor TensorReader::read_external(const TensorProto& proto, DType dtype) {
  const auto entry = proto.external.find("location");
  const std::string_view location = entry == proto.external.end() ? "" : entry->second;
  const SharedBytes& file = external_file(location);
  const uint64_t size = file.bytes.size();
  const uint64_t offset = external_number(proto, "offset", 0);
  const uint64_t length = external_number(proto, "length", byte_size(dtype, element_count(proto.shape)));
  if (offset > size || length > size - offset) {
    fail(ErrorCode::kInvalidModel, "the external data '{}' is cut short at {} bytes; copy it again", location,
         size);
  }
  return tensor_over(dtype, proto.shape, file.part(file.bytes.subspan(offset, length)));
}

const SharedBytes& TensorReader::external_file(std::string_view location) {
  if (path_.empty()) {
    fail(
        ErrorCode::kUnsupported,
        "a model in memory cannot have external data; load it from its file, or convert it with npu-convert");
  }
  const fs::path relative = inside_folder(location);
  SharedBytes& file = external_files_[relative];
  if (file.owner) return file;
  // Where only the model is a link, its data lies beside the link's target.
  std::error_code ignored;
  const fs::path models[]{fs::absolute(path_, ignored), fs::canonical(path_, ignored)};
  for (const fs::path& model : models) {
    const fs::path candidate = model.parent_path() / relative;
    if (!model.empty() && fs::is_regular_file(candidate, ignored)) {
      // A link that came in a foreign archive could otherwise turn any private file into weights.
      const fs::path target = fs::canonical(candidate, ignored);
      if (!is_in_folder_of(models[0], target) && !is_in_folder_of(models[1], target)) {
        fail(
            ErrorCode::kInvalidModel,
            "the external data '{}' is a link to '{}', outside the model's folder; if you trust it, copy the "
            "file there",
            location, target.string());
      }
      file = SharedBytes::of_file(target);
      data_paths_.push_back(candidate);
      external_bytes_ += std::ssize(file.bytes);
      return file;
    }
  }
  fail(ErrorCode::kIo, "the external data '{}' is missing; put it beside the model",
       (path_.parent_path() / relative).string());
}

}  // namespace npurt::onnx
