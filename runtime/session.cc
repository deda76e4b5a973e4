#include "runtime/session.h"

#include <algorithm>
#include <utility>

#include "base/current.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/overlap.h"
#include "graph/ops/tensor/random.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/top_k_finder.h"
#include "runtime/state/cache_slots.h"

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
        context(threads, model->planner().device()),
        executor(std::in_place, model->planner(), context, plans),
        states(model->states(), cache_capacity, context),
        inputs(model->graph().inputs.size()),
        outputs(model->graph().outputs.size(), context, &states) {}

  std::span<Tensor> given() {
    return std::span(inputs).subspan(model->states().size(), model->inputs().size());
  }

  // The caller's tensors may be this session's own outputs, which binding overwrites.
  void take(std::span<const Tensor> tensors) {
    check_inputs(*model, tensors);
    model->check_file();
    std::copy(tensors.begin(), tensors.end(), given().begin());
    for (Tensor& input : given()) input.owner.reset();
    states.supply(given(), inputs);
    inputs.resize(model->graph().inputs.size() + (slots ? 1 : 0));
    if (slots) slots->describe_padding(inputs.back());
  }

  // A node's error shows sizes that the caller never passed, so it is told where they come from.
  template <typename Work>
  auto with_advice(const Work& work) {
    try {
      return work();
    } catch (const Error& error) {
      if (error.code() != kInvalid && !(slots && error.code() == ErrorCode::kUnsupported)) throw;
      const std::string advice = slots ? slots->advice(given()) : states.advice(given());
      if (advice.empty() || std::string_view(error.what()).find("the state '") != std::string_view::npos)
        throw;
      fail(error.code(), "{}; {}", error.what(), advice);
    }
  }

  std::shared_ptr<const Model> model;
  ExecutionContext context;
  PlanCache plans;
  std::optional<Executor> executor;  // Never empty.
  StateStore states;
  std::optional<CacheSlots> slots;
  std::vector<Tensor> inputs;  // The states, the given ones, and the slots' padding.
  OutputStore outputs;
  RunSeed seed;
  std::optional<TopKFinder> top_k;
  size_t top_k_output = 0;
  bool was_top_k_asked = false;  // Since the last run.
};

Session::Session(std::shared_ptr<const Model> model, int threads, int64_t cache_capacity)
    : state_(std::make_unique<State>(std::move(model), threads, cache_capacity)) {}
Session::~Session() = default;

const Model& Session::model() const { return *state_->model; }
ThreadPool& Session::pool() { return state_->context.pool; }
const StateStore& Session::states() const { return state_->states; }
const Tensor& Session::output(size_t index) const {
  return state_->outputs.tensors()[model().states().size() + index];
}
int64_t Session::kernel_count() const { return state_->context.kernel_count; }
int64_t Session::bind_count() const { return state_->context.bind_count; }

void* Session::native_queue() const {
  return state_->context.link ? state_->context.link->queue().native_handle() : nullptr;
}

StateStore& Session::whole_states() { return const_cast<StateStore&>(std::as_const(*this).whole_states()); }

const StateStore& Session::whole_states() const {
  if (state_->slots)
    fail(kInvalid, "the state is divided into slots; save and restore each of those instead");
  return state_->states;
}

void Session::reset_state() { state_->slots ? state_->slots->clear() : state_->states.reset(); }

void Session::rewind_state(int64_t length) {
  state_->slots ? state_->slots->rewind_all(length) : state_->states.rewind(length);
}

void Session::set_slots(int64_t count, int64_t capacity) {
  State& state = *state_;
  if (count == 0) {
    state.states.end_slots();
    state.slots.reset();
    state.states.reset();
  } else {
    if (!model().planner().backend().runs_bytecode())
      fail(ErrorCode::kUnsupported, "the device 'reference' has no slots");
    try {
      state.slots.emplace(CacheSlots(state.states, count, capacity));
    } catch (...) {
      state.states.trim();
      if (!state.slots) state.states.end_slots();
      throw;
    }
  }
  state.states.trim();
  state.plans.clear();
}

CacheSlots& Session::slots() { return const_cast<CacheSlots&>(std::as_const(*this).slots()); }

const CacheSlots& Session::slots() const {
  if (!state_->slots) fail(kInvalid, "the session has no slots; set them first");
  return *state_->slots;
}

void Session::resize_slots(int64_t count, int64_t capacity) {
  try {
    slots().resize(count, capacity);
  } catch (...) {
    state_->states.trim();
    throw;
  }
  state_->states.trim();
}

void Session::copy_to_slot(int64_t slot, const Session& source) {
  if (&source.model() != &model()) fail(kInvalid, "the sessions must be of the same loaded model");
  slots().copy_from(slot, source.whole_states());
}

void Session::find_top_k(size_t index, int64_t k, float* values, int64_t* indices) {
  const Tensor& tensor = output(index);
  if (!is_float(tensor.dtype) || tensor.rank() == 0 || k < 1 || k > tensor.shape.back()) {
    fail(kInvalid, "the output '{}' is {} {}, so its rows have no {} greatest floats",
         model().outputs()[index].name, dtype_name(tensor.dtype), shape_text(tensor.shape), k);
  }
  if (tensor.count() == 0) return;
  std::optional<TopKFinder>& finder = state_->top_k;
  if (!finder || !finder->suits(tensor, k)) finder.emplace(model().planner(), state_->context, tensor, k);
  if (!finder->is_current || state_->top_k_output != index)
    state_->context.pool.enter([&] { finder->find(tensor); });
  state_->top_k_output = index;
  state_->was_top_k_asked = true;
  std::ranges::copy(finder->values, values);
  std::ranges::copy(finder->indices, indices);
}

void Session::copy_to_host(std::byte* target, std::byte* source, int64_t bytes) {
  state_->context.copy_now({nullptr, target}, state_->context.locate(source), bytes);
}

void Session::keep_on_device(size_t index, bool keeps) {
  state_->outputs.keep_on(model().states().size() + index, keeps ? model().planner().device() : nullptr);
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
  commit();
}

void Session::commit() noexcept { state_->slots ? state_->slots->commit() : state_->states.commit(); }

void Session::try_run(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets) {
  State& state = *state_;
  state.take(inputs);
  check_memory(*state.model, state.given(), targets);
  state.outputs.begin(state.given(), targets);
  state.outputs.on_queued = nullptr;
  if (state.top_k) state.top_k->is_current = false;
  if (std::exchange(state.was_top_k_asked, false) && state.top_k && state.context.link &&
      !state.context.profile)
    state.outputs.on_queued = [this] {
      // One that goes to the host has not arrived yet.
      const Tensor& tensor = output(state_->top_k_output);
      if (state_->context.locate(tensor.data).on_device()) state_->top_k->find_ahead(tensor);
    };
  state.context.kernel_count = state.context.bind_count = 0;
  const Current<const RunSeed> seed(&state.seed);
  state.with_advice(
      [&] { state.context.pool.enter([&] { state.executor->run(state.inputs, state.outputs); }); });
  if (state.slots) state.slots->check_room();
  state.model->check_file();  // It may have changed during the run.
  ++state.seed.run;
}

void Session::trim(FunctionRef<bool(std::span<const std::byte>)> is_needed) {
  State& state = *state_;
  state.plans.clear();
  state.top_k.reset();
  state.executor.emplace(state.model->planner(), state.context, state.plans);
  state.context.blocks.clear();
  state.context.arenas = {};
  state.context.scratch = {};
  state.states.trim();
  state.outputs.trim(is_needed);
}

std::vector<KernelReport> Session::profile(std::span<const Tensor> inputs) {
  ExecutionContext& context = state_->context;
  context.profile.emplace();
  try {
    try_run(inputs);
  } catch (...) {
    context.profile.reset();
    throw;
  }
  return std::exchange(context.profile, std::nullopt).value().reports();
}

}  // namespace npurt
