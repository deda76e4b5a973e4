// The session behind npurt.Session and Model.run. Python lets one thread at a time use it, where the
// C API asks for that.
#include <fmt/ranges.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "base/error.h"
#include "python/native/arrays.h"
#include "python/native/model.h"
#include "python/native/run_outputs.h"
#include "runtime/c_api/handles.h"
#include "runtime/plans/planner.h"

namespace npurt::python {
namespace {

void check_without_gil(FunctionRef<npurt_status*()> call) {
  const WithoutGil released;
  npu::check(call());
}

// Errors name the port, as the C API's do.
npurt_tensor borrow_for(const char* side, const Port& port, FunctionRef<npurt_tensor()> borrow) {
  try {
    return borrow();
  } catch (const Error& error) {
    fail(error.code(), "{} '{}': {}", side, port.name, error.what());
  }
}

std::shared_ptr<npurt_session> create_session(const ModelHandle& model, const npu::Options& options) {
  npurt_session* created = nullptr;
  check_without_gil([&] { return npurt_session_create(model.handle.get(), options.get(), &created); });
  return {created, npurt_session_free};
}

SessionPlace place_of(const Model& model, const npurt_session* session) {
  SessionPlace place{model.planner().device()};
  npu::check(npurt_session_get_stream(session, &place.queue));
  return place;
}

class SessionHandle {
 public:
  SessionHandle(const ModelHandle& model, const npu::Options& options)
      : model_(model.handle->model),
        session_(create_session(model, options)),
        place_(place_of(*model_, get())),
        inputs_(model_->inputs().size()),
        outputs_(get(), model_->outputs(), place_) {
    for (size_t index = 0; index < inputs_.size(); ++index)
      indices_[text_of(model_->inputs()[index].name)] = index;
  }
  SessionHandle(const SessionHandle&) = delete;
  SessionHandle& operator=(const SessionHandle&) = delete;

  npurt_session* get() const { return session_.get(); }

  nb::list run(const nb::tuple& arrays, const nb::dict& named) {
    const Releaser releaser{*this};
    match(arrays, named);
    return run_matched(nullptr);
  }

  // After the work on a caller's stream, with all outputs on the device and from `allocate`.
  void run_after(uintptr_t stream, const nb::tuple& arrays, nb::handle allocate) {
    if (place_.device == nullptr) fail(ErrorCode::kInvalidArgument, "the model is not on a device");
    const Releaser releaser{*this};
    match(arrays, {});
    const OutputAllocator allocator{allocate,
                                    reinterpret_cast<void*>(stream)};  // NOLINT(performance-no-int-to-ptr)
    run_matched(&allocator);
  }

  void trim() {
    npu::check(npurt_session_trim(get()));
    outputs_.trim();
  }

  nb::tuple memory() const {
    size_t held = 0;
    size_t peak = 0;
    npu::check(npurt_session_get_memory(get(), &held, &peak));
    return nb::make_tuple(held, peak);
  }

  nb::object state(size_t index) const {
    npurt_tensor tensor = NPURT_TENSOR_INIT;
    npu::check(npurt_session_get_state(get(), index, &tensor));
    return tensor.rank == NPURT_ANY_RANK ? nb::none() : copy_to_array(tensor);
  }

  void set_state(size_t index, nb::handle object) {
    BorrowedArray array;
    const Port& port = model_->states().at(index).port;
    const npurt_tensor tensor = borrow_for("state", port, [&] { return array.borrow(object, port.dtype); });
    check_without_gil([&] { return npurt_session_set_state(get(), index, &tensor); });
  }

  nb::bytes save_state() const {
    return saved_by(
        [&](void* data, size_t* size) { return npurt_session_save_state(get(), data, *size, size); });
  }

  nb::bytes save_slot(size_t slot) const {
    return saved_by(
        [&](void* data, size_t* size) { return npurt_session_save_slot(get(), slot, data, *size, size); });
  }

  void restore_state(const nb::bytes& saved) {
    const std::string_view bytes(saved.c_str(), saved.size());
    check_without_gil([&] { return npurt_session_restore_state(get(), bytes.data(), bytes.size()); });
  }

  void restore_slot(size_t slot, const nb::bytes& saved) {
    const std::string_view bytes(saved.c_str(), saved.size());
    check_without_gil([&] { return npurt_session_restore_slot(get(), slot, bytes.data(), bytes.size()); });
  }

  int64_t slot_length(size_t slot) const {
    int64_t length = 0;
    npu::check(npurt_session_get_slot_length(get(), slot, &length));
    return length;
  }

 private:
  // `save` takes room of `*size` bytes, or null to tell the size.
  static nb::bytes saved_by(FunctionRef<npurt_status*(void* data, size_t* size)> save) {
    size_t size = 0;
    npu::check(save(nullptr, &size));
    nb::bytes saved(static_cast<const void*>(nullptr), size);
    void* data = const_cast<void*>(saved.data());
    check_without_gil([&] { return save(data, &size); });
    return saved;
  }

  struct Input {
    nb::handle object;
    RunTensor array;
    Shape prepared_sizes;
  };

  // Nothing of the caller's is kept after a call, however it ends.
  struct Releaser {
    SessionHandle& session;
    ~Releaser() {
      for (Input& input : session.inputs_) {
        input.object = {};
        input.array.release();
      }
      session.outputs_.release();
    }
  };

  [[noreturn]] void refuse_arguments(const std::string& problem) const {
    std::vector<std::string> names;
    for (const Port& port : model_->inputs()) names.push_back(fmt::format("'{}'", port.name));
    fail(ErrorCode::kInvalidArgument, "{}; the model's inputs are [{}]", problem, fmt::join(names, ", "));
  }

  void match(const nb::tuple& arrays, const nb::dict& named) {
    if (arrays.size() > inputs_.size()) {
      const std::vector<Port>& folded = model_->optional_inputs().folded;
      if (arrays.size() <= inputs_.size() + folded.size()) model_->refuse_folded_input(folded[0].name);
      refuse_arguments(fmt::format("{} inputs are too many", arrays.size()));
    }
    for (size_t index = 0; index < arrays.size(); ++index) inputs_[index].object = arrays[index];
    for (const auto [name, object] : named) {
      const nb::handle index = PyDict_GetItem(indices_.ptr(), name.ptr());
      if (std::string given; !index && nb::try_cast(name, given)) {
        model_->refuse_folded_input(given);
        if (given == "out") {
          outputs_.take_buffers(object);
          continue;
        }
      }
      if (!index) refuse_arguments(fmt::format("there is no input {}", nb::repr(name).c_str()));
      nb::handle& slot = inputs_[nb::cast<size_t>(index)].object;
      if (slot) refuse_arguments(fmt::format("the input {} is given twice", nb::repr(name).c_str()));
      slot = object;
    }
  }

  nb::list run_matched(const OutputAllocator* allocator) {
    const bool has_input_on_device = set_inputs();
    if (!is_prepared_) outputs_.prepare();
    // The size of a state may reach the outputs.
    is_prepared_ = model_->states().empty();
    outputs_.set(has_input_on_device || allocator != nullptr, allocator);
    check_without_gil([&] { return npurt_session_run(get()); });
    return outputs_.collect();
  }

  // Whether any is on the device.
  bool set_inputs() {
    bool is_on_device = false;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      Input& input = inputs_[index];
      const Port& port = model_->inputs()[index];
      const Tensor* fallback = model_->default_of(index);
      if (!input.object && fallback == nullptr)
        refuse_arguments(fmt::format("the input '{}' is missing", port.name));
      std::optional<npurt_tensor> tensor;
      if (input.object) {
        tensor = borrow_for("input", port, [&] {
          return input.array.borrow(input.object, port.dtype, RunTensor::Use::kRead, place_);
        });
        is_on_device |= tensor->device != NPURT_DEVICE_HOST;
      }
      npu::check(npurt_session_set_input(get(), index, tensor ? &*tensor : nullptr));
      const std::span<const int64_t> sizes = tensor ? sizes_of(*tensor) : fallback->shape;
      if (std::ranges::equal(sizes, input.prepared_sizes)) continue;
      is_prepared_ = false;
      input.prepared_sizes.assign(sizes.begin(), sizes.end());
    }
    return is_on_device;
  }

  std::shared_ptr<const Model> model_;
  std::shared_ptr<npurt_session> session_;
  SessionPlace place_;
  nb::dict indices_;  // Of the inputs, by name.
  std::vector<Input> inputs_;
  RunOutputs outputs_;
  bool is_prepared_ = false;
};

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<SessionHandle>(module, "Session")
      .def(nb::init<const ModelHandle&, const npu::Options&>())
      .def("run", &SessionHandle::run)
      .def("run_after", &SessionHandle::run_after)
      .def("cancel", [](SessionHandle& session) { npurt_session_cancel(session.get()); })
      .def("set_deadline",
           [](SessionHandle& session, int64_t microseconds) {
             npurt_session_set_deadline(session.get(), microseconds);
           })
      .def("resume", [](SessionHandle& session) { npurt_session_resume(session.get()); })
      .def("trim", &SessionHandle::trim)
      .def("memory", &SessionHandle::memory)
      .def("state", &SessionHandle::state)
      .def("set_state", &SessionHandle::set_state)
      .def("reset_state",
           [](SessionHandle& session) { npu::check(npurt_session_reset_state(session.get())); })
      .def("rewind_state",
           [](SessionHandle& session, int64_t length) {
             npu::check(npurt_session_rewind_state(session.get(), length));
           })
      .def("save_state", &SessionHandle::save_state)
      .def("restore_state", &SessionHandle::restore_state)
      .def("set_slots",
           [](SessionHandle& session, size_t count, int64_t capacity) {
             npu::check(npurt_session_set_slots(session.get(), count, capacity));
           })
      .def("slot_length", &SessionHandle::slot_length)
      .def("rewind_slot",
           [](SessionHandle& session, size_t slot, int64_t length) {
             npu::check(npurt_session_rewind_slot(session.get(), slot, length));
           })
      .def("save_slot", &SessionHandle::save_slot)
      .def("restore_slot", &SessionHandle::restore_slot);
}

}  // namespace npurt::python
