// From a step's operands to the fields of a prebuilt kernel's problem.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "backends/cuda/gpu/elements.h"
#include "backends/cuda/op_kernels.h"
#include "backends/cuda/status.h"

namespace npurt::cuda {

// Whether an Element can describe the dtype.
bool is_element(DType dtype);
Element element_of(DType dtype);
// These ask of input 0.
Refusal unless_element(const Graph& graph, const Node& node);
Refusal unless_addressable(const Graph& graph, const Node& node);
// And this of those `inputs` that the node has.
Refusal unless_float32(const Graph& graph, const Node& node, std::initializer_list<size_t> inputs);

// Of a kernel without an epilogue, whose outputs are dense.
inline Place output_place(const StepLaunches& step, size_t output) { return {step.node().outputs[output]}; }
std::optional<Place> optional_input(const StepLaunches& step, size_t input);

// Refuses a `count` of `things` that an int cannot hold.
int checked_int(const StepLaunches& step, int64_t count, std::string_view things);

// What an IndexFault names: the node, and the `problem` if there is one. It lasts as long as the step.
const char* fault_text(StepLaunches& step, std::string_view problem = {});
// A copy in the device's memory that lasts as long as the step.
const void* upload_table(StepLaunches& step, std::span<const std::byte> bytes);

// Adds a call of `launch`, with each of the `pointers` set to its place in that run, or to null.
template <typename Problem>
void add_launch(
    StepLaunches& step, cudaError_t (*launch)(const Problem&, cudaStream_t), Problem problem,
    std::vector<std::pair<char * std::type_identity_t<Problem>::*, std::optional<Place>>> pointers) {
  step.add([=](const RunContext& context, CudaQueue& queue) mutable {
    for (const auto& [field, place] : pointers) problem.*field = as_chars(start_of(place, context));
    check(launch(problem, queue.stream()), "launch a kernel");
  });
}

}  // namespace npurt::cuda
