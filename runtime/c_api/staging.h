// Bridges a caller's tensors, in any format and at any alignment, and the plain aligned ones that a Session
// takes. Each port keeps its last conversion and its buffer, so that a repeated run allocates nothing.
#pragma once

#include <optional>
#include <span>

#include "base/aligned_buffer.h"
#include "formats/tensor.h"
#include "runtime/c_api/caller_layout.h"

namespace npurt {

class InputStage {
 public:
  // Changes nothing where it fails.
  void set(const npurt_tensor& tensor);

  void unset() {
    layout_.reset();
    data_ = {};
  }
  bool is_set() const { return layout_.has_value(); }

  std::span<const std::byte> callers_memory() const { return data_; }

  // Gives `plain` the dtype and sizes, and makes ready whatever fill() will need.
  void prepare(Tensor& plain);
  // After prepare(): points `plain` at the caller's elements, or at a converted copy.
  void fill(Tensor& plain, ThreadPool& pool);
  void trim() { copy_ = {}; }

 private:
  std::optional<CallerLayout> layout_;
  std::span<std::byte> data_;
  bool is_direct_ = false;
  std::optional<Conversion> conversion_;
  AlignedBuffer copy_;
};

class OutputStage {
 public:
  // Null for the default. Changes nothing where it fails, and never the last result.
  void set(const npurt_tensor* tensor, DType dtype);

  std::span<std::byte> callers_memory() const { return data_; }
  // The caller's memory where the session can write there itself, else a null span.
  std::span<std::byte> target() const { return is_direct_ ? data_ : std::span<std::byte>(); }

  // Describes how `plain` would be delivered, and plans the conversion.
  void prepare(const Tensor& plain);
  // Leaves alone the memory that `is_input` accepts, so that a run which fails later can be repeated.
  void deliver(const Tensor& plain, ThreadPool& pool, FunctionRef<bool(std::span<const std::byte>)> is_input);
  // For an output whose sizes only a run can tell.
  void leave_open(DType dtype);

  // Frees its own memory, unless `is_needed` accepts it.
  void trim(FunctionRef<bool(std::span<const std::byte>)> is_needed);

  const npurt_tensor& result() const { return result_; }

 private:
  // The caller's description, without pointers, and the sizes and strides if it had any.
  std::optional<npurt_tensor> request_;
  std::optional<CallerLayout> fixed_;
  std::span<std::byte> data_;
  bool is_direct_ = false;

  std::optional<CallerLayout> layout_;
  std::optional<Conversion> conversion_;
  AlignedBuffer own_;
  AlignedBuffer spare_;  // Takes turns with own_ where results are fed back.
  npurt_tensor result_ = NPURT_TENSOR_INIT;
};

}  // namespace npurt
