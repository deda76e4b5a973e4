#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "base/current.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/overlap.h"
#include "graph/ops/tensor/random.h"
#include "runtime/execute/device_link.h"
#include "runtime/execute/executor.h"
#include "runtime/state/state_store.h"

namespace npurt {
namespace {

void check_inputs(const Model& model, std::span<const Tensor> inputs) {
  if (inputs.size() != model.inputs().size()) {
    fail(ErrorCode::kInvalidArgument, "the model has {} inputs, but {} were given", model.inputs().size(),
         inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs()[i];
    const Shape& shape = inputs[i].shape;
    element_count(shape);
    if (inputs[i].dtype != port.dtype || !admits(port, shape)) {
      fail(ErrorCode::kInvalidArgument, "the input '{}' must be {}, but it is {} {}", port.name,
           port_type_text(port), dtype_name(inputs[i].dtype), shape_text(shape));
    }
  }
}

void check_memory(const Model& model, std::span<const Tensor> inputs,
                  std::span<const std::span<std::byte>> targets) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].data == nullptr && inputs[i].count() > 0) {
      fail(ErrorCode::kInvalidArgument, "the input '{}' has no data", model.inputs()[i].name);
    }
  }
  if (!targets.empty() && targets.size() != model.outputs().size()) {
    fail(ErrorCode::kInvalidArgument, "the model has {} outputs, but {} buffers were given",
         model.outputs().size(), targets.size());
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    const std::span<const std::span<std::byte>> earlier = targets.first(i);
    if (std::any_of(inputs.begin(), inputs.end(),
                    [&](const Tensor& input) { return overlap(input.bytes(), targets[i]); }) ||
        std::any_of(earlier.begin(), earlier.end(),
                    [&](std::span<std::byte> other) { return overlap(other, targets[i]); })) {
      fail(ErrorCode::kInvalidArgument, "the buffer of the output '{}' overlaps an input or another output",
           model.outputs()[i].name);
    }
  }
}

}  // namespace

struct Session::State {
  State(std::shared_ptr<const Model> loaded, int threads, int64_t cache_capacity)
      : model(std::move(loaded)),
        bench(threads),
        executor(std::in_place, model->program(), bench),
        states(model->states(), cache_capacity),
        inputs(model->graph().inputs.size()),
        outputs(model->graph().outputs.size(), &states) {
    if (const Device* device = model->program().device())
      bench.link = std::make_shared<DeviceLink>(*device, bench.pool);
  }

  std::span<Tensor> given() { return std::span(inputs).subspan(model->states().size()); }

  // The caller's tensors may be this session's own outputs, which binding overwrites.
  void take(std::span<const Tensor> tensors) {
    check_inputs(*model, tensors);
    model->check_file();
    std::copy(tensors.begin(), tensors.end(), given().begin());
    for (Tensor& input : given()) input.owner.reset();
    states.supply(given(), inputs);
  }

  // A node's error shows sizes that the caller never passed, so it is told where they come from.
  template <typename Work>
  auto with_advice(const Work& work) {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidArgument) throw;
      const std::string advice = states.advice(given());
      if (advice.empty() || std::string_view(error.what()).find("the state '") != std::string_view::npos)
        throw;
      fail(error.code(), "{}; {}", error.what(), advice);
    }
  }

  std::shared_ptr<const Model> model;
  ExecutionContext bench;
  std::optional<Executor> executor;  // Never empty.
  StateStore states;
  std::vector<Tensor> inputs;  // The states, then the given ones.
  OutputStore outputs;
  RunSeed seed;
};

Session::Session(std::shared_ptr<const Model> model, int threads, int64_t cache_capacity)
    : state_(std::make_unique<State>(std::move(model), threads, cache_capacity)) {}
Session::~Session() = default;

const Model& Session::model() const { return *state_->model; }
ThreadPool& Session::pool() { return state_->bench.pool; }
StateStore& Session::states() { return state_->states; }
const StateStore& Session::states() const { return state_->states; }
const Tensor& Session::output(size_t index) const {
  return state_->outputs.tensors()[model().states().size() + index];
}
int64_t Session::kernel_count() const { return state_->bench.kernel_count; }

void Session::keep_on_device(size_t index, bool keeps) {
  state_->outputs.keep_on(model().states().size() + index, keeps ? model().program().device() : nullptr);
}

void Session::set_seed(std::optional<uint64_t> seed) {
  state_->seed = {.seed = seed ? *seed : draw_seed(), .is_drawn = !seed};
}

bool Session::prepare(std::span<const Tensor> inputs) {
  state_->take(inputs);
  return state_->with_advice([&] { return state_->executor->prepare(state_->inputs, state_->outputs); });
}

void Session::run(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets) {
  try_run(inputs, targets);
  state_->states.commit();
}

void Session::try_run(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets) {
  State& state = *state_;
  state.take(inputs);
  check_memory(*state.model, state.given(), targets);
  state.outputs.begin(state.given(), targets);
  state.bench.kernel_count = 0;
  const Current<const RunSeed> seed(&state.seed);
  state.with_advice(
      [&] { state.bench.pool.enter([&] { state.executor->run(state.inputs, state.outputs); }); });
  state.model->check_file();  // It may have changed during the run.
  ++state.seed.run;
}

void Session::trim(FunctionRef<bool(std::span<const std::byte>)> is_needed) {
  State& state = *state_;
  state.executor.emplace(state.model->program(), state.bench);
  state.bench.arena = {};
  state.bench.scratch = {};
  if (state.bench.link) state.bench.link->arena() = {};
  state.states.trim();
  state.outputs.trim(is_needed);
}

std::vector<KernelReport> Session::profile(std::span<const Tensor> inputs) {
  ExecutionContext& bench = state_->bench;
  bench.profile.emplace();
  bench.profile_start = std::chrono::steady_clock::now();
  try {
    try_run(inputs);
  } catch (...) {
    bench.profile.reset();
    throw;
  }
  return std::exchange(bench.profile, std::nullopt).value();
}

}  // namespace npurt
