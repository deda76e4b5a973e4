// For results that have one right value.
#pragma once

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "runtime/model_case.h"

namespace npurt {

// The outputs must have the reference's bits, and no step may run on the CPU.
inline void check_exactly(ModelCase& c, const std::vector<ValueId>& outputs) {
  c.set_outputs(outputs);
  const std::vector<Tensor> wanted = c.expected(c.inputs);
  Session session(c.model({.device = tested_device(), .strict = true}), 1);
  session.run(c.inputs);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::string problem = mismatch(session.output(i), wanted[i], Accuracy::kExact);
    CHECK_MESSAGE(problem.empty(), "output ", i, " ", problem);
  }
}

}  // namespace npurt
