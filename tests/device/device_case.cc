#include "device/device_case.h"

#include <doctest/doctest.h>

#include <cmath>

#include "base/error.h"
#include "formats/element.h"

namespace npurt {
namespace {

// Infinite where the NaNs or the infinities differ.
double relative_error(const Tensor& got, const Tensor& expected) {
  REQUIRE(got.shape == expected.shape);
  const std::vector<double> numbers = to_doubles(got);
  const std::vector<double> wanted = to_doubles(expected);
  double largest = 1e-30;
  double error = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i]) && std::isfinite(numbers[i])) {
      largest = std::max(largest, std::abs(wanted[i]));
      error = std::max(error, std::abs(numbers[i] - wanted[i]));
    } else if (numbers[i] != wanted[i] && !(std::isnan(numbers[i]) && std::isnan(wanted[i]))) {
      return kInfinity;
    }
  }
  return error / largest;
}

}  // namespace

ValueId DeviceCase::linear(ValueId x, int64_t columns) {
  const int64_t depth = graph.dims(x).back().constant();
  return op("Add", {op("MatMul", {x, scaled_weights({depth, columns}, depth)}), weights({columns})});
}

ValueId DeviceCase::conv(ValueId x, int64_t channels, int64_t kernel, int64_t stride) {
  const int64_t taken = graph.dims(x)[1].constant();
  return op(
      "Conv",
      {x, scaled_weights({channels, taken, kernel, kernel}, taken * kernel * kernel), weights({channels})},
      {{"pads", Shape(4, (kernel - 1) / 2)}, {"strides", Shape(2, stride)}});
}

std::string DeviceCase::steps() const {
  std::string text;
  for (const KernelReport& step : report_plan(*model({tested_device()})).kernels) {
    if (step.at_bind) continue;
    text += fmt::format("{}{}{}", text.empty() ? "" : " ",
                        step.device == "cpu" && step.kernel != "download" ? "cpu:" : "", step.kernel);
  }
  return text;
}

void DeviceCase::check_in(Precision precision, double tolerance) const {
  INFO("in ", std::string(precision_name(precision)));
  const std::vector<Tensor> wanted = expected(inputs);
  Session session(model({.device = tested_device(), .precision = precision}), 2);
  for (int run = 0; run < 2; ++run) {
    session.run(inputs);
    for (size_t i = 0; i < wanted.size(); ++i)
      CHECK_MESSAGE(relative_error(session.output(i), wanted[i]) <= tolerance, "output ", i, " of run ", run);
  }
}

// Each tolerance is about ten roundings.
void DeviceCase::check(const std::vector<ValueId>& outputs) {
  set_outputs(outputs);
  check_in(Precision::kF32, 1e-5);
  check_in(Precision::kTf32, 5e-3);
  check_in(Precision::kF16, 5e-3);
  check_in(Precision::kBF16, 4e-2);
}

}  // namespace npurt
