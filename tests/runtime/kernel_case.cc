#include "runtime/kernel_case.h"

#include <doctest/doctest.h>

#include <cmath>
#include <cstdlib>

#include "backends/cpu/pack_weights.h"
#include "base/isa.h"
#include "formats/element.h"
#include "runtime/allocations.h"
#include "runtime/forced_isa.h"
#include "runtime/session.h"

namespace npurt {
namespace {

std::shared_ptr<const Model> cpu_model(const Graph& graph, Isa isa) {
  const ForcedIsa forced(isa);
  return std::make_shared<const Model>(graph, ModelOptions{});
}

// Without a tolerance, even the sign of a zero counts.
int64_t count_wrong(const Tensor& got, const Tensor& expected, double tolerance) {
  REQUIRE(shape_text(got.shape) == shape_text(expected.shape));
  const std::vector<double> numbers = to_doubles(got);
  int64_t wrong = 0;
  for (size_t i = 0; const double wanted : to_doubles(expected)) {
    const double number = numbers[i++];
    const bool same = (number == wanted && std::signbit(number) == std::signbit(wanted)) ||
                      (std::isnan(number) && std::isnan(wanted)) ||
                      std::abs(number - wanted) < tolerance * (1 + std::abs(wanted));
    wrong += same ? 0 : 1;
  }
  return wrong;
}

}  // namespace

Tensor KernelCase::random_tensor(const Shape& sizes, double magnitude, DType dtype) {
  Shape lengths = sizes;
  for (int64_t& length : lengths) length = std::abs(length);
  std::vector<double> numbers(element_count(lengths));
  for (double& number : numbers) number = std::uniform_real_distribution(-magnitude, magnitude)(random_);
  return from_doubles(dtype, lengths, numbers);
}

ValueId KernelCase::declare(const Shape& sizes, const Tensor& tensor) {
  std::vector<DeclaredDim> dims;
  for (const int64_t size : sizes)
    dims.push_back(size < 0 ? DeclaredDim{-1, "n" + std::to_string(-size)} : DeclaredDim{size, ""});
  inputs.push_back(tensor);
  return builder.input("x" + std::to_string(inputs.size()), tensor.dtype, dims);
}

ValueId KernelCase::input(const Shape& sizes, DType dtype) {
  return declare(sizes, random_tensor(sizes, is_float(dtype) ? 1 : 100, dtype));
}

ValueId KernelCase::input(const Tensor& tensor) { return declare(tensor.shape, tensor); }

ValueId KernelCase::weights(const Shape& sizes, double magnitude, DType dtype) {
  return builder.constant(random_tensor(sizes, magnitude, dtype));
}

ValueId KernelCase::conv(ValueId x, int64_t channels) {
  Shape sizes(graph.dims(x).size(), 1);
  sizes[0] = channels;
  sizes[1] = graph.dims(x)[1].constant();
  return op("Conv", {x, weights(sizes, 0.3)});
}

std::string KernelCase::checked_kernels(const std::vector<ValueId>& outputs, double tolerance) {
  for (const ValueId output : outputs) builder.output("y" + std::to_string(graph.outputs.size()), output);
  Session oracle(std::make_shared<const Model>(graph, ModelOptions{"reference", false}), 1);
  oracle.run(inputs);
  Graph packed = graph;
  pack_weights(packed);

  std::string kernels;
  for (const Isa isa : supported_isas()) {
    INFO(isa_name(isa));
    const std::shared_ptr<const Model> model = cpu_model(packed, isa);
    Session serial(model, 1);
    Session threaded(model, 2);
    kernels.clear();
    for (const KernelReport& report : serial.profile(inputs))
      kernels += (kernels.empty() ? "" : " ") + report.kernel;
    serial.run(inputs);
    if (kernels.find("reference") == std::string::npos)
      CHECK(count_allocations([&] { serial.run(inputs); }) == 0);
    threaded.run(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      CHECK(count_wrong(serial.output(i), oracle.output(i), tolerance) == 0);
      CHECK(count_wrong(threaded.output(i), serial.output(i), 0) == 0);
    }
  }
  return kernels;
}

}  // namespace npurt
