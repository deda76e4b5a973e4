// A verified TFLite file, and its tensors in npurt's terms.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/shared_bytes.h"
#include "graph/graph.h"
#include "tflite_generated.h"

namespace npurt::tflite {

bool has_signature(std::span<const std::byte> contents);

template <typename T>
int64_t count_of(const flatbuffers::Vector<T>* list) {
  return list == nullptr ? 0 : list->size();
}

// Refuses an index that the list lacks.
template <typename T>
const T& item_at(const flatbuffers::Vector<flatbuffers::Offset<T>>* list, int64_t index,
                 std::string_view kind) {
  if (index < 0 || index >= count_of(list)) fail(ErrorCode::kInvalidModel, "there is no {} {}", kind, index);
  return *list->Get(index);
}

// Whether its integers stand for reals.
bool is_quantized(const fb::Tensor& tensor);
bool is_complex(const fb::Tensor& tensor);
// For a complex tensor, that of each part.
DType dtype_of(const fb::Tensor& tensor);

class ModelReader {
 public:
  explicit ModelReader(SharedBytes file);

  std::span<const std::byte> file() const { return file_.bytes; }
  const fb::Model& model() const { return *model_; }
  const fb::Subgraph& subgraph(int64_t index) const {
    return item_at(model_->subgraphs(), index, "subgraph");
  }

  // Many offsets may name one long list, and subgraphs may call one another many times, so a small file could
  // otherwise take any time and memory. All that is read of unbounded length is charged here.
  void spend(int64_t items);
  bool is_exhausted() const { return budget_ < 0; }

  std::string text(const flatbuffers::String* saved);
  // Copied as bytes: the verifier promises no more than 4-byte alignment for a list's elements.
  template <typename To = int64_t, typename T>
  std::vector<To> numbers(const flatbuffers::Vector<T>* saved) {
    spend(count_of(saved));
    std::vector<T> copy(count_of(saved));
    if (!copy.empty()) std::memcpy(copy.data(), saved->Data(), copy.size() * sizeof(T));
    return {copy.begin(), copy.end()};
  }

  // The sizes that it had at conversion, and the same with the open ones left open.
  Shape shape_of(const fb::Tensor& tensor);
  std::vector<DeclaredDim> dims_of(const fb::Tensor& tensor);

  // Empty unless the file holds its elements. A sparse tensor comes dense.
  std::optional<Tensor> constant(const fb::Tensor& tensor);
  std::span<const std::byte> buffer(int64_t index) const;
  std::span<const std::byte> custom_options(const fb::Operator& op) const;

 private:
  std::span<const std::byte> bytes_at(const flatbuffers::Vector<uint8_t>* inside, uint64_t offset,
                                      uint64_t size) const;

  SharedBytes file_;
  const fb::Model* model_;
  int64_t budget_;
  int64_t byte_budget_;  // For the constants that are copied.
};

}  // namespace npurt::tflite
