#include "fuzz/exercise.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/aligned_buffer.h"
#include "base/memory_budget.h"
#include "base/stop_signal.h"
#include "formats/element.h"
#include "graph/infer.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __ubsan_default_options() { return "halt_on_error=1:print_stacktrace=1"; }

namespace npurt::fuzz {
namespace {

constexpr int64_t kTensorBytes = 1 << 21;
constexpr int64_t kSmallTensor = 1 << 13;
// A Loop may rightly never end.
constexpr int64_t kRunMicroseconds = 50'000;
constexpr int64_t kLargestOpenSize = 5;

Shape made_up_sizes(const Port& port, int64_t open_size) {
  Shape sizes;
  for (const DeclaredDim& dim : port.dims.value_or(std::vector<DeclaredDim>(2)))
    sizes.push_back(dim.size < 0 ? open_size : dim.size);
  return sizes;
}

// Small integers are likely to be valid as indices, axes and sizes.
Tensor made_up_input(const Port& port, int64_t open_size) {
  Tensor tensor = Tensor::allocate(port.dtype, made_up_sizes(port, open_size));
  for (int64_t index = 0, count = tensor.count(); index < count; ++index)
    store_double(port.dtype, tensor.data, index, static_cast<double>((index + open_size) % 4));
  return tensor;
}

bool has_small_tensors(Graph graph) {
  for (Port& port : graph.inputs) {
    const Shape sizes = made_up_sizes(port, kLargestOpenSize);
    port.dims.emplace();
    for (const int64_t size : sizes) port.dims->push_back({size});
  }
  ShapeEnv env(ShapeEnv::Mode::kProve);
  infer_graph(graph, env);
  return std::ranges::all_of(graph.values, [](const Value& value) {
    double count = 1;
    for (const Dim& dim : value.dims.value_or(Dims{}))
      count *= static_cast<double>(std::max<int64_t>(dim.constant(), 1));
    return count <= kSmallTensor;
  });
}

}  // namespace

void allow_refusal(FunctionRef<void()> work) {
  const auto budget = std::make_shared<MemoryBudget>(kTensorBytes);
  const Current charged(budget.get());
  try {
    work();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInternal) throw;
  } catch (const Stopped&) {
    // The deadline is the fuzzer's own.
  }
}

SharedBytes exact_copy(std::span<const std::byte> bytes) {
  constexpr auto kLine = static_cast<std::align_val_t>(kAlignment);
  const std::shared_ptr<std::byte> block(static_cast<std::byte*>(operator new(bytes.size(), kLine)),
                                         [](std::byte* data) { operator delete(data, kLine); });
  std::ranges::copy(bytes, block.get());
  return {{block.get(), bytes.size()}, block};
}

void run_briefly(Session& session) {
  for (const int64_t open_size : {kLargestOpenSize, int64_t{2}}) {
    allow_refusal([&] {
      std::vector<Tensor> inputs;
      for (const Port& port : session.model().inputs()) inputs.push_back(made_up_input(port, open_size));
      StopSignal signal;
      signal.set_deadline(kRunMicroseconds);
      const Current<const StopSignal> stoppable(&signal);
      session.run(inputs);
    });
  }
}

void plan_and_run(const ModelFile& file) {
  const auto planned = std::make_shared<const Model>(file.graph, ModelOptions{}, file.ties);
  if (!has_small_tensors(file.graph)) return;
  Session tuned(planned, 1);
  run_briefly(tuned);
  Session plain(std::make_shared<const Model>(file.graph, ModelOptions{.device = "reference"}, file.ties), 1);
  run_briefly(plain);
}

}  // namespace npurt::fuzz
