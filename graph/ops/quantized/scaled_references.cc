// The references of the ops on scaled operands. A product turns its operands into doubles, which
// hold every int32 sum exactly, and runs MatMul's or Conv's reference on them.
#include "formats/element.h"
#include "formats/quantized/hadamard.h"
#include "graph/ops/doubles.h"
#include "graph/ops/iteration.h"
#include "graph/ops/nn/grouped_matmul.h"
#include "graph/ops/quantized/quantized.h"
#include "graph/ops/quantized/scaled_ops.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt::quantized {
namespace {

// A tensor seen as matrices, and the rows and columns of each that share a scale. 0 stands for all.
struct Matrices {
  int64_t rows;
  int64_t columns;
  int64_t group_rows = 0;
  int64_t group_columns = 0;
};

std::vector<double> numbers_or(const Tensor& optional, double absent) {
  return optional.data != nullptr ? to_doubles(optional) : std::vector{absent};
}

// Values with their scales and zero points, either of which may be left out.
class Scaled {
 public:
  Scaled(const Tensor& values, const Tensor& scales, const Tensor& zero_points, const Matrices& matrices)
      : values_(values),
        scales_(numbers_or(scales, 1)),
        zero_points_(numbers_or(zero_points, 0)),
        rows_(matrices.rows),
        columns_(matrices.columns),
        group_rows_(matrices.group_rows == 0 ? rows_ : matrices.group_rows),
        group_columns_(matrices.group_columns == 0 ? columns_ : matrices.group_columns),
        scale_columns_(matrices.group_columns == 0 || scales.rank() == 0 ? 1 : scales.shape.back()),
        scales_per_item_(values.count() == 0 ? 0
                                             : std::ssize(scales_) / (values.count() / (rows_ * columns_))) {}

  // `row` counts through all the matrices.
  double at(int64_t row, int64_t column) const {
    const int64_t group =
        row / rows_ * scales_per_item_ + row % rows_ / group_rows_ * scale_columns_ + column / group_columns_;
    const double value = load_double(values_.dtype, values_.data, row * columns_ + column);
    return (value - zero_points_[zero_points_.size() == 1 ? 0 : group]) *
           scales_[scales_.size() == 1 ? 0 : group];
  }

  Tensor all() const {
    Tensor reals = Tensor::allocate(DType::kF64, values_.shape);
    for (int64_t i = 0, count = reals.count(); i < count; ++i)
      reals.as<double>()[i] = at(i / columns_, i % columns_);
    return reals;
  }

 private:
  Tensor values_;
  std::vector<double> scales_;
  std::vector<double> zero_points_;
  int64_t rows_;
  int64_t columns_;
  int64_t group_rows_;
  int64_t group_columns_;
  int64_t scale_columns_;
  int64_t scales_per_item_;
};

Tensor optional_input(const ReferenceArgs& args, int input) {
  return args.has(input) ? args.inputs[input] : Tensor{};
}

// [K, N]
Shape matrix_sizes(const ReferenceArgs& args) {
  const Shape& stored = args.inputs[kB].shape;
  const std::optional<BlockType> blocks = block_type(args.attributes);
  return blocks ? Shape{stored[1] * format_of(*blocks).depth(), args.attributes.integer("columns")} : stored;
}

void load_block_column(const Tensor& b, BlockType type, int64_t column, float* weights) {
  load_column(type, b.data + column / kBlockColumns * b.shape[1] * b.shape[2], column % kBlockColumns,
              b.shape[1] * format_of(type).depth(), weights);
}

Scaled unpacked_blocks(const ReferenceArgs& args, BlockType type) {
  const Shape sizes = matrix_sizes(args);
  const Tensor matrix = Tensor::allocate(DType::kF32, sizes);
  std::vector<float> weights(sizes[0]);
  for (int64_t column = 0; column < sizes[1]; ++column) {
    load_block_column(args.inputs[kB], type, column, weights.data());
    for (int64_t k = 0; k < sizes[0]; ++k) matrix.as<float>()[k * sizes[1] + column] = weights[k];
  }
  return {matrix, {}, {}, {sizes[0], sizes[1]}};
}

// A batch of matrices is one tall one, since they share their scales.
Scaled scaled_b(const ReferenceArgs& args) {
  if (const std::optional<BlockType> blocks = block_type(args.attributes))
    return unpacked_blocks(args, *blocks);
  const auto& groups = args.parameters.as<ScaleGroups>();
  const Shape& sizes = args.inputs[kB].shape;
  return {args.inputs[kB],
          groups.accumulator == DType::kF32 ? optional_input(args, kBScale) : Tensor{},
          optional_input(args, kBZeroPoint),
          {element_count(std::span(sizes).first(sizes.size() - 1)), sizes.back(),
           groups.b.rows.evaluate(args.symbols), groups.b.columns.evaluate(args.symbols)}};
}

Tensor rotated(const Tensor& a, const Tensor& factors) {
  const Tensor rows = Tensor::allocate(DType::kF32, a.shape);
  const int64_t depth = factors.count();
  for (int64_t first = 0, count = a.count(); first < count; first += depth) {
    float* row = rows.as<float>() + first;
    for (int64_t k = 0; k < depth; ++k) row[k] = a.as<float>()[first + k] * factors.as<float>()[k];
    hadamard_transform(row, depth);
  }
  return rows;
}

Scaled scaled_a(const ReferenceArgs& args, const Tensor& scales, const Tensor& zero_points) {
  const Tensor& a = args.inputs[kA];
  const int64_t rows = a.rank() > 1 ? a.shape[a.rank() - 2] : 1;
  const Quantizer quantizer = activation_quantizer(args.attributes);
  if (quantizer.mode() == QuantMode::kNone || a.count() == 0) {
    const Group& group = args.parameters.as<ScaleGroups>().a;
    return {a,
            scales,
            zero_points,
            {rows, a.shape.back(), group.rows.evaluate(args.symbols), group.columns.evaluate(args.symbols)}};
  }
  const Quantizer::Result bytes =
      quantizer(args.has(kRotationFactors) ? rotated(a, args.inputs[kRotationFactors]) : a);
  return {bytes.values, bytes.scales, {}, {rows, a.shape.back(), 1, quantizer.group_size()}};
}

// Wraps the sums, and applies the bias and b's scales. The result's columns lie `stride` apart.
void store_int32_sums(const ReferenceArgs& args, std::span<const double> sums, int64_t stride) {
  const Tensor& y = args.outputs[0];
  const bool adds_first = !args.has(kBias) || args.inputs[kBias].dtype == DType::kI32;
  const std::vector<double> biases = numbers_or(optional_input(args, kBias), 0);
  const std::vector<double> scales = numbers_or(optional_input(args, kBScale), 1);
  for (size_t i = 0; i < sums.size(); ++i) {
    const double bias = biases[i / stride % biases.size()];
    const auto sum = static_cast<int32_t>(static_cast<int64_t>(sums[i] + (adds_first ? bias : 0)));
    if (y.dtype == DType::kI32) {
      y.as<int32_t>()[i] = sum;
    } else {
      const float scaled = static_cast<float>(sum) * static_cast<float>(scales[i / stride % scales.size()]);
      y.as<float>()[i] = adds_first ? scaled : scaled + static_cast<float>(bias);
    }
  }
}

void multiply(const OpDef& op, const ReferenceArgs& args, const Scaled& a, const Scaled& b, DType accumulator,
              int64_t column_stride) {
  const Tensor operands[] = {a.all(), b.all()};
  const Tensor result = Tensor::allocate(DType::kF64, args.outputs[0].shape);
  op.reference({op, args.attributes, args.parameters, args.symbols, operands, {&result, 1}});
  const std::span<const double> sums(result.as<double>(), result.count());
  if (accumulator == DType::kF32) return store_doubles(args.outputs[0], sums);
  store_int32_sums(args, sums, column_stride);
}

}  // namespace

void matmul_reference(const ReferenceArgs& args) {
  multiply(*find_op("MatMul"), args,
           scaled_a(args, optional_input(args, kAScale), optional_input(args, kAZeroPoint)), scaled_b(args),
           args.parameters.as<ScaleGroups>().accumulator, 1);
}

void conv_reference(const ReferenceArgs& args) {
  const Tensor& image = args.inputs[kA];
  const Tensor& filters = args.inputs[kB];
  const int64_t depth = element_count(std::span(filters.shape).subspan(1));
  multiply(*find_op("Conv"), args, {image, {}, optional_input(args, kAZeroPoint), {1, image.count()}},
           {filters, {}, optional_input(args, kBZeroPoint), {filters.shape[0], depth, 1}}, DType::kI32,
           element_count(std::span(args.outputs[0].shape).subspan(2)));
}

void gather_reference(const ReferenceArgs& args) {
  const Shape sizes = matrix_sizes(args);
  std::vector<int64_t> columns = to_ints(args.inputs[kIndices]);
  const bool wraps = wraps_negative_indices(args.attributes);
  for (int64_t& column : columns) {
    if (column < 0 && !wraps)
      fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of size {}", column,
           sizes[1]);
    column = checked_index(column, sizes[1]);
  }
  auto* out = args.outputs[0].as<float>();
  if (const std::optional<BlockType> blocks = block_type(args.attributes)) {
    for (int64_t i = 0; i < std::ssize(columns); ++i)
      load_block_column(args.inputs[kB], *blocks, columns[i], out + i * sizes[0]);
    return;
  }
  const Scaled table = scaled_b(args);
  for (const int64_t column : columns) {
    for (int64_t k = 0; k < sizes[0]; ++k) *out++ = static_cast<float>(table.at(k, column));
  }
}

void grouped_reference(const ReferenceArgs& args) {
  const Tensor& y = args.outputs[0];
  const int64_t depth = args.inputs[kA].shape[1];
  const int64_t columns = y.shape[1];
  const std::vector<int64_t> ends = to_ints(args.inputs[kQuantGroupEnds]);
  if (const std::string problem = problem_with_ends(ends, y.shape[0]); !problem.empty())
    fail(ErrorCode::kInvalidArgument, "{}", problem);

  const std::vector<double> x = to_doubles(scaled_a(args, {}, {}).all());
  const Scaled b = scaled_b(args);
  std::vector<double> matrix(depth * columns);
  std::vector<double> sums(y.count());
  for (int64_t group = 0, begin = 0; group < std::ssize(ends); begin = ends[group++]) {
    if (ends[group] == begin) continue;
    for (int64_t i = 0; i < depth * columns; ++i)
      matrix[i] = b.at(i / columns, group * columns + i % columns);
    add_product(sums.data() + begin * columns, x.data() + begin * depth, matrix.data(), ends[group] - begin,
                depth, columns);
  }
  store_doubles(y, sums);
}

}  // namespace npurt::quantized
