#include "importers/tflite/model_reader.h"

#include <algorithm>
#include <array>

#include "graph/limits.h"
#include "importers/borrowed_tensor.h"
#include "importers/tflite/sparse_tensor.h"

namespace npurt::tflite {
namespace {

constexpr size_t kFileAlignment = 8;
constexpr int kComplex64 = 8;

// By TFLite's numbers. Those that it lacks are strings, complex128, resources and variants.
constexpr auto kDTypes = std::to_array<std::optional<DType>>(
    {DType::kF32,  DType::kF16,  DType::kI32,  DType::kU8,       DType::kI64,   std::nullopt,
     DType::kBool, DType::kI16,  DType::kF32,  DType::kI8,       DType::kF64,   std::nullopt,
     DType::kU64,  std::nullopt, std::nullopt, DType::kU32,      DType::kU16,   DType::kI4,
     DType::kBF16, DType::kI2,   DType::kU4,   DType::kF8E4M3FN, DType::kF8E5M2});

SharedBytes aligned(SharedBytes file) {
  if (reinterpret_cast<uintptr_t>(file.bytes.data()) % kFileAlignment == 0) return file;
  const Tensor copy = Tensor::copy_of(DType::kU8, {std::ssize(file.bytes)}, file.bytes);
  return {copy.bytes(), copy.owner};
}

const fb::Model* verified(std::span<const std::byte> bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()),
                                 std::min<size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1), 16,
                                 4 * kMaxNodes);
  if (!fb::VerifyModelBuffer(verifier))
    fail(ErrorCode::kInvalidModel, "the TFLite file is damaged or cut short; copy it again");
  const fb::Model* model = fb::GetModel(bytes.data());
  if (model->version() != 3)
    fail(ErrorCode::kUnsupported, "it has version {} of TFLite's format, and npurt reads 3",
         model->version());
  return model;
}

}  // namespace

bool has_signature(std::span<const std::byte> contents) {
  return contents.size() >= 8 && fb::ModelBufferHasIdentifier(contents.data());
}

bool is_quantized(const fb::Tensor& tensor) {
  const fb::Quantization* quantization = tensor.quantization();
  if (quantization == nullptr || !is_integer(dtype_of(tensor))) return false;
  if (quantization->details_type() != fb::QuantizationDetails::NONE) return true;
  const int64_t scales = count_of(quantization->scale());
  return scales > 1 || (scales == 1 && quantization->scale()->Get(0) != 0);
}

bool is_complex(const fb::Tensor& tensor) { return tensor.type() == kComplex64; }

DType dtype_of(const fb::Tensor& tensor) {
  constexpr int kString = 5;
  const auto type = static_cast<uint8_t>(tensor.type());
  if (type < kDTypes.size() && kDTypes[type]) return *kDTypes[type];
  if (type == kString)
    fail(ErrorCode::kUnsupported, "strings are not supported; handle text outside the model");
  fail(ErrorCode::kUnsupported, "TFLite's element type {} is not supported here; export with numeric tensors",
       type);
}

ModelReader::ModelReader(SharedBytes file)
    : file_(aligned(std::move(file))),
      model_(verified(file_.bytes)),
      budget_((int64_t{1} << 22) + 16 * std::ssize(file_.bytes)),
      byte_budget_((int64_t{1} << 30) + 16 * std::ssize(file_.bytes)) {}

void ModelReader::spend(int64_t items) {
  budget_ -= items;
  if (is_exhausted()) fail(ErrorCode::kUnsupported, "it repeats its parts more often than any model would");
}

std::string ModelReader::text(const flatbuffers::String* saved) {
  if (saved == nullptr) return {};
  spend(saved->size());
  return saved->str();
}

Shape ModelReader::shape_of(const fb::Tensor& tensor) {
  check_rank(count_of(tensor.shape()));
  return numbers(tensor.shape());
}

std::vector<DeclaredDim> ModelReader::dims_of(const fb::Tensor& tensor) {
  const Shape sizes = shape_of(tensor);
  const bool has_open_sizes = count_of(tensor.shape_signature()) == std::ssize(sizes);
  std::vector<DeclaredDim> dims;
  for (const int64_t size : has_open_sizes ? numbers(tensor.shape_signature()) : sizes)
    dims.push_back({std::max<int64_t>(size, -1)});
  return dims;
}

std::span<const std::byte> ModelReader::bytes_at(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset,
                                                 uint64_t size) const {
  if (offset <= 1)
    return inside == nullptr ? std::span<const std::byte>()
                             : std::as_bytes(std::span(inside->data(), inside->size()));
  if (offset > file_.bytes.size() || size > file_.bytes.size() - offset)
    fail(ErrorCode::kInvalidModel, "the file is cut short at {} bytes; copy it again", file_.bytes.size());
  return file_.bytes.subspan(offset, size);
}

std::span<const std::byte> ModelReader::buffer(int64_t index) const {
  const fb::Buffer& saved = item_at(model_->buffers(), index, "buffer");
  return bytes_at(saved.data(), saved.offset(), saved.size());
}

std::span<const std::byte> ModelReader::custom_options(const fb::Operator& op) const {
  return bytes_at(op.custom_options(), op.custom_options_offset(), op.custom_options_size());
}

std::optional<Tensor> ModelReader::constant(const fb::Tensor& tensor) {
  if (tensor.external_buffer() != 0)
    fail(ErrorCode::kUnsupported, "weights in another file are not supported; export the model as one file");
  std::span<const std::byte> bytes;
  if (tensor.buffer() != 0) bytes = buffer(tensor.buffer());
  const Shape shape = shape_of(tensor);
  if (bytes.empty() && tensor.sparsity() == nullptr && std::ranges::count(shape, 0) == 0) return std::nullopt;
  if (is_complex(tensor)) fail(ErrorCode::kUnsupported, "complex constants are not supported");
  check_element_count(shape);
  const DType dtype = dtype_of(tensor);
  const int64_t needed = byte_size(dtype, element_count(shape));
  // Nothing in a file backs the size of a sparse tensor, or of a buffer that many tensors share.
  if ((byte_budget_ -= needed) < 0) spend(budget_ + 1);
  if (tensor.sparsity() != nullptr) return densify(*this, *tensor.sparsity(), dtype, shape, bytes);
  if (needed > std::ssize(bytes)) {
    fail(ErrorCode::kInvalidModel, "{} {} takes {} bytes, but the tensor holds {}", dtype_name(dtype),
         shape_text(shape), needed, bytes.size());
  }
  return tensor_over(dtype, shape, file_.part(bytes.first(needed)));
}

}  // namespace npurt::tflite
