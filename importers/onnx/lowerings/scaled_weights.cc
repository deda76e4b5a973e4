// MatMulNBits, GatherBlockQuantized, DequantizeLinear in blocks, and npurt's own quantization ops.
#include "importers/onnx/lowerings/scaled_weights.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "formats/element.h"
#include "formats/quantized/group_sizes.h"
#include "importers/onnx/lowerings/expectations.h"
#include "importers/onnx/npurt_domain.h"

namespace npurt::onnx {
namespace {

// What ONNX Runtime takes as leave to quantize the activations to int8.
constexpr int64_t kInt8Accuracy = 4;

// The transpose of the first `length` elements of each row. Only the descriptor is new.
ValueId as_columns(Lowering& node, const Tensor& rows, int64_t length, int input) {
  const Layout layout{{1}, {0, rows.shape[1] == length ? 0 : rows.shape[1]}};
  const StoredTensor stored{describe(rows.dtype, {length, rows.shape[0]}, layout), rows.data, rows.owner};
  return node.builder().constant(std::make_shared<const StoredTensor>(stored),
                                 node.builder().graph().values[node.input(input)].name);
}

Tensor constant_input(Lowering& node, int input) {
  const std::optional<Tensor> tensor = node.folded_input(input);
  if (!tensor) node.refuse("input {} must be a constant, or follow from constants in a few steps", input);
  return *tensor;
}

Tensor with_columns(const Tensor& matrix, const Shape& order) {
  Tensor picked = Tensor::allocate(matrix.dtype, {matrix.shape[0], std::ssize(order)});
  for (int64_t row = 0, next = 0; row < matrix.shape[0]; ++row) {
    for (const int64_t column : order)
      store_bits(matrix.dtype, picked.data, next++,
                 load_bits(matrix.dtype, matrix.data, row * matrix.shape[1] + column));
  }
  return picked;
}

// Rows of numbers in blocks, each row `length` long before its padding.
struct BlockedRows {
  int64_t rows;
  int64_t length;
  int64_t block;
  DType dtype;

  int64_t blocks() const { return ceil_div(length, block); }
  Attributes attributes() const { return {{"group_sizes", pack_group_sizes({1, 1, block})}}; }

  // An input as `rows` of at least `count` elements. uint8 may hold narrower ones, with each row in whole
  // bytes.
  Tensor matrix(Lowering& node, int input, int64_t count, bool may_be_packed) const {
    Tensor tensor = constant_input(node, input);
    const int64_t per_element = may_be_packed && tensor.dtype == DType::kU8 ? 8 / dtype_bits(dtype) : 1;
    const int64_t expected = checked_mul(rows, ceil_div(count, per_element));
    node.require(tensor.count() == expected, "input {} has {} elements, but the sizes call for {}", input,
                 tensor.count(), expected);
    if (per_element > 1) tensor.dtype = dtype;
    tensor.shape = {rows, round_up(count, per_element)};
    return tensor;
  }

  // Unless `order` is empty, it lists the elements of a row in the order that they are to have.
  ValueId values(Lowering& node, int input, int64_t padded_length, const Shape& order = {}) const {
    Tensor tensor = matrix(node, input, padded_length, true);
    if (!order.empty()) tensor = with_columns(tensor, order);
    // The kernels read nothing narrower than 4 bits.
    return as_columns(node,
                      dtype == DType::kU2 ? from_ints(DType::kU4, tensor.shape, to_ints(tensor)) : tensor,
                      length, input);
  }

  ValueId scales(Lowering& node, int input) const {
    return as_columns(node, matrix(node, input, blocks(), false), blocks(), input);
  }

  // Where they are left out, `middle` serves for all.
  ValueId zero_points(Lowering& node, int input, int64_t middle) const {
    if (!node.has(input))
      return middle == 0 ? kNoValue : node.scalar(DType::kU8, static_cast<double>(middle));
    Tensor tensor = matrix(node, input, blocks(), true);
    if (is_integer(tensor.dtype) && dtype_bits(tensor.dtype) < 8)
      tensor =
          from_ints(is_signed_integer(tensor.dtype) ? DType::kI8 : DType::kU8, tensor.shape, to_ints(tensor));
    return as_columns(node, tensor, blocks(), input);
  }
};

DType unsigned_of(Lowering& node, int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8) node.refuse("bits is {}; use 2, 4 or 8", bits);
  return bits == 8 ? DType::kU8 : (bits == 4 ? DType::kU4 : DType::kU2);
}

int64_t block_size_of(Lowering& node, int64_t size) {
  node.require(size > 0 && size <= kMaxGroupSize, "block_size is {}, not from 1 to {}", size, kMaxGroupSize);
  return size;
}

// GPTQ's act-order scatters each block's depths, and g_idx names the block of each. Gives the depths block by
// block, or nothing where they lie so already.
Shape depths_by_block(Lowering& node, int input, const BlockedRows& weights) {
  if (!node.has(input)) return {};
  const std::vector<int64_t> blocks = to_ints(constant_input(node, input));
  node.require(std::ssize(blocks) >= weights.length, "g_idx has fewer than K elements");
  Shape order(weights.length);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t depth) { return blocks[depth]; });
  for (int64_t k = 0; k < weights.length; ++k) {
    if (blocks[order[k]] != k / weights.block) node.refuse("g_idx must give each block block_size depths");
  }
  return std::ranges::is_sorted(order) ? Shape{} : order;
}

void lower_matmul_n_bits(Lowering& node) {
  if (node.flag("weight_prepacked"))
    node.refuse("weights that are packed for a GPU are not supported; export for the CPU");
  const int64_t bits = node.integer("bits", 4);
  const BlockedRows weights{node.integer("N"), node.integer("K"),
                            block_size_of(node, node.integer("block_size")), unsigned_of(node, bits)};
  node.require(weights.rows > 0 && weights.length > 0, "K and N must be positive");
  node.require(weights.block * bits % 8 == 0, "a block of {} does not fill whole bytes", weights.block);
  node.require(node.dtype(node.input(1)) == DType::kU8, "input 1 must be uint8");
  const Shape order = depths_by_block(node, 4, weights);
  ValueId a = node.cast(node.input(0), DType::kF32);
  if (!order.empty()) {
    a = expect_sizes(node, a, "the depth of A", node.size_list(a, -1), {node.list({weights.length})});
    a = node.add("Gather", {a, node.list(order)}, {{"axis", int64_t{-1}}});
  }

  Attributes attributes = activation_attributes(node, weights.block);
  attributes.set("group_sizes", weights.attributes().integer("group_sizes"));
  ValueId y = node.add("QuantMatMul",
                       {a, weights.values(node, 1, round_up(weights.length, weights.block), order),
                        weights.scales(node, 2), weights.zero_points(node, 3, int64_t{1} << (bits - 1))},
                       attributes);
  if (node.has(5)) y = node.add("Add", {y, node.cast(node.input(5), DType::kF32)});
  node.result(node.cast(y, node.dtype(node.input(0))));
}

void lower_gather_block_quantized(Lowering& node) {
  const Tensor table = constant_input(node, 0);
  const int64_t gather_axis = node.integer("gather_axis", 0);
  const int64_t quantize_axis = node.integer("quantize_axis", 1);
  if (table.rank() != 2 || table.count() == 0 || (gather_axis != 0 && gather_axis != -2) ||
      std::abs(quantize_axis) != 1)
    node.refuse("only the rows of a matrix with blocks along its rows are supported");
  const bool is_packed = table.dtype == DType::kU8;
  const DType dtype = is_packed ? unsigned_of(node, node.integer("bits", 4)) : table.dtype;
  const BlockedRows rows{table.shape[0], table.shape[1] * (is_packed ? 8 / dtype_bits(dtype) : 1),
                         block_size_of(node, node.integer("block_size", 128)), dtype};
  const ValueId y = node.add("QuantGather",
                             {node.input(1), rows.values(node, 0, rows.length), rows.scales(node, 2),
                              rows.zero_points(node, 3, is_packed ? 1 << (dtype_bits(dtype) - 1) : 0)},
                             rows.attributes());
  node.result(node.cast(y, node.dtype(node.input(2))));
}

// The core ops compute in float32.
void lower_quant_matmul(Lowering& node) {
  std::vector<ValueId> inputs = node.inputs();
  if (dtype_bits(node.dtype(node.input(0))) == 16) inputs[0] = node.widen(inputs[0]);
  node.result(node.add("QuantMatMul", inputs, node.attributes_for("QuantMatMul")));
}

void lower_dynamic_quantize(Lowering& node) {
  node.set_outputs(
      node.add_multi("DynamicQuantize", node.inputs(), node.attributes_for("DynamicQuantize"), 2));
}

}  // namespace

Attributes activation_attributes(const Lowering& node, int64_t block) {
  if (node.integer("accuracy_level", 0) != kInt8Accuracy || block == 0) return {};
  return {{"activation_group", block}, {"activations", std::string("per_group")}};
}

std::vector<ValueId> stacked_weights(Lowering& node, const PackedInputs& inputs, const StackedRows& sizes,
                                     int64_t bits) {
  node.require(node.dtype(node.input(inputs.values)) == DType::kU8, "input {} must be uint8", inputs.values);
  const int64_t rows = checked_mul(sizes.matrices, sizes.rows);
  const Tensor scales = constant_input(node, inputs.scales);
  node.require(scales.rank() >= 2 && scales.shape[0] == sizes.matrices && scales.shape[1] == sizes.rows,
               "the scales in input {} are {}, but must begin with [{},{}]", inputs.scales,
               shape_text(scales.shape), sizes.matrices, sizes.rows);
  const int64_t blocks = scales.count() / rows;
  node.require(blocks > 0 && sizes.length % blocks == 0,
               "the scales in input {} do not divide the weights into blocks", inputs.scales);
  const BlockedRows weights{rows, sizes.length, sizes.length / blocks, unsigned_of(node, bits)};
  ValueId zero_points = kNoValue;
  if (scales.rank() == 2 && node.has(inputs.zero_points)) {
    // Without blocks, those of a matrix are packed together.
    const BlockedRows lists{sizes.matrices, sizes.rows, 1, weights.dtype};
    zero_points =
        node.reshape_to(node.transpose(lists.zero_points(node, inputs.zero_points, 0), {1, 0}), {1, rows});
  } else {
    zero_points = weights.zero_points(node, inputs.zero_points, int64_t{1} << (bits - 1));
  }
  return {weights.values(node, inputs.values, sizes.length), weights.scales(node, inputs.scales),
          zero_points};
}

ValueId dequantized_blocks(Lowering& node) {
  const int64_t block = node.integer("block_size", 0);
  const int64_t axis = node.integer("axis", 1);
  if (block < 0 || block > kMaxGroupSize || axis < -2 || axis > 1) return kNoValue;
  const std::optional<Tensor> values = node.folded_input(0);
  if (!values || values->rank() != 2 || values->count() == 0 || dtype_bits(values->dtype) > 8)
    return kNoValue;
  // Bytes without blocks may meet quantized activations, which a rewrite finds by their Dequantize.
  if (block == 0 && is_integer(values->dtype) && dtype_bits(values->dtype) == 8) return kNoValue;
  // `axis` is the one along which the blocks lie, or without them the other.
  const bool along_rows = (axis % 2 != 0) == (block != 0);
  const BlockedRows rows{values->shape[along_rows ? 0 : 1], values->shape[along_rows ? 1 : 0], block,
                         values->dtype};

  Shape expected{rows.rows};
  if (block != 0) expected.insert(along_rows ? expected.end() : expected.begin(), rows.blocks());
  std::vector<ValueId> inputs{kNoValue, node.input(0)};
  for (int input = 1; input <= 2 && node.has(input); ++input) {
    const std::optional<Tensor> numbers = node.folded_input(input);
    if (!numbers || numbers->shape != expected) return kNoValue;
    const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
    if (input == 2 && std::ranges::all_of(numbers->bytes(), is_zero)) continue;
    inputs.push_back(along_rows && block != 0 ? as_columns(node, *numbers, rows.blocks(), input)
                                              : node.input(input));
  }
  if (along_rows) inputs[1] = as_columns(node, *values, rows.length, 0);
  std::vector<int64_t> all(rows.rows);
  std::iota(all.begin(), all.end(), 0);
  inputs[0] = node.list(all);
  const ValueId gathered = node.add("QuantGather", inputs, rows.attributes());
  return along_rows ? gathered : node.transpose(gathered, {1, 0});
}

std::vector<LoweringDef> scaled_weight_lowerings() {
  return {
      {"GatherBlockQuantized", "bits block_size gather_axis quantize_axis", lower_gather_block_quantized,
       "Rows of a constant matrix, with blocks along each.", kMicrosoftDomain},
      {"MatMulNBits", "K N accuracy_level bits block_size weight_prepacked", lower_matmul_n_bits,
       "Constant weights. accuracy_level 4 quantises the activations to int8.", kMicrosoftDomain},
      {"DynamicQuantize", "group_size mode to", lower_dynamic_quantize, "", kNpurtDomain},
      {"QuantGather", "group_sizes", lower_directly, "", kNpurtDomain},
      {"QuantMatMul", "accumulator activation_group activations group_sizes", lower_quant_matmul, "",
       kNpurtDomain},
  };
}

}  // namespace npurt::onnx
