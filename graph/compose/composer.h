// Shorthand for composing core ops, and for asking what is known of a value while a graph is built. Every
// front end builds its formulas from the compositions in this folder, which know no source format.
// Adding a node invalidates references to values, so everything here is returned by value.
#pragma once

#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "graph/builder.h"

namespace npurt::compose {

// As the end of a slice: up to the end of the axis.
inline constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();

class Composer {
 public:
  explicit Composer(GraphBuilder& builder) : builder_(builder) {}

  GraphBuilder& builder() const { return builder_; }

  DType dtype(ValueId value) const { return builder_.graph().dtype(value); }
  std::optional<Dims> dims(ValueId value) const { return builder_.graph().values[value].dims; }
  std::optional<int> known_rank(ValueId value) const;
  // Empty unless the size is a fixed number. The axis may be negative.
  std::optional<int64_t> known_size(ValueId value, int64_t axis) const;
  // The elements of a constant, or of a small integer tensor that follows from fixed sizes.
  std::optional<Tensor> known_tensor(ValueId value) const;
  // The same for a tensor of one element.
  std::optional<int64_t> known_integer(ValueId value) const;
  // The same for a scalar.
  std::optional<double> known_real(ValueId value) const;
  // These two refuse the node where the answer is open.
  int rank(ValueId value) const;
  int64_t fixed_size(ValueId value, int64_t axis) const;

  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> add_multi(std::string_view op, std::vector<ValueId> inputs, Attributes attributes,
                                 int outputs);

  ValueId constant(const Tensor& tensor) { return builder_.constant(tensor); }
  // A number that a half type cannot hold keeps float32's range and precision.
  ValueId scalar(DType dtype, double number);
  // A scalar of the dtype of `value`.
  ValueId scalar_like(ValueId value, double number) { return scalar(dtype(value), number); }
  // An int64 scalar, and a 1-D int64 constant.
  ValueId index(int64_t number);
  ValueId list(const std::vector<int64_t>& numbers) { return builder_.integers(numbers); }

  // Adds no node where the dtype is right already. To or from a half type it is nominal
  // (graph/half_precision.h). add("Cast") gives one that rounds, as a model's own does.
  ValueId cast(ValueId value, DType to);
  // To float32 from the narrower floats; others stay as they are.
  ValueId widen(ValueId value);
  // The float32 numbers that `value` becomes when it is stored in `half`.
  ValueId round_to(ValueId value, DType half);
  // The binary op on `value` and a scalar of its dtype.
  ValueId with_scalar(std::string_view op, ValueId value, double number);
  // These add no node for an operand that is kNoValue, or for a factor that is the scalar 1.
  ValueId scaled(ValueId value, ValueId factor);
  ValueId shifted(ValueId value, ValueId addend);
  ValueId reduce(std::string_view op, ValueId value, const std::vector<int64_t>& axes, bool keepdims);

  // The sizes of the axes [start, end) as a 1-D int64 tensor.
  ValueId shape(ValueId value, int64_t start = 0, int64_t end = kToEnd);
  // One size, as a list of one and as a scalar.
  ValueId size_list(ValueId value, int64_t axis);
  ValueId size(ValueId value, int64_t axis);
  // The int64 numbers from 0 up to the scalar `count`.
  ValueId iota(ValueId count);

  // A 0 in `sizes` is a size of zero.
  ValueId reshape(ValueId value, ValueId sizes);
  // A 0 in `sizes` keeps the size of that axis.
  ValueId reshape_to(ValueId value, const std::vector<int64_t>& sizes);
  ValueId squeeze(ValueId value, const std::vector<int64_t>& axes);
  ValueId unsqueeze(ValueId value, const std::vector<int64_t>& axes);
  ValueId transpose(ValueId value, std::vector<int64_t> perm);
  ValueId concat(std::vector<ValueId> values, int64_t axis = 0);
  ValueId slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  // `start` and `end` are lists of one.
  ValueId slice_between(ValueId value, int64_t axis, ValueId start, ValueId end);
  // Cuts a padded result down to the first `count` (an int64 of one element) along `axis`.
  ValueId first(ValueId value, int64_t axis, ValueId count);

  // For a model that breaks the op's definition.
  template <typename... Args>
  void require(bool condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (!condition) fail(ErrorCode::kInvalidModel, format, std::forward<Args>(args)...);
  }
  // For a valid use that npurt does not serve.
  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail(ErrorCode::kUnsupported, format, std::forward<Args>(args)...);
  }

 protected:
  // For an op whose result depends on how half numbers are rounded: cast() and widen() then round.
  void keep_roundings() { keeps_roundings_ = true; }

 private:
  GraphBuilder& builder_;
  bool keeps_roundings_ = false;
};

}  // namespace npurt::compose
