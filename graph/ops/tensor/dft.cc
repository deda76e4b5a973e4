// DFT and MelWeightMatrix, as in the newest ONNX.
#include "graph/ops/tensor/dft.h"

#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <unsupported/Eigen/FFT>

#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/ops/doubles.h"
#include "graph/ops/iteration.h"
#include "graph/ops/operand_checks.h"
#include "graph/ops/rule_parts.h"

namespace npurt {
namespace {

using Complex = std::complex<double>;

Dim single_integer(const RuleContext& context, int input, std::string_view role) {
  const Dims numbers = context.contents(input);
  context.require(numbers.size() == 1, "{} must be a single number", role);
  return numbers[0];
}

void dft_rule(RuleContext& context) {
  require_floats(context, {0});
  ShapeEnv& env = context.env();
  Dims dims = context.dims(0);
  const int rank = context.rank(0);
  context.set_rank(0, rank);
  const int axis =
      context.wrap_axis(context.has(2) ? env.fix(single_integer(context, 2, "the axis")) : -2, rank);
  context.require(
      axis < rank - 1 && env.expect_at_least(dims.back(), 1) && env.expect_at_least(2, dims.back()),
      "the last axis must hold a real number or a complex one, and cannot be transformed");
  const bool onesided = context.attributes().integer("onesided") != 0;
  const bool to_real = onesided && context.attributes().integer("inverse") != 0;
  const Dim length = context.has(1) ? single_integer(context, 1, "dft_length")
                                    : (to_real ? (dims[axis] - 1) * 2 : dims[axis]);
  context.require(env.expect_at_least(length, 1) && env.expect_at_least(Dim::kMaxSymbol, length),
                  "the transform's length must be from 1 to {}", Dim::kMaxSymbol);
  dims[axis] = onesided && !to_real ? floor_div(length, 2) + 1 : length;
  dims.back() = to_real ? 1 : 2;
  context.set_dims(0, std::move(dims));
  context.set_parameters(DftParameters{axis, length});
}

// Transforms lines of one length. Short ones are summed as in the definition, whose factors carry rounding
// errors. An FFT's exact 1 and i let a constant frame cancel to exactly 0, and vocoders export its
// phase as Atan(imaginary / real), which would be NaN.
class Transform {
 public:
  Transform(int64_t length, bool inverse) : length_(length), inverse_(inverse) {
    if (length > kLongestSummedDft) return;
    const double turn = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
    const double scale = inverse ? 1 / static_cast<double>(length) : 1;
    for (int64_t k = 0; k < length; ++k) {
      for (int64_t n = 0; n < length; ++n)
        factors_.push_back(std::polar(scale, turn * static_cast<double>(k * n)));
    }
  }

  // At least the first `count` bins.
  std::vector<Complex> operator()(const std::vector<Complex>& signal, int64_t count) {
    std::vector<Complex> result(length_);
    if (factors_.empty()) {
      inverse_ ? fft_.inv(result.data(), signal.data(), length_)
               : fft_.fwd(result.data(), signal.data(), length_);
      return result;
    }
    for (int64_t k = 0; k < count; ++k) {
      result[k] = std::inner_product(signal.begin(), signal.end(), factors_.begin() + k * length_, Complex());
    }
    return result;
  }

 private:
  int64_t length_;
  bool inverse_;
  std::vector<Complex> factors_;
  Eigen::FFT<double> fft_;
};

void dft_reference(const ReferenceArgs& args) {
  const Shape& in_sizes = args.inputs[0].shape;
  const Shape& out_sizes = args.outputs[0].shape;
  const auto& parameters = args.parameters.as<DftParameters>();
  const AroundAxis in{std::span(in_sizes).first(in_sizes.size() - 1), parameters.axis};
  const AroundAxis out{std::span(out_sizes).first(out_sizes.size() - 1), parameters.axis};
  const int64_t length = parameters.length.evaluate(args.symbols);
  const bool inverse = args.attributes.integer("inverse") != 0;
  const bool to_real = out_sizes.back() == 1;
  const int64_t given = std::min(in.size, to_real ? length / 2 + 1 : length);
  const std::vector<double> x = to_doubles(args.inputs[0]);
  std::vector<double> y(args.outputs[0].count());
  Transform transform(length, inverse);
  for (int64_t line = 0; line < out.outer * out.inner; ++line) {
    poll_stop();
    std::vector<Complex> signal(length);
    for (int64_t i = 0; i < given; ++i) {
      const int64_t at = in.at(line / out.inner, i, line % out.inner);
      signal[i] = in_sizes.back() == 2 ? Complex(x[2 * at], x[2 * at + 1]) : x[at];
      if (to_real && i > 0) signal[length - i] = std::conj(signal[i]);
    }
    const std::vector<Complex> result = transform(signal, out.size);
    for (int64_t i = 0; i < out.size; ++i) {
      double* number = &y[out.at(line / out.inner, i, line % out.inner) * out_sizes.back()];
      number[0] = result[i].real();
      if (!to_real) number[1] = result[i].imag();
    }
  }
  store_doubles(args.outputs[0], y);
}

// The result is float64.
void mel_weight_matrix_rule(RuleContext& context) {
  context.set_dtype(0, DType::kF64);
  context.set_rank(0, 2);
  for (int input = 0; input < context.input_count(); ++input) require_one_element(context, input);
  context.set_dims(0, {floor_div(single_integer(context, 1, "dft_length"), 2) + 1,
                       single_integer(context, 0, "num_mel_bins")});
}

// The spectrum's bins at which the triangular filters start, peak and end.
std::vector<int64_t> mel_edges(const ReferenceArgs& args) {
  const auto number = [&](int input) { return to_doubles(args.inputs[input])[0]; };
  const auto to_mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double lowest = to_mel(number(3));
  const int64_t count = args.outputs[0].shape[1] + 2;
  const double step = (to_mel(number(4)) - lowest) / static_cast<double>(count);
  std::vector<int64_t> edges;
  for (int64_t i = 0; i < count; ++i) {
    const double hertz = 700 * (std::pow(10, (lowest + static_cast<double>(i) * step) / 2595) - 1);
    const double bin = std::floor((number(1) + 1) * hertz / number(2));
    if (!(step >= 0 && bin >= 0 && bin < static_cast<double>(args.outputs[0].shape[0]))) {
      fail(ErrorCode::kInvalidArgument, "the edges must rise from 0 to at most half the sample rate");
    }
    edges.push_back(static_cast<int64_t>(bin));
  }
  return edges;
}

void mel_weight_matrix_reference(const ReferenceArgs& args) {
  const std::vector<int64_t> edges = mel_edges(args);
  const int64_t filters = args.outputs[0].shape[1];
  fill_zeros(args.outputs[0]);
  for (int64_t filter = 0; filter < filters; ++filter) {
    const int64_t peak = edges[filter + 1];
    for (int64_t bin = edges[filter]; bin <= edges[filter + 2]; ++bin) {
      const int64_t foot = edges[bin < peak ? filter : filter + 2];
      args.outputs[0].as<double>()[bin * filters + filter] =
          bin == peak
              ? 1
              : static_cast<double>(std::abs(bin - foot)) / static_cast<double>(std::abs(peak - foot));
    }
  }
}

}  // namespace

std::vector<OpDef> dft_ops() {
  return {
      {.name = "DFT",
       .max_inputs = 3,
       .roles = {kDataInput, kParameterInput, kParameterInput},
       .defaults = {{"inverse", int64_t{0}}, {"onesided", int64_t{0}}},
       .rule = dft_rule,
       .reference = dft_reference},
      {.name = "MelWeightMatrix",
       .min_inputs = 5,
       .max_inputs = 5,
       .rule = mel_weight_matrix_rule,
       .reference = mel_weight_matrix_reference},
  };
}

}  // namespace npurt
