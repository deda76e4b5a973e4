// A graph of ops for which a CUDA device has kernels of its own, and the device "test" has none.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <random>
#include <string>
#include <utility>

#include "device/device_case.h"
#include "formats/element.h"

namespace npurt {

class OpCase : public DeviceCase {
 public:
  void add(std::string_view name, std::vector<ValueId> operands, Attributes attributes = {},
           int outputs = 1) {
    set_outputs(builder.add_multi(name, std::move(operands), std::move(attributes), outputs));
  }

  // An input of whole numbers from `least` up to but without `end`.
  ValueId whole(const Shape& sizes, DType dtype, int64_t least, int64_t end) {
    const ValueId x = input(sizes, dtype);
    const Tensor& tensor = inputs.back();
    for (int64_t i = 0, count = tensor.count(); i < count; ++i)
      store_double(dtype, tensor.data, i,
                   static_cast<double>(least + static_cast<int64_t>(random_() % (end - least))));
    return x;
  }

  ModelOptions without_fallback() const {
    return {.device = tested_device(), .strict = tested_device() != "test"};
  }

  // Twice, since the second run is a replay.
  void check_strictly(Accuracy accuracy = Accuracy::kExact) const {
    const std::vector<Tensor> wanted = expected(inputs);
    Session session(model(without_fallback()), 1);
    for (int run = 0; run < 2; ++run) {
      session.run(inputs);
      for (size_t i = 0; i < wanted.size(); ++i) {
        const std::string problem = mismatch(session.output(i), wanted[i], accuracy);
        CHECK_MESSAGE(problem.empty(), "output ", i, " of run ", run, " ", problem);
      }
    }
  }

  void check_fails(const char* message) const {
    Session session(model(without_fallback()), 1);
    CHECK_THROWS_WITH(session.run(inputs), doctest::Contains(message));
  }

  void check_steps(const std::string& wanted) const {
    if (tested_device() != "test") CHECK(steps() == wanted);
  }

 private:
  std::mt19937_64 random_{3};
};

}  // namespace npurt
