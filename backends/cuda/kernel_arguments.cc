#include "backends/cuda/kernel_arguments.h"

#include <limits>
#include <memory>

#include "fusion/dvm/registry.h"
#include "graph/half_precision.h"

namespace npurt::cuda {
namespace {

template <typename Held>
const Held* keep(StepLaunches& step, const std::shared_ptr<Held>& held) {
  step.add([held](const RunContext&, CudaQueue&) {});
  return held.get();
}

}  // namespace

bool is_element(DType dtype) {
  return dtype == DType::kF32 || is_half(dtype) || dtype == DType::kBool ||
         (is_integer(dtype) && dtype_bits(dtype) >= 8);
}

Element element_of(DType dtype) {
  return {simt::type_of(dtype), dtype_bits(dtype) / 8, is_float(dtype), is_signed_integer(dtype)};
}

Refusal unless_element(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return is_element(dtype) ? "" : fmt::format("on {}", dtype_name(dtype));
}

Refusal unless_addressable(const Graph& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return dvm::is_addressable(dtype) ? "" : fmt::format("on {}", dtype_name(dtype));
}

Refusal unless_float32(const Graph& graph, const Node& node, std::initializer_list<size_t> inputs) {
  for (const size_t input : inputs) {
    const DType dtype = node.input(input) == kNoValue ? DType::kF32 : graph.dtype(node.inputs[input]);
    if (dtype != DType::kF32) return fmt::format("on {}", dtype_name(dtype));
  }
  return {};
}

std::optional<Place> optional_input(const StepLaunches& step, size_t input) {
  return step.node().input(input) == kNoValue ? std::nullopt : std::optional(step.input(input).place);
}

int checked_int(const StepLaunches& step, int64_t count, std::string_view things) {
  // The margin lets a kernel round up to whole tiles.
  constexpr int kMost = std::numeric_limits<int>::max() - (1 << 16);
  if (count > kMost) {
    fail(ErrorCode::kUnsupported, "{} has {} {}, and the device 'cuda' takes {}; use the device 'cpu'",
         node_label(step.node()), count, things, kMost);
  }
  return static_cast<int>(count);
}

const char* fault_text(StepLaunches& step, std::string_view problem) {
  const std::string text =
      fmt::format("{}{}{}", node_label(step.node()), problem.empty() ? "" : ": ", problem);
  return keep(step, std::make_shared<std::string>(text))->c_str();
}

const void* upload_table(StepLaunches& step, std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  void* block = nullptr;
  check(cudaMalloc(&block, bytes.size()), "allocate a kernel's table");
  const std::shared_ptr<void> table(block, cudaFree);
  // From pageable memory, the bytes have been read when this returns.
  check(cudaMemcpyAsync(block, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, step.queue().stream()),
        "copy a kernel's table");
  return keep(step, table);
}

}  // namespace npurt::cuda
