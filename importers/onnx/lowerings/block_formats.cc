// Weights in formats that no kernel reads: GGUF's blocks in DequantizePacked, and bitsandbytes' in
// MatMulBnb4. They stay packed in the file, and constant ones are decoded once, when the model is loaded.
#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "formats/element.h"
#include "importers/onnx/lowerings/expectations.h"

namespace npurt::onnx {
namespace {

ValueId level_table(Composer& graph, const std::vector<double>& levels) {
  return graph.constant(from_doubles(DType::kF32, {std::ssize(levels)}, levels));
}

// Eight sizes, and then their negatives.
std::vector<double> with_sign_bit(std::vector<double> levels) {
  for (int i = 0; i < 8; ++i) levels.push_back(0 - levels[i]);
  return levels;
}

// Reads the fields of all blocks at once. Each result has a row for each block.
class Blocks {
 public:
  // `bytes` is int32 [blocks, bytes of one].
  Blocks(Composer& graph, ValueId bytes) : graph_(graph), bytes_(bytes) {}

  ValueId bytes(int64_t first, int64_t count) const { return graph_.slice(bytes_, 1, first, first + count); }
  ValueId signed_bytes(int64_t first, int64_t count) const {
    return less(graph_.with_scalar("BitwiseXor", bytes(first, count), 128), 128);
  }
  // Numbers of so many `bits`. Each `run` of bytes gives all its lowest, then the next, and so on.
  ValueId fields(int64_t first, int64_t count, int bits, int64_t run) const {
    Shape places;
    for (int shift = 0; shift < 8; shift += bits) places.push_back(int64_t{1} << shift);
    return rows(graph_.with_scalar("BitwiseAnd", by_runs("Div", first, count, run, places), (1 << bits) - 1));
  }
  // Base-3 digits, from the highest down, of bytes that are fractions of 256.
  ValueId trits(int64_t first, int64_t count, const Shape& powers) const {
    const ValueId rest = graph_.with_scalar("BitwiseAnd", by_runs("Mul", first, count, count, powers), 255);
    return rows(graph_.with_scalar("Div", graph_.with_scalar("Mul", rest, 3), 256));
  }
  ValueId real(int64_t first, DType dtype = DType::kF16) const {
    const DType word = dtype == DType::kF16 ? DType::kU16 : DType::kU32;
    const auto byte = [&](int index) { return graph_.cast(bytes(first + index, 1), word); };
    ValueId bits = byte(dtype_bits(dtype) / 8 - 1);
    for (int index = dtype_bits(dtype) / 8 - 1; index-- > 0;) bits = joined(byte(index), bits, 8);
    return graph_.widen(graph_.add("BitCast", {bits}, {{"to", static_cast<int64_t>(dtype)}}));
  }

  ValueId joined(ValueId low, ValueId high, int shift) const {
    return graph_.add("Add", {low, graph_.with_scalar("Mul", high, 1 << shift)});
  }
  ValueId less(ValueId numbers, int offset) const { return graph_.with_scalar("Sub", numbers, offset); }
  ValueId side_by_side(std::vector<ValueId> parts) const { return graph_.concat(std::move(parts), 1); }
  ValueId part(ValueId numbers, int64_t first, int64_t count) const {
    return graph_.slice(numbers, 1, first, first + count);
  }
  ValueId looked_up(const std::vector<double>& levels, ValueId codes) const {
    return graph_.add("Gather", {level_table(graph_, levels), codes});
  }
  // Each of `shared` meets an equal share of the numbers, in float32.
  ValueId apply(std::string_view op, ValueId numbers, ValueId shared) const {
    const int64_t groups = graph_.fixed_size(shared, 1);
    const ValueId grouped = graph_.reshape_to(graph_.cast(numbers, DType::kF32),
                                              {0, groups, graph_.fixed_size(numbers, 1) / groups});
    return rows(graph_.add(op, {grouped, graph_.unsqueeze(graph_.cast(shared, DType::kF32), {2})}));
  }
  ValueId times(ValueId numbers, ValueId scales) const { return apply("Mul", numbers, scales); }

 private:
  ValueId rows(ValueId numbers) const { return graph_.add("Flatten", {numbers}, {{"axis", int64_t{1}}}); }
  ValueId by_runs(std::string_view op, int64_t first, int64_t count, int64_t run,
                  const Shape& operands) const {
    return graph_.add(op, {graph_.reshape_to(bytes(first, count), {0, count / run, 1, run}),
                           graph_.constant(from_ints(DType::kI32, {std::ssize(operands), 1}, operands))});
  }

  Composer& graph_;
  ValueId bytes_;
};

ValueId nibbles(const Blocks& b, int64_t first) { return b.fields(first, 16, 4, 16); }
ValueId five_bits(const Blocks& b, int64_t first) {
  return b.joined(nibbles(b, first + 4), b.fields(first, 4, 1, 1), 4);
}

// The K formats with offsets have a scale and an offset for each group, which are scaled in turn.
ValueId with_offsets(const Blocks& b, ValueId codes, ValueId scales, ValueId offsets, int64_t halves) {
  return b.apply("Sub", b.times(codes, b.times(scales, b.real(halves))),
                 b.times(offsets, b.real(halves + 2)));
}

// Q4_K and Q5_K keep eight six-bit scales and as many offsets in twelve bytes.
ValueId with_six_bit_offsets(const Blocks& b, ValueId codes) {
  const auto eight = [&](int64_t which) {
    const ValueId pairs = b.fields(4 + 4 * which, 4, 2, 4);
    const ValueId first = b.joined(b.part(b.fields(4 + 4 * which, 4, 4, 4), 0, 4), b.part(pairs, 8, 4), 4);
    const ValueId last = b.joined(b.part(b.fields(12, 4, 4, 4), 4 * which, 4), b.part(pairs, 12, 4), 4);
    return b.side_by_side({first, last});
  };
  return with_offsets(b, codes, eight(0), eight(1), 0);
}

ValueId nonlinear_levels(const Blocks& b, ValueId codes) {
  return b.looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, codes);
}

// E2M1 numbers, doubled, times the halves of the scales that `scale_of` gives for a byte.
ValueId scaled_fp4(const Blocks& b, ValueId codes, ValueId scale_bytes, double (*scale_of)(int)) {
  std::vector<double> halves(256);
  for (int byte = 0; byte < 256; ++byte) halves[byte] = scale_of(byte) / 2;
  return b.times(b.looked_up(with_sign_bit({0, 1, 2, 3, 4, 6, 8, 12}), codes),
                 b.looked_up(halves, scale_bytes));
}

// E4M3 without its sign, and with 0 for NaN.
double nvfp4_scale(int byte) {
  const int exponent = byte / 8 % 16;
  if (byte == 127) return 0;
  return exponent == 0 ? std::ldexp(byte % 8, -9) : std::ldexp(8 + byte % 8, exponent - 10);
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  ValueId (*decode)(const Blocks&);
};

constexpr BlockFormat kBlockFormats[] = {
    {"gguf:q1_0", 128, 18,
     [](const Blocks& b) {
       return b.times(b.looked_up({-1, 1}, b.fields(2, 16, 1, 1)), b.real(0));
     }},
    {"gguf:q2_0", 64, 18,
     [](const Blocks& b) { return b.times(b.less(b.fields(2, 16, 2, 1), 1), b.real(0)); }},
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return b.times(b.less(nibbles(b, 2), 8), b.real(0)); }},
    {"gguf:q4_1", 32, 20,
     [](const Blocks& b) { return b.apply("Add", b.times(nibbles(b, 4), b.real(0)), b.real(2)); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return b.times(b.less(five_bits(b, 2), 16), b.real(0)); }},
    {"gguf:q5_1", 32, 24,
     [](const Blocks& b) { return b.apply("Add", b.times(five_bits(b, 4), b.real(0)), b.real(2)); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.times(b.signed_bytes(2, 32), b.real(0)); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.times(b.signed_bytes(4, 32), b.real(0)); }},
    {"gguf:q2_k", 256, 84,
     [](const Blocks& b) {
       const ValueId pairs = b.fields(0, 16, 4, 16);
       return with_offsets(b, b.fields(16, 64, 2, 32), b.part(pairs, 0, 16), b.part(pairs, 16, 16), 80);
     }},
    {"gguf:q3_k", 256, 110,
     [](const Blocks& b) {
       const ValueId codes = b.joined(b.fields(32, 64, 2, 32), b.fields(0, 32, 1, 32), 2);
       const ValueId scales = b.joined(b.fields(96, 8, 4, 8), b.fields(104, 4, 2, 4), 4);
       return b.times(b.less(codes, 4), b.times(b.less(scales, 32), b.real(108)));
     }},
    {"gguf:q4_k", 256, 144,
     [](const Blocks& b) { return with_six_bit_offsets(b, b.fields(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& b) {
       return with_six_bit_offsets(b, b.joined(b.fields(48, 128, 4, 32), b.fields(16, 32, 1, 32), 4));
     }},
    {"gguf:q6_k", 256, 210,
     [](const Blocks& b) {
       const ValueId codes = b.joined(b.fields(0, 128, 4, 64), b.fields(128, 64, 2, 32), 4);
       return b.times(b.less(codes, 32), b.times(b.signed_bytes(192, 16), b.real(208)));
     }},
    {"gguf:q8_k", 256, 292,
     [](const Blocks& b) { return b.times(b.signed_bytes(4, 256), b.real(0, DType::kF32)); }},
    {"gguf:iq4_nl", 32, 18,
     [](const Blocks& b) { return b.times(nonlinear_levels(b, nibbles(b, 2)), b.real(0)); }},
    {"gguf:iq4_xs", 256, 136,
     [](const Blocks& b) {
       const ValueId scales = b.joined(b.fields(4, 4, 4, 1), b.fields(2, 2, 2, 1), 4);
       return b.times(nonlinear_levels(b, b.fields(8, 128, 4, 16)), b.times(b.less(scales, 32), b.real(0)));
     }},
    {"gguf:tq1_0", 256, 54,
     [](const Blocks& b) {
       const Shape five{1, 3, 9, 27, 81};
       const ValueId codes =
           b.side_by_side({b.trits(0, 32, five), b.trits(32, 16, five), b.trits(48, 4, {1, 3, 9, 27})});
       return b.times(b.less(codes, 1), b.real(52));
     }},
    {"gguf:tq2_0", 256, 66,
     [](const Blocks& b) { return b.times(b.less(b.fields(0, 64, 2, 32), 1), b.real(64)); }},
    {"gguf:mxfp4", 32, 17,
     [](const Blocks& b) {
       return scaled_fp4(b, nibbles(b, 1), b.bytes(0, 1),
                         [](int byte) { return std::ldexp(1.0, byte - 127); });
     }},
    {"gguf:nvfp4", 64, 36,
     [](const Blocks& b) { return scaled_fp4(b, b.fields(4, 32, 4, 8), b.bytes(0, 4), nvfp4_scale); }},
};

// Widened at once, since folding leaves alone what would grow fourfold.
ValueId packed_bytes(Lowering& node, int input, int64_t count) {
  node.require(node.dtype(node.input(input)) == DType::kU8, "input {} must be uint8", input);
  const ValueId flat = node.reshape_to(node.input(input), {-1});
  return node.cast(expect_shape(node, flat, "the packed bytes", flat, {node.list({count})}), DType::kI32);
}

void lower_dequantize_packed(Lowering& node) {
  const std::string name = node.text("format");
  const auto* format = std::ranges::find(kBlockFormats, name, &BlockFormat::name);
  if (format == std::end(kBlockFormats))
    node.refuse("the format '{}' is not supported; use one without a codebook, such as gguf:q4_k", name);
  const Shape sizes = node.integers("shape");
  node.require(!sizes.empty() && std::ranges::min(sizes) >= 0 && sizes.back() % format->elements == 0,
               "the shape's last size must be a multiple of {}, and none may be negative", format->elements);
  const DType dtype = node.type("output_dtype", DType::kF32);
  node.require(is_float(dtype) && dtype_bits(dtype) >= 16, "output_dtype must be a float of 16 bits or more");
  const int64_t blocks = element_count(sizes) / format->elements;
  const ValueId bytes = node.reshape(packed_bytes(node, 0, checked_mul(blocks, format->bytes)),
                                     node.list({blocks, format->bytes}));
  node.result(node.cast(node.reshape(format->decode({node, bytes}), node.list(sizes)), dtype));
}

std::vector<double> bitsandbytes_levels(const Lowering& node) {
  const int64_t type = node.integer("quant_type");
  node.require(type == 0 || type == 1, "quant_type must be 0 (FP4) or 1 (NF4)");
  if (type == 0) return with_sign_bit({0, 1. / 192, 2. / 3, 1, 1. / 3, 1. / 2, 1. / 6, 1. / 4});
  // Quantiles of the normal distribution, from https://arxiv.org/abs/2305.14314.
  return {-1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
          0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};
}

// The blocks run through the whole matrix [N, K], and a byte has its first element in its high half.
void lower_matmul_bnb4(Lowering& node) {
  const int64_t rows = node.integer("N");
  const int64_t length = node.integer("K");
  const int64_t block = node.integer("block_size");
  node.require(rows > 0 && length > 0 && block > 0 && block % 2 == 0,
               "K and N must be positive, and block_size positive and even");
  const int64_t count = checked_mul(rows, length);
  const ValueId bytes = packed_bytes(node, 1, ceil_div(count, int64_t{2}));
  const ValueId scales = node.widen(node.reshape_to(node.input(2), {-1}));
  const ValueId checked = expect_shape(node, scales, "absmax", scales, {node.list({ceil_div(count, block)})});

  const std::vector<double> levels = bitsandbytes_levels(node);
  std::vector<double> pairs;
  for (int byte = 0; byte < 256; ++byte) pairs.insert(pairs.end(), {levels[byte / 16], levels[byte % 16]});
  const int64_t block_bytes = ceil_div(std::min(block, count), int64_t{2});
  const int64_t lacking = ceil_div(count, block) * block_bytes - ceil_div(count, int64_t{2});
  const ValueId blocks =
      node.reshape_to(node.add("Pad", {bytes, node.list({0, lacking})}), {-1, block_bytes});
  const ValueId units =
      node.add("Gather", {node.constant(from_doubles(DType::kF32, {256, 2}, pairs)), blocks});
  const ValueId all = node.reshape_to(node.add("Mul", {units, node.unsqueeze(checked, {1, 2})}), {-1});
  ValueId weights = node.reshape_to(node.slice(all, 0, 0, count), {rows, length});
  if (node.flag("transB", true)) weights = node.transpose(weights, {1, 0});
  node.result(node.cast(node.add("MatMul", {node.widen(node.input(0)), weights}), node.dtype(node.input(0))));
}

}  // namespace

std::vector<LoweringDef> block_format_lowerings() {
  return {
      {"DequantizePacked", "format output_dtype shape", lower_dequantize_packed,
       "No IQ1, IQ2 or IQ3 format. Constant weights stay packed in the file, and are floats in memory."},
      {"MatMulBnb4", "K N block_size quant_type training_mode transB", lower_matmul_bnb4,
       "Constant weights stay packed in the file, and are floats in memory.", kMicrosoftDomain},
  };
}

}  // namespace npurt::onnx
