#include "graph/compose/stored_weights.h"

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "formats/copy/transpose.h"
#include "graph/half_precision.h"

namespace npurt::compose {
namespace {

// How much of a weight is written before its memory and its source's are released.
constexpr int64_t kReleasedBytes = int64_t{4} << 20;

std::optional<DType> float_type(int64_t gguf_type) {
  if (gguf_type == kGgufF32) return DType::kF32;
  if (gguf_type == kGgufF16) return DType::kF16;
  if (gguf_type == kGgufBF16) return DType::kBF16;
  return std::nullopt;
}

// The rows that are taken from a matrix, which is checked first.
class TakenRows {
 public:
  explicit TakenRows(const StoredRows& matrix)
      : matrix_(matrix), row_bytes_(stored_row_bytes(matrix.name, matrix.gguf_type, matrix.depth)) {
    if (matrix.rows < 1 || checked_mul(matrix.rows, row_bytes_) != std::ssize(matrix.bytes)) {
      fail(ErrorCode::kInvalidModel, "the tensor '{}' has {} bytes, which are not {} rows of {}", matrix.name,
           matrix.bytes.size(), matrix.rows, row_bytes_);
    }
    for (const int64_t row : matrix.order) {
      if (row < 0 || row >= matrix.rows)
        fail(ErrorCode::kInvalidModel, "the tensor '{}' has no row {}", matrix.name, row);
    }
  }

  int64_t count() const { return matrix_.order.empty() ? matrix_.rows : std::ssize(matrix_.order); }
  int64_t row_bytes() const { return row_bytes_; }
  const std::byte* operator[](int64_t index) const {
    return matrix_.bytes.data() + (matrix_.order.empty() ? index : matrix_.order[index]) * row_bytes_;
  }

 private:
  const StoredRows& matrix_;
  int64_t row_bytes_;
};

StorageDesc describe_panels(const StoredRows& like, int64_t columns) {
  if (const std::optional<BlockType> blocks = block_type_of_gguf(like.gguf_type)) {
    const BlockFormat& format = format_of(*blocks);
    return describe(DType::kU8, {ceil_div(columns, kBlockColumns), like.depth / format.depth(),
                                 format.bytes() * kBlockColumns});
  }
  const DType dtype = float_type(like.gguf_type).value();
  if (dtype == DType::kF32) return describe(dtype, {like.depth, columns}, Format::kFractalNZ, kBlockColumns);
  return describe(dtype, {like.depth, columns}, Layout{{1}, {0}, {1, kBlockColumns}});
}

void fill_panels(std::span<const StoredRows> parts, int64_t columns, std::span<std::byte> panels,
                 const WeightMemory& memory) {
  const std::optional<BlockType> blocks = block_type_of_gguf(parts[0].gguf_type);
  const int64_t depth = parts[0].depth;
  const int64_t panel_bytes = std::ssize(panels) / ceil_div(columns, kBlockColumns);
  std::vector<std::byte> floats;  // The rows of one panel.
  int64_t column = 0;
  int64_t released = 0;
  for (const StoredRows& part : parts) {
    const TakenRows rows(part);
    for (int64_t row = 0; row < rows.count(); ++row) {
      std::byte* panel = panels.data() + column / kBlockColumns * panel_bytes;
      const int64_t lane = column++ % kBlockColumns;
      if (blocks) {
        store_column(*blocks, rows[row], depth, panel, lane);
      } else {
        floats.insert(floats.end(), rows[row], rows[row] + rows.row_bytes());
      }
      if (lane + 1 < kBlockColumns && column < columns) continue;
      if (!blocks)
        transpose(rows.row_bytes() / depth, lane + 1, depth, floats.data(), depth, panel, kBlockColumns);
      floats.clear();
      const int64_t written = panel + panel_bytes - panels.data();
      if (!memory.release || (written - released < kReleasedBytes && column < columns)) continue;
      memory.release(panels.subspan(released, written - released));
      memory.release(part.bytes);
      released = written;
    }
    if (memory.release) memory.release(part.bytes);
  }
}

Attributes attributes_of(const StoredWeight& weight) {
  if (!weight.blocks) return {};
  return {{"blocks", std::string(format_of(*weight.blocks).name)}, {"columns", weight.columns}};
}

}  // namespace

int64_t stored_row_bytes(const std::string& name, int64_t gguf_type, int64_t depth) {
  if (depth < 1) fail(ErrorCode::kInvalidModel, "the tensor '{}' has rows of {} weights", name, depth);
  if (const std::optional<DType> dtype = float_type(gguf_type)) return byte_size(*dtype, depth);
  const std::optional<BlockType> blocks = block_type_of_gguf(gguf_type);
  if (!blocks) {
    fail(
        ErrorCode::kUnsupported,
        "the tensor '{}' has GGUF's type {}; npurt reads F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, "
        "Q5_K and Q6_K",
        name, gguf_type);
  }
  const BlockFormat& format = format_of(*blocks);
  if (depth % format.depth() != 0) {
    fail(ErrorCode::kInvalidModel, "the tensor '{}' has rows of {} weights, but a block of {} has {}", name,
         depth, format.name, format.depth());
  }
  return checked_mul(depth / format.depth(), format.bytes());
}

Tensor to_floats(const StoredRows& matrix) {
  const TakenRows rows(matrix);
  const std::optional<BlockType> blocks = block_type_of_gguf(matrix.gguf_type);
  const Tensor result =
      Tensor::allocate(float_type(matrix.gguf_type).value_or(DType::kF32), {rows.count(), matrix.depth});
  std::vector<std::byte> panel(blocks ? rows.row_bytes() * kBlockColumns : 0);
  for (int64_t row = 0; row < rows.count(); ++row) {
    if (blocks) {
      store_column(*blocks, rows[row], matrix.depth, panel.data(), 0);
      load_column(*blocks, panel.data(), 0, matrix.depth, result.as<float>() + row * matrix.depth);
    } else {
      std::memcpy(result.data + row * rows.row_bytes(), rows[row], rows.row_bytes());
    }
  }
  return is_half(result.dtype) ? to_float32(as_stored(result)) : result;
}

StoredWeight add_stored_weight(Composer& graph, std::span<const StoredRows> parts,
                               const WeightMemory& memory) {
  graph.require(!parts.empty(), "a weight needs at least one tensor");
  int64_t columns = 0;
  for (const StoredRows& part : parts) {
    graph.require(part.gguf_type == parts[0].gguf_type && part.depth == parts[0].depth,
                  "the tensors '{}' and '{}' differ in type or in the length of their rows", parts[0].name,
                  part.name);
    columns += TakenRows(part).count();
  }
  const StorageDesc desc = describe_panels(parts[0], columns);
  const int64_t bytes = storage_bytes(desc);
  const Tensor panels = memory.allocate ? memory.allocate(bytes) : Tensor::allocate(DType::kU8, {bytes});
  fill_panels(parts, columns, {panels.data, static_cast<size_t>(bytes)}, memory);
  auto stored = std::make_shared<const StoredTensor>(StoredTensor{desc, panels.data, panels.owner});
  return {graph.builder().constant(std::move(stored), parts[0].name), columns,
          block_type_of_gguf(parts[0].gguf_type)};
}

ValueId multiply(Composer& graph, ValueId x, const StoredWeight& weight) {
  if (graph.dtype(weight.values) == DType::kF32) return graph.add("MatMul", {x, weight.values});
  Attributes attributes = attributes_of(weight);
  if (weight.blocks) {
    attributes.set("activations", std::string("per_group"));
    attributes.set("activation_group", kRunDepths);
  }
  return graph.add("QuantMatMul", {x, weight.values}, std::move(attributes));
}

ValueId gather(Composer& graph, ValueId indices, const StoredWeight& weight) {
  Attributes attributes = attributes_of(weight);
  attributes.set("non_negative", int64_t{1});
  return graph.add("QuantGather", {indices, weight.values}, std::move(attributes));
}

}  // namespace npurt::compose
