// From int32 sums to stored results, with the roundings of the reference and of the DVM.
#pragma once

#include "backends/cuda/integer/integer_product.h"
#include "backends/simt/memory_access.h"

namespace npurt::cuda {

NPURT_SIMT int input_zero_point(const IntegerProduct& product) {
  if (product.input_zero_point == nullptr) return 0;
  return static_cast<int>(simt::load_element(product.window.type, product.input_zero_point));
}

NPURT_SIMT int weight_zero_point(const IntegerProduct& product, Long column) {
  const ColumnNumbers& points = product.weight_zero_points;
  return points.data == nullptr ? 0 : static_cast<signed char>(points.data[column * points.stride]);
}

// Takes kLanes sums at a time, which are neighbouring columns or else pixels of one column.
class IntegerOutput {
 public:
  // `count` lanes hold sums.
  NPURT_SIMT IntegerOutput(const IntegerProduct& product, Long column, int count, bool lanes_are_columns,
                           bool is_aligned)
      : product_(product),
        count_(count),
        stride_(lanes_are_columns ? 1 : product.output_pixel),
        spread_(is_aligned ? simt::Spread::kAlignedRun : simt::Spread::kStrided),
        bias_(load_numbers(product.bias, column, lanes_are_columns)),
        scales_(load_numbers(product.scales, column, lanes_are_columns)) {}

  // `index` is that of the first result.
  NPURT_SIMT void store(Long index, const simt::Word (&sums)[simt::kLanes]) const {
    using namespace simt;
    Lanes results;
    NPURT_UNROLL for (int i = 0; i < kLanes; ++i) results.words[i] =
        sums[i] + (product_.has_float_bias ? 0 : bias_.words[i]);
    const Type type = product_.output_type;
    if (product_.scales.data != nullptr) {
      float values[kLanes];
      NPURT_UNROLL for (int i = 0; i < kLanes; ++i) {
        values[i] = static_cast<float>(static_cast<int>(results.words[i])) * as_float(scales_.words[i]);
        if (product_.has_float_bias) values[i] += as_float(bias_.words[i]);
      }
#pragma unroll 1
      for (int step = 0; step < product_.requantization.count; ++step)
        apply(product_.requantization.steps[step], index, values);
      NPURT_UNROLL for (int i = 0; i < kLanes; ++i) results.words[i] =
          is_byte(type) ? static_cast<int>(values[i]) : as_word(values[i]);
    }
    store_lanes(type, spread_, product_.window.output + index * bytes_of(type), stride_, count_, results);
  }

 private:
  NPURT_SIMT simt::Lanes load_numbers(const ColumnNumbers& numbers, Long column,
                                      bool lanes_are_columns) const {
    using simt::Spread;
    if (numbers.data == nullptr) return {};
    return simt::load_as<simt::Type::kWord>(
        lanes_are_columns && numbers.stride != 0 ? spread_ : Spread::kSame,
        numbers.data + column * numbers.stride * sizeof(float), 1, count_);
  }

  NPURT_SIMT void apply(const Requantization::Step& step, Long index, float (&values)[simt::kLanes]) const {
    using namespace simt;
    using Kind = Requantization::Op;
    const auto map = [&](const auto& function) {
      NPURT_UNROLL for (float& value : values) value = function(value);
    };
    const float number = step.number;
    switch (step.op) {
      case Kind::kAdd:
        return map([&](float x) { return x + number; });
      case Kind::kMul:
        return map([&](float x) { return x * number; });
      case Kind::kDiv:
        return map([&](float x) { return x / number; });
      case Kind::kMax:
        return map([&](float x) { return maximum(x, number); });
      case Kind::kMin:
        return map([&](float x) { return minimum(x, number); });
      case Kind::kRound:
        return map([](float x) { return rintf(x); });
      case Kind::kToInt8:
      case Kind::kToUint8: {
        const float least = step.op == Kind::kToInt8 ? -128 : 0;
        // Adding 0 turns -0 into 0.
        return map([&](float x) { return x != x ? 0 : truncf(fminf(fmaxf(x, least), least + 255)) + 0.0F; });
      }
      case Kind::kAddResidual: {
        const Requantization& chain = product_.requantization;
        const Type type = chain.residual_type;
        const Lanes lanes =
            load_lanes(type, spread_, chain.residual + index * bytes_of(type), stride_, count_);
        NPURT_UNROLL for (int i = 0; i < kLanes; ++i) {
          const float element =
              is_byte(type) ? static_cast<float>(static_cast<int>(lanes.words[i])) : as_float(lanes.words[i]);
          values[i] += (element - chain.residual_zero_point) * chain.residual_scale;
        }
      }
    }
  }

  const IntegerProduct& product_;
  int count_;
  Long stride_;
  simt::Spread spread_;
  simt::Lanes bias_;
  simt::Lanes scales_;
};

}  // namespace npurt::cuda
