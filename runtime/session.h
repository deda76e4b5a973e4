// One stream of runs on a model, with its own threads and memory. One thread uses it at a time.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "runtime/model.h"
#include "runtime/report/step_report.h"

namespace npurt {

class CacheSlots;
class StateStore;

class Session {
 public:
  // `threads` as for ThreadPool, and `cache_capacity` as for StateStore.
  Session(std::shared_ptr<const Model> model, int threads, int64_t cache_capacity = 0);
  ~Session();

  const Model& model() const;
  ThreadPool& pool();
  // As Queue::native_handle().
  void* native_queue() const;
  const StateStore& states() const;
  // For calls on whole tensors, which it refuses where the caches are divided into slots.
  StateStore& whole_states();
  const StateStore& whole_states() const;
  void reset_state();
  void rewind_state(int64_t length);

  // Resets the state. A `count` of 0 ends the division.
  void set_slots(int64_t count, int64_t capacity);
  // These refuse a session that has none.
  CacheSlots& slots();
  const CacheSlots& slots() const;
  void resize_slots(int64_t count, int64_t capacity);
  // From a session of the same model with a batch of 1.
  void copy_to_slot(int64_t slot, const Session& source);

  // For the random ops that have no seed of their own; without a value, one is drawn. Until it is called the
  // seed is 0. Sessions with one seed draw the same numbers in their first runs, their second, and so on.
  void set_seed(std::optional<uint64_t> seed);

  // Binds to the inputs' shapes without running; their data is not read. Returns whether that settled the
  // outputs' shapes, which output() then tells.
  bool prepare(std::span<const Tensor> inputs);

  // Inputs are in the model's order, and their dtypes and shapes are checked. `targets` is empty or has
  // an entry for each output: the caller's memory, which is checked to be large enough and to overlap no
  // input or other target, or a null span for the session's own.
  void run(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets = {});
  // As run(), but the state moves on only if commit() follows.
  void try_run(std::span<const Tensor> inputs, std::span<const std::span<std::byte>> targets = {});
  void commit() noexcept;

  // Whether the session's own memory for an output is the device's, for a model on a device that has some.
  // Inputs and targets may be in that memory as they are.
  void keep_on_device(size_t index, bool keeps);

  // Borrowed; valid until the next prepare() or run(), to which it may be passed as an input.
  const Tensor& output(size_t index) const;

  // For each row along the last axis of an output, as TopK does, wherever the output lies.
  void find_top_k(size_t index, int64_t k, float* values, int64_t* indices);
  // From either side.
  void copy_to_host(std::byte* target, std::byte* source, int64_t bytes);

  // As try_run(), timing each kernel.
  std::vector<KernelReport> profile(std::span<const Tensor> inputs);

  // Frees the plans and all the memory that it can do without, but for the states and the outputs that
  // `is_needed` accepts.
  void trim(FunctionRef<bool(std::span<const std::byte>)> is_needed);

  // Executed by the last run.
  int64_t kernel_count() const;
  // The steps that it had to bind.
  int64_t bind_count() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace npurt
