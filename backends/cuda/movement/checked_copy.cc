// Expect and DynamicSlice, whose faults are reported when the queue finishes.
#include "backends/cuda/movement/checked_copy.h"

#include <algorithm>

#include "backends/cuda/kernel_arguments.h"

namespace npurt::cuda {
namespace {

void add_copy(StepLaunches& step, CheckedCopyProblem problem, char* CheckedCopyProblem::*second_input) {
  const Place data = step.input(0).place;
  problem.count = element_count(step.result_sizes());
  problem.element_bytes = dtype_bits(data.dtype) / 8;
  problem.fault = step.queue().fault();
  add_launch(step, checked_copy, problem,
             {{&CheckedCopyProblem::data, data},
              {second_input, step.input(1).place},
              {&CheckedCopyProblem::result, output_place(step, 0)}});
}

void bind_expect(StepLaunches& step) {
  add_copy(step,
           {.condition_count = element_count(step.input(1).sizes),
            .text = fault_text(step, step.node().attributes.text("message"))},
           &CheckedCopyProblem::conditions);
}

void bind_dynamic_slice(StepLaunches& step) {
  const int64_t spare = element_count(step.input(0).sizes) - element_count(step.result_sizes());
  add_copy(step,
           {.start_element = element_of(step.input(1).place.dtype),
            .starts = std::max<int64_t>(spare + 1, 0),
            .text = fault_text(step, "the slice is not among the input's elements")},
           &CheckedCopyProblem::start);
}

constexpr OpKernel copying(std::string_view op, void (*bind)(StepLaunches&)) {
  return {.op = op,
          .refusal = unless_addressable,
          .traits = {.name = "checked_copy"},
          .bind = bind,
          .names_node = true};
}

constexpr OpKernel kKernels[]{copying("Expect", bind_expect), copying("DynamicSlice", bind_dynamic_slice)};

}  // namespace

OpKernels check_kernels() { return kKernels; }

}  // namespace npurt::cuda
