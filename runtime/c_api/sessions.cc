// The C API's functions on sessions.
#include <algorithm>
#include <functional>

#include "base/memory_budget.h"
#include "base/overlap.h"
#include "base/stop_signal.h"
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/device_tensors.h"
#include "runtime/c_api/handles.h"
#include "runtime/c_api/occupancy.h"
#include "runtime/c_api/staging.h"
#include "runtime/plans/planner.h"
#include "runtime/session.h"
#include "runtime/state/cache_slots.h"
#include "runtime/state/saved_state.h"

using namespace npurt;

namespace {

void check_not_stranded(const Model& model) {
  if (!model.is_stranded()) return;
  fail(
      ErrorCode::kUnsupported,
      "the model's device was opened before fork(), and does not work in the child; load the model after it");
}

}  // namespace

struct npurt_session {
 public:
  npurt_session(const std::shared_ptr<const Model>& model, int threads, HostParallel parallel,
                int cache_capacity, int64_t memory_limit, std::optional<uint64_t> seed)
      : budget_(std::make_shared<MemoryBudget>(memory_limit)),
        session_(model, parallel.function != nullptr ? 1 : threads, cache_capacity),
        inputs_(model->inputs().size()),
        outputs_(model->outputs().size()),
        plain_inputs_(inputs_.size()),
        targets_(outputs_.size()),
        wanted_devices_(outputs_.size(), NPURT_DEVICE_HOST),
        result_devices_(wanted_devices_),
        state_strides_(model->states().size()) {
    if (parallel.function != nullptr) session_.pool().delegate_to(host_loop_.emplace(parallel, threads));
    session_.set_seed(seed);
  }

  Session& inner() { return session_; }
  const Session& inner() const { return session_; }

  StopSignal& stop() { return stop_; }
  MemoryBudget& budget() const { return *budget_; }
  Occupancy& occupancy() const { return occupancy_; }

  // Where the limit is in the way, what earlier sizes left behind gives way first.
  void within_limit(FunctionRef<void()> work) {
    check_not_stranded(session_.model());
    const Current current(budget_.get());
    const int64_t refusals = budget_->refusals();
    const bool held_any = budget_->held() > 0;
    try {
      return work();
    } catch (const Error&) {
      if (!held_any || budget_->refusals() == refusals) throw;
    }
    trim();
    work();
  }

  void trim() {
    has_results_ = false;
    const auto is_input = std::bind_front(&npurt_session::holds_input, this);
    session_.trim(is_input);
    for (InputStage& input : inputs_) input.trim();
    for (OutputStage& output : outputs_) output.trim(is_input);
  }

  void set_input(size_t index, const npurt_tensor* given) {
    check_index(index, inputs_.size(), "input");
    if (given == nullptr && session_.model().default_of(index) != nullptr) return inputs_[index].unset();
    const npurt_tensor& tensor = read_struct(given, "tensor");
    on_input(index, [&] { inputs_[index].set(without_device(tensor, device())); });
  }

  void set_output(size_t index, const npurt_tensor* tensor) {
    check_index(index, outputs_.size(), "output");
    on_output(index, [&] {
      const std::optional<npurt_tensor> plain =
          tensor != nullptr ? std::optional(without_device(*tensor, device())) : std::nullopt;
      outputs_[index].set(plain ? &*plain : nullptr, output_dtype(index));
    });
    wanted_devices_[index] = tensor != nullptr ? tensor->device : NPURT_DEVICE_HOST;
    session_.keep_on_device(index, wanted_devices_[index] != NPURT_DEVICE_HOST);
    targets_[index] = outputs_[index].target();
  }

  void prepare() {
    prepare_inputs();
    const bool settled = session_.prepare(plain_inputs_);
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (settled) {
        on_output(index, [&] { outputs_[index].prepare(session_.output(index)); });
      } else {
        outputs_[index].leave_open(output_dtype(index));
      }
    }
    has_results_ = is_only_prepared_ = true;
  }

  void run() {
    const Current<const StopSignal> current(&stop_);
    prepare_inputs();
    stop_.poll();
    for (size_t index = 0; index < outputs_.size(); ++index) on_output(index, [&] { check_apart(index); });
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (!inputs_[index].is_set()) continue;
      on_input(index, [&] { inputs_[index].fill(plain_inputs_[index], session_.pool()); });
    }
    session_.try_run(plain_inputs_, targets_);
    const auto is_input = std::bind_front(&npurt_session::holds_input, this);
    for (size_t index = 0; index < outputs_.size(); ++index) {
      on_output(index, [&] { outputs_[index].deliver(session_.output(index), session_.pool(), is_input); });
    }
    stop_.poll();
    session_.commit();
    has_results_ = true;
    is_only_prepared_ = false;
  }

  void set_state(size_t index, const npurt_tensor& tensor) {
    check_index(index, state_strides_.size(), "state");
    InputStage stage;
    Tensor plain;
    naming("state", session_.model().states()[index].port, [&] {
      without_device(tensor, device());
      stage.set(tensor);
      stage.prepare(plain);
      stage.fill(plain, session_.pool());
    });
    StateStore& states = session_.whole_states();
    states.discard();
    states.stage(index, &plain);
    states.commit();
  }

  npurt_tensor state(size_t index) const {
    check_index(index, state_strides_.size(), "state");
    const StateStore& states = session_.whole_states();
    npurt_tensor tensor = NPURT_TENSOR_INIT;
    tensor.dtype = static_cast<int32_t>(states.ports()[index].port.dtype);
    tensor.rank = NPURT_ANY_RANK;
    if (!states.has_value(index)) return tensor;
    tensor.rank = static_cast<int32_t>(states.sizes(index).size());
    tensor.sizes = states.sizes(index).data();
    const std::span<std::byte> memory = states.memory(index);
    tensor.data = memory.data();
    tensor.byte_size = memory.size();
    if (states.ports()[index].cache_axis > 0) {
      states.strides(index, state_strides_[index]);
      tensor.strides = state_strides_[index].data();
    }
    return tensor;
  }

  npurt_tensor output(size_t index) const {
    check_index(index, outputs_.size(), "output");
    if (!has_results_) {
      fail(ErrorCode::kInvalidArgument,
           "there are no outputs: the session has not run, its last run failed, or it has been trimmed");
    }
    npurt_tensor result = outputs_[index].result();
    result.device = result_devices_[index];
    return result;
  }

  void check_has_run(size_t index) const {
    check_not_stranded(session_.model());
    output(index);
    if (is_only_prepared_)
      fail(kInvalid, "the outputs have no elements: the session has been prepared, but not run");
  }

 private:
  static void naming(std::string_view side, const Port& port, FunctionRef<void()> work) {
    try {
      work();
    } catch (const Error& error) {
      fail(error.code(), "{} '{}': {}", side, port.name, error.what());
    }
  }
  void on_input(size_t index, FunctionRef<void()> work) const {
    naming("input", session_.model().inputs()[index], work);
  }
  void on_output(size_t index, FunctionRef<void()> work) const {
    naming("output", session_.model().outputs()[index], work);
  }

  const Device* device() const { return session_.model().planner().device(); }
  DType output_dtype(size_t index) const { return session_.model().outputs()[index].dtype; }

  bool holds_input(std::span<const std::byte> memory) const {
    return std::ranges::any_of(
        inputs_, [&](const InputStage& input) { return overlap(memory, input.callers_memory()); });
  }

  void prepare_inputs() {
    has_results_ = false;
    result_devices_ = wanted_devices_;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (const Tensor* value = session_.model().default_of(index);
          value != nullptr && !inputs_[index].is_set()) {
        plain_inputs_[index] = *value;
      } else {
        on_input(index, [&] { inputs_[index].prepare(plain_inputs_[index]); });
      }
    }
  }

  // The Session checks only what reaches it unconverted, and the rule must not depend on formats.
  void check_apart(size_t index) const {
    const std::span<const std::byte> memory = outputs_[index].callers_memory();
    if (memory.empty()) return;
    for (size_t other = 0; other < inputs_.size(); ++other) {
      if (overlap(memory, inputs_[other].callers_memory())) {
        fail(ErrorCode::kInvalidArgument, "its buffer overlaps input {}", other);
      }
    }
    for (size_t other = 0; other < index; ++other) {
      if (overlap(memory, outputs_[other].callers_memory())) {
        fail(ErrorCode::kInvalidArgument, "its buffer overlaps output {}", other);
      }
    }
  }

  mutable Occupancy occupancy_;
  StopSignal stop_;
  std::shared_ptr<MemoryBudget> budget_;
  std::optional<HostLoop> host_loop_;
  Session session_;
  std::vector<InputStage> inputs_;
  std::vector<OutputStage> outputs_;
  std::vector<Tensor> plain_inputs_;
  std::vector<std::span<std::byte>> targets_;
  std::vector<int32_t> wanted_devices_;  // For each output.
  std::vector<int32_t> result_devices_;
  mutable std::vector<Shape> state_strides_;
  bool has_results_ = false;
  bool is_only_prepared_ = false;
};

namespace {

// One options object may serve both calls, but a session cannot change what the load decided.
void check_load_options(const npurt_options& given, const npurt_options& loaded) {
  const auto check = [&](auto option, const char* key) {
    if (!(given.*option) || given.*option == loaded.*option) return;
    fail(ErrorCode::kInvalidArgument, "the option '{}' differs from the model's; set it for npurt_model_load",
         key);
  };
  check(&npurt_options::device, "device");
  check(&npurt_options::precision, "precision");
  check(&npurt_options::fusion, "fusion");
  check(&npurt_options::strict, "strict");
  check(&npurt_options::verify, "verify");
  check(&npurt_options::state, "state");
  check(&npurt_options::fed, "feed");
  check(&npurt_options::cache_type, "cache_type");
}

// As guarded(), for a call that no other on the session may overlap, but for those that only read.
npurt_status* entered(const npurt_session* session, FunctionRef<void()> body,
                      bool only_reads = false) noexcept {
  return guarded([&] {
    const Occupancy::Visit visit(non_null(session, "session")->occupancy(), only_reads);
    body();
  });
}

// No session has so many that the number could not be signed.
int64_t slot_number(size_t slot) { return static_cast<int64_t>(std::min<size_t>(slot, INT64_MAX)); }

npurt_status* save(const npurt_session* session, std::optional<int64_t> slot, void* data, size_t capacity,
                   size_t* byte_size) {
  return entered(
      session,
      [&] {
        non_null(byte_size, "byte_size");
        const size_t bytes = saved_state_bytes(session->inner(), slot);
        if (data != nullptr) {
          if (capacity < bytes)
            fail(kInvalid, "the state takes {} bytes, but `capacity` is {}", bytes, capacity);
          save_state(session->inner(), {static_cast<std::byte*>(data), bytes}, slot);
        }
        *byte_size = bytes;
      },
      /*only_reads=*/true);
}

npurt_status* restore(npurt_session* session, std::optional<int64_t> slot, const void* data,
                      size_t byte_size) {
  return entered(session, [&] {
    const Current current(&session->budget());
    restore_state(session->inner(), {static_cast<const std::byte*>(non_null(data, "data")), byte_size}, slot);
  });
}

}  // namespace

npurt_status* npurt_session_create(const npurt_model* model, const npurt_options* options,
                                   npurt_session** session) {
  return guarded([&] {
    non_null(session, "session");
    const npurt_options& loaded = non_null(model, "model")->options;
    const npurt_options& given = options != nullptr ? *options : loaded;
    check_load_options(given, loaded);
    check_not_stranded(*model->model);
    *session = new npurt_session(
        model->model, given.threads.value_or(*loaded.threads), given.parallel.value_or(*loaded.parallel),
        given.cache_capacity.value_or(*loaded.cache_capacity),
        given.memory_limit.value_or(*loaded.memory_limit), given.seed ? given.seed : loaded.seed);
  });
}

void npurt_session_free(npurt_session* session) {
  if (session != nullptr && !session->inner().model().is_stranded()) delete session;
}

npurt_status* npurt_session_set_input(npurt_session* session, size_t index, const npurt_tensor* tensor) {
  return entered(session, [&] { session->set_input(index, tensor); });
}

npurt_status* npurt_session_set_output(npurt_session* session, size_t index, const npurt_tensor* tensor) {
  return entered(session, [&] {
    session->set_output(index, tensor == nullptr ? nullptr : &read_struct(tensor, "tensor"));
  });
}

npurt_status* npurt_session_prepare(npurt_session* session) {
  return entered(session, [&] { session->within_limit([&] { session->prepare(); }); });
}

npurt_status* npurt_session_run(npurt_session* session) {
  return entered(session, [&] { session->within_limit([&] { session->run(); }); });
}

void npurt_session_cancel(npurt_session* session) {
  if (session != nullptr) session->stop().cancel();
}

void npurt_session_set_deadline(npurt_session* session, int64_t microseconds) {
  if (session != nullptr) session->stop().set_deadline(microseconds);
}

void npurt_session_resume(npurt_session* session) {
  if (session != nullptr) session->stop().clear();
}

npurt_status* npurt_session_trim(npurt_session* session) {
  return entered(session, [&] {
    check_not_stranded(session->inner().model());
    session->trim();
  });
}

npurt_status* npurt_session_get_memory(const npurt_session* session, size_t* held, size_t* peak) {
  return guarded([&] {
    const MemoryBudget& budget = non_null(session, "session")->budget();
    if (held != nullptr) *held = budget.held();
    if (peak != nullptr) *peak = budget.peak();
  });
}

npurt_status* npurt_session_get_stream(const npurt_session* session, void** stream) {
  return guarded([&] { *non_null(stream, "stream") = non_null(session, "session")->inner().native_queue(); });
}

npurt_status* npurt_session_get_output(const npurt_session* session, size_t index, npurt_tensor* tensor) {
  return entered(
      session, [&] { write_struct(tensor, session->output(index), "tensor"); }, /*only_reads=*/true);
}

npurt_status* npurt_session_top_k(npurt_session* session, size_t index, size_t k, float* values,
                                  int64_t* indices, size_t capacity) {
  return entered(session, [&] {
    session->check_has_run(index);
    const Tensor& rows = session->inner().output(index);
    if (rows.count() > 0 && rows.rank() > 0 && k > capacity / (rows.count() / rows.shape.back()))
      fail(kInvalid, "`capacity` is {}, but {} has {} elements for each row", capacity,
           shape_text(rows.shape), k);
    const Current current(&session->budget());
    session->inner().find_top_k(index, slot_number(k), non_null(values, "values"),
                                non_null(indices, "indices"));
  });
}

npurt_status* npurt_session_read_output(npurt_session* session, size_t index, size_t offset, void* data,
                                        size_t byte_size) {
  return entered(session, [&] {
    session->check_has_run(index);
    const npurt_tensor whole = session->output(index);
    if (offset > whole.byte_size || byte_size > whole.byte_size - offset)
      fail(kInvalid, "the output has {} bytes, so not {} from {} on", whole.byte_size, byte_size, offset);
    session->inner().copy_to_host(static_cast<std::byte*>(non_null(data, "data")),
                                  static_cast<std::byte*>(whole.data) + offset,
                                  static_cast<int64_t>(byte_size));
  });
}

npurt_status* npurt_session_get_state(const npurt_session* session, size_t index, npurt_tensor* tensor) {
  return entered(session, [&] { write_struct(tensor, session->state(index), "tensor"); });
}

npurt_status* npurt_session_set_state(npurt_session* session, size_t index, const npurt_tensor* tensor) {
  return entered(session, [&] {
    const Current current(&session->budget());
    session->set_state(index, read_struct(tensor, "tensor"));
  });
}

npurt_status* npurt_session_reset_state(npurt_session* session) {
  return entered(session, [&] { session->inner().reset_state(); });
}

npurt_status* npurt_session_rewind_state(npurt_session* session, int64_t length) {
  return entered(session, [&] { session->inner().rewind_state(length); });
}

npurt_status* npurt_session_save_state(const npurt_session* session, void* data, size_t capacity,
                                       size_t* byte_size) {
  return save(session, std::nullopt, data, capacity, byte_size);
}

npurt_status* npurt_session_restore_state(npurt_session* session, const void* data, size_t byte_size) {
  return restore(session, std::nullopt, data, byte_size);
}

npurt_status* npurt_session_set_slots(npurt_session* session, size_t count, int64_t capacity) {
  return entered(session, [&] {
    const Current current(&session->budget());
    session->inner().set_slots(slot_number(count), capacity);
  });
}

npurt_status* npurt_session_resize_slots(npurt_session* session, size_t count, int64_t capacity) {
  return entered(session, [&] {
    const Current current(&session->budget());
    session->inner().resize_slots(slot_number(count), capacity);
  });
}

npurt_status* npurt_session_get_slot_length(const npurt_session* session, size_t slot, int64_t* length) {
  return entered(
      session, [&] { *non_null(length, "length") = session->inner().slots().length(slot_number(slot)); },
      /*only_reads=*/true);
}

npurt_status* npurt_session_rewind_slot(npurt_session* session, size_t slot, int64_t length) {
  return entered(session, [&] { session->inner().slots().rewind(slot_number(slot), length); });
}

npurt_status* npurt_session_save_slot(const npurt_session* session, size_t slot, void* data, size_t capacity,
                                      size_t* byte_size) {
  return save(session, slot_number(slot), data, capacity, byte_size);
}

npurt_status* npurt_session_restore_slot(npurt_session* session, size_t slot, const void* data,
                                         size_t byte_size) {
  return restore(session, slot_number(slot), data, byte_size);
}

npurt_status* npurt_session_copy_to_slot(npurt_session* session, size_t slot, npurt_session* source) {
  return entered(session, [&] {
    if (source == session) fail(kInvalid, "`source` must be another session");
    const Occupancy::Visit visit(non_null(source, "source")->occupancy(), false);
    check_not_stranded(session->inner().model());
    session->inner().copy_to_slot(slot_number(slot), source->inner());
  });
}
