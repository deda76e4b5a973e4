#include "micro_kernel_case.h"

#include <algorithm>
#include <array>
#include <random>

#include "backends/cpu/gemm/simd/int8_panels.h"
#include "backends/cpu/gemm/simd/weight_only_panels.h"
#include "backends/gguf_rows.h"
#include "base/checked.h"
#include "formats/element.h"

namespace npurt::cpu {
namespace {

// The depths that share a scale.
constexpr int64_t kCaseGroup = 32;

// Floats are quarters, and integers have the whole range of their bits but for the lowest signed number.
Tensor random_matrix(DType dtype, int bits, int quarters, const Shape& sizes, std::mt19937& random) {
  const bool is_unsigned = dtype == DType::kU8 || dtype == DType::kU4;
  const int most = is_float(dtype) ? quarters : (1 << (is_unsigned ? bits : bits - 1)) - 1;
  std::uniform_int_distribution<int> draw(is_unsigned ? 0 : -most, most);
  std::vector<double> numbers(element_count(sizes));
  for (double& number : numbers) number = draw(random) * (is_float(dtype) ? 0.25 : 1);
  return from_doubles(dtype, sizes, numbers);
}

int weight_bits(DType dtype, DotForm form) {
  return form == DotForm::kQuads ? 6 : (form == DotForm::kPairs ? 7 : dtype_bits(dtype));
}

}  // namespace

std::vector<DotForm> dot_forms(const MicroKernel& kernel) {
  if (kernel.tile.int8_product == nullptr) return {DotForm::kWidened};
  if (kernel.tile.has_dot_instruction) return {DotForm::kInstruction};
  return {DotForm::kQuads, DotForm::kPairs, DotForm::kWidened};
}

std::string_view weight_name(const MicroKernel& kernel) {
  return kernel.types.blocks ? format_of(*kernel.types.blocks).name : dtype_name(kernel.types.b);
}

MicroKernelCase::MicroKernelCase(const MicroKernel& kernel, DotForm form, Sizes sizes)
    : kernel_(kernel),
      form_(form),
      sizes_{sizes.rows,
             round_up(sizes.depth, kernel.types.blocks ? format_of(*kernel.types.blocks).depth() : 1),
             sizes.panels},
      stride_(round_up(sizes_.depth, 64)),
      groups_(ceil_div(sizes_.depth, kCaseGroup)),
      c_(Tensor::allocate(kernel.types.c, {sizes.panels, sizes.rows, 16})) {
  std::mt19937 random(1);
  // A float16 sum of kFloat16Terms products is exact up to 2048 sixteenths.
  const int quarters = kernel.tile.half_product != nullptr ? 5 : 16;
  a_ = random_matrix(kernel.types.a, 8, quarters, {sizes.rows, stride_}, random);
  if (kernel.types.blocks) {
    prepare_blocks();
    return;
  }
  for (int64_t i = 0; i < a_.count(); ++i) {
    if (i % stride_ >= sizes.depth) store_double(a_.dtype, a_.data, i, 0);
  }
  packed_a_ = Tensor::copy_of(a_.dtype, a_.shape, a_.bytes());
  if (kernel.tile.reorder_row != nullptr) kernel.tile.reorder_row(packed_a_.as<uint8_t>(), a_.count());

  b_ = random_matrix(kernel.types.b, weight_bits(kernel.types.b, form), quarters,
                     {sizes.depth, sizes.panels * 16}, random);
  Layout layout{{1}, {0}, {1, 16}};
  if (kernel.tile.packed_depths > 1) layout.push_back({0, kernel.tile.packed_depths});
  packed_b_ = store_as(b_, describe(b_.dtype, b_.shape, layout));
  panel_bytes_ = storage_bytes(packed_b_.desc) / sizes.panels;

  const int64_t unit = kernel.tile.int8_product != nullptr ? kStepDepth : 1;
  for (int64_t row = 0; row < sizes.rows; ++row) row_offsets_.push_back(row * stride_ / unit);
  for (int64_t k = 0; k * unit < sizes.depth; ++k) depth_offsets_.push_back(k);
  if (kernel.tile.weight_only_product != nullptr) prepare_weight_only();
  if (kernel.tile.half_product != nullptr) prepare_half();
  if (kernel.tile.scratch_bytes != nullptr) {
    scratch_.reserve(kernel.tile.scratch_bytes(sizes.rows, sizes.depth));
    std::fill_n(scratch_.data(), scratch_.size(), std::byte{0xff});  // NaN, to a tile that relies on it.
  }
}

void MicroKernelCase::prepare_half() {
  const StoredTensor panels = store_as(from_doubles(DType::kF32, b_.shape, to_doubles(b_)),
                                       describe(DType::kF32, b_.shape, {{1}, {0}, {1, 16}}));
  half_b_.emplace(kernel_, HalfWeights::Source{reinterpret_cast<const float*>(panels.data), sizes_.depth * 16,
                                               sizes_.panels, sizes_.depth});
}

void MicroKernelCase::prepare_blocks() {
  const RegisterTile& tile = kernel_.tile;
  // Small enough for sums of Q6_K to stay exact.
  for (int64_t i = 0; format_of(*kernel_.types.blocks).runs > 1 && i < a_.count(); ++i)
    a_.as<int8_t>()[i] /= 8;
  for (int64_t i = 0; i < sizes_.rows * groups_; ++i) row_scales_.push_back(i % 3 == 1 ? 2 : 1);
  packed_a_ = Tensor::allocate(DType::kU8, {sizes_.rows, groups_, tile.packed_run_bytes});
  for (int64_t row = 0; row < sizes_.rows; ++row) {
    const int64_t first = row - row % tile.rows;
    tile.pack_row(a_.as<int8_t>() + row * stride_, &row_scales_[row * groups_], groups_,
                  packed_a_.data + (first * groups_ + row - first) * tile.packed_run_bytes,
                  std::min(tile.rows, sizes_.rows - first) * tile.packed_run_bytes);
  }

  const GgufRows weights(*kernel_.types.blocks, sizes_.panels * 16, sizes_.depth, 1);
  const int64_t row_bytes = std::ssize(weights.bytes) / weights.rows;
  panel_bytes_ = 16 * row_bytes;
  const Tensor panels = Tensor::allocate(DType::kU8, {sizes_.panels, panel_bytes_});
  b_ = Tensor::allocate(DType::kF32, {sizes_.depth, weights.rows});
  for (int64_t column = 0; column < weights.rows; ++column) {
    store_column(weights.type, weights.stored().bytes.data() + column * row_bytes, sizes_.depth,
                 panels.data + column / 16 * panel_bytes_, column % 16);
    for (int64_t k = 0; k < sizes_.depth; ++k)
      b_.as<float>()[k * weights.rows + column] = weights.at(column, k);
  }
  packed_b_ = as_stored(panels);
}

bool MicroKernelCase::is_blockwise() const {
  return kernel_.tile.weight_only_product != nullptr && a_.dtype == DType::kI8;
}

void MicroKernelCase::prepare_weight_only() {
  for (int64_t i = 0; i < sizes_.panels * groups_ * 16; ++i) {
    scales_.push_back(i % 3 == 0 ? 0.5F : 1);
    zero_points_.push_back(static_cast<float>(is_float(b_.dtype) ? 0 : i % 5) + kernel_.tile.level_offset);
  }
  if (!is_blockwise()) return;
  for (int64_t i = 0; i < sizes_.rows * groups_; ++i) row_scales_.push_back(i % 3 == 1 ? 2 : 1);
  row_sums_.resize(row_scales_.size());
  for (int64_t row = 0; row < sizes_.rows; ++row) {
    for (int64_t k = 0; k < sizes_.depth; ++k)
      row_sums_[row * groups_ + k / kCaseGroup] += a_.as<int8_t>()[row * stride_ + k];
  }
}

void MicroKernelCase::run() {
  if (kernel_.tile.float_product != nullptr || half_b_) run_float();
  if (kernel_.tile.int8_product != nullptr) run_int8();
  if (kernel_.tile.weight_only_product != nullptr) run_weight_only();
}

void MicroKernelCase::run_float() {
  const ProductArgs args{.a = packed_a_.as<float>(),
                         .rows = row_offsets_.data(),
                         .row_count = sizes_.rows,
                         .depths = depth_offsets_.data(),
                         .depth = sizes_.depth,
                         .b = reinterpret_cast<const float*>(packed_b_.data),
                         .b_panel_stride = sizes_.depth * 16,
                         .panels = sizes_.panels,
                         .out = {{c_.as<float>(), 16, sizes_.rows * 16}},
                         .depths_in_runs = true};
  if (half_b_) return kernel_.tile.half_product(args, half_b_->from(0, 0), scratch_.data());
  kernel_.tile.float_product(args);
}

void MicroKernelCase::run_int8() {
  static constexpr std::array<int32_t, 16> kZeros{};
  Int8ProductArgs args{.a = packed_a_.as<uint8_t>(),
                       .rows = row_offsets_.data(),
                       .row_count = sizes_.rows,
                       .steps = depth_offsets_.data(),
                       .step_count = std::ssize(depth_offsets_),
                       .b_panel_stride = panel_bytes_,
                       .form = form_,
                       .start = {kZeros.data()},
                       .scratch = scratch_.data()};
  for (int64_t panel = 0; panel < sizes_.panels; panel += args.panels) {
    args.panels = kernel_.tile.panels_at_once(sizes_.panels - panel);
    args.ahead = args.b = reinterpret_cast<const int8_t*>(packed_b_.data) + panel * panel_bytes_;
    args.sums = c_.as<int32_t>() + panel * sizes_.rows * 16;
    kernel_.tile.int8_product(args);
  }
}

void MicroKernelCase::run_weight_only() {
  const ActivationRows rows{packed_a_.data,  std::ssize(packed_a_.bytes()) / sizes_.rows,
                            sizes_.rows,     kCaseGroup,
                            groups_,         row_scales_.data(),
                            row_sums_.data()};
  for (int64_t panel = 0; panel < sizes_.panels; ++panel) {
    const int64_t first = scales_.empty() ? 0 : panel * groups_ * 16;
    kernel_.tile.weight_only_product(rows,
                                     {packed_b_.data + panel * panel_bytes_, panel_bytes_, sizes_.depth,
                                      kCaseGroup, scales_.data() + first, zero_points_.data() + first, 16},
                                     {{c_.as<float>() + panel * sizes_.rows * 16, 16}});
  }
}

std::vector<double> MicroKernelCase::results() const { return to_doubles(c_); }

std::vector<double> MicroKernelCase::expected() const {
  const std::vector<double> a = to_doubles(a_);
  const std::vector<double> b = to_doubles(b_);
  std::vector<double> c(c_.count());
  for (int64_t i = 0; i < std::ssize(c); ++i) {
    const int64_t panel = i / 16 / sizes_.rows;
    const int64_t row = i / 16 % sizes_.rows;
    for (int64_t k = 0; k < sizes_.depth; ++k) {
      double weight = b[(k * sizes_.panels + panel) * 16 + i % 16];
      if (const int64_t at = (panel * groups_ + k / kCaseGroup) * 16 + i % 16; !scales_.empty())
        weight = (weight - (zero_points_[at] - kernel_.tile.level_offset)) * scales_[at];
      c[i] +=
          a[row * stride_ + k] * (is_blockwise() ? row_scales_[row * groups_ + k / kCaseGroup] : 1) * weight;
    }
  }
  return c;
}

}  // namespace npurt::cpu
