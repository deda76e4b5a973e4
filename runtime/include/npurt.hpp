// A header-only C++11 wrapper of npurt.h: handles free themselves, and a failure throws npu::Error. The C
// header's rules on lifetimes and threads hold here too.
#ifndef NPURT_HPP_
#define NPURT_HPP_

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "npurt.h"

// Not `npurt`, which the library's own classes inhabit: the two would clash in a static link.
namespace npu {

class Error : public std::runtime_error {
 public:
  Error(int32_t code, const char* message) : std::runtime_error(message), code_(code) {}
  int32_t code() const noexcept { return code_; }

 private:
  int32_t code_;
};

namespace detail {

struct Free {
  void operator()(npurt_status* status) const noexcept { npurt_status_free(status); }
  void operator()(npurt_options* options) const noexcept { npurt_options_free(options); }
  void operator()(npurt_model* model) const noexcept { npurt_model_free(model); }
  void operator()(npurt_session* session) const noexcept { npurt_session_free(session); }
};

template <typename Handle>
using Owned = std::unique_ptr<Handle, Free>;

}  // namespace detail

// Frees the status, and throws unless it is a success.
inline void check(npurt_status* status) {
  const detail::Owned<npurt_status> owned(status);
  if (owned) throw Error(npurt_status_code(status), npurt_status_message(status));
}

namespace detail {

template <typename Describe, typename Handle, typename Key>
npurt_tensor described(Describe describe, Handle* handle, Key key) {
  npurt_tensor result = NPURT_TENSOR_INIT;
  check(describe(handle, key, &result));
  return result;
}

}  // namespace detail

// Describes dense memory. The result points into `sizes`, so it must not outlive them.
inline npurt_tensor tensor(int32_t dtype, const std::vector<int64_t>& sizes, const void* data,
                           size_t byte_size, int32_t format = NPURT_FORMAT_ND) {
  npurt_tensor result = NPURT_TENSOR_INIT;
  result.dtype = dtype;
  result.format = format;
  result.rank = static_cast<int32_t>(sizes.size());
  result.sizes = sizes.data();
  result.data = const_cast<void*>(data);
  result.byte_size = byte_size;
  return result;
}

// Temporary sizes would be gone before the result is used: give them a name.
npurt_tensor tensor(int32_t dtype, std::vector<int64_t>&& sizes, const void* data, size_t byte_size,
                    int32_t format = NPURT_FORMAT_ND) = delete;

inline void describe(npurt_tensor& tensor) { check(npurt_tensor_describe(&tensor)); }

inline std::vector<int64_t> storage_sizes(const npurt_tensor& tensor) {
  size_t count = 0;
  check(npurt_tensor_storage_sizes(&tensor, nullptr, 0, &count));
  std::vector<int64_t> sizes(count);
  check(npurt_tensor_storage_sizes(&tensor, sizes.data(), sizes.size(), &count));
  return sizes;
}

inline void infer_format(npurt_tensor& tensor) { check(npurt_tensor_infer_format(&tensor)); }

// The tensor then points into `sizes`, or to those of `content`.
inline void resize(npurt_tensor& tensor, const std::vector<int64_t>& sizes,
                   const npurt_tensor* content = nullptr) {
  check(npurt_tensor_resize(&tensor, static_cast<int32_t>(sizes.size()), sizes.data(), content));
}
void resize(npurt_tensor& tensor, std::vector<int64_t>&& sizes,
            const npurt_tensor* content = nullptr) = delete;

inline bool same_storage(const npurt_tensor& a, const npurt_tensor& b) {
  int32_t is_same = 0;
  check(npurt_tensor_same_storage(&a, &b, &is_same));
  return is_same != 0;
}

inline void convert(const npurt_tensor& source, const npurt_tensor& target) {
  check(npurt_tensor_convert(&source, &target));
}

inline npurt_quantization quantization(int32_t mode, int32_t dtype = NPURT_INT8, int64_t group_size = 0) {
  npurt_quantization result = NPURT_QUANTIZATION_INIT;
  result.mode = mode;
  result.dtype = dtype;
  result.group_size = group_size;
  return result;
}

// The result points into `sizes`, and has no data.
inline npurt_tensor describe_scales(const npurt_quantization& how, const npurt_tensor& source,
                                    std::vector<int64_t>& sizes) {
  std::vector<int64_t> found(source.rank > 0 ? static_cast<size_t>(source.rank) : 1);
  npurt_tensor scales = NPURT_TENSOR_INIT;
  check(npurt_quantize_describe_scales(&how, &source, found.data(), &scales));
  sizes.assign(found.begin(), found.begin() + scales.rank);
  scales.sizes = sizes.data();
  return scales;
}

inline void quantize(const npurt_quantization& how, const npurt_tensor& source, const npurt_tensor* factors,
                     const npurt_tensor& values, const npurt_tensor* scales) {
  check(npurt_quantize(&how, &source, factors, &values, scales));
}

inline void dequantize(const npurt_quantization& how, const npurt_tensor& values, const npurt_tensor* scales,
                       const npurt_tensor& target) {
  check(npurt_dequantize(&how, &values, scales, &target));
}

inline int64_t pack_group_sizes(const std::array<int64_t, 3>& sizes) {
  int64_t packed = 0;
  check(npurt_group_sizes_pack(sizes.data(), &packed));
  return packed;
}

inline std::array<int64_t, 3> unpack_group_sizes(int64_t packed) {
  std::array<int64_t, 3> sizes = {{0, 0, 0}};
  check(npurt_group_sizes_unpack(packed, sizes.data()));
  return sizes;
}

// What a custom op's functions are given.
class OpCall {
 public:
  explicit OpCall(npurt_op_call* call) noexcept : call_(call) {}

  npurt_tensor input(size_t index) const { return detail::described(npurt_op_input, call_, index); }
  npurt_tensor attribute(const char* name) const {
    return detail::described(npurt_op_attribute, call_, name);
  }
  npurt_tensor output(size_t index) const { return detail::described(npurt_op_output, call_, index); }
  void describe_output(size_t index, int32_t dtype, const std::vector<int64_t>& sizes) {
    const npurt_tensor described = tensor(dtype, sizes, nullptr, 0);
    check(npurt_op_describe_output(call_, index, &described));
  }

  npurt_op_call* get() const noexcept { return call_; }

 private:
  npurt_op_call* call_;
};

// What its functions throw becomes the error of the load or the run.
class CustomOp {
 public:
  virtual ~CustomOp() = default;
  virtual void compute(OpCall& call) const = 0;

 private:
  friend class Options;
  virtual bool has_shape() const noexcept { return false; }
};

// One whose outputs may differ from input 0 in dtype or sizes.
class ShapedOp : public CustomOp {
 public:
  virtual void shape(OpCall& call) const = 0;

 private:
  bool has_shape() const noexcept final { return true; }
};

namespace detail {

template <typename Op, void (Op::*Function)(OpCall&) const>
npurt_status* call_op(void* op, npurt_op_call* call) noexcept {
  try {
    OpCall wrapped(call);
    (static_cast<const Op*>(static_cast<const CustomOp*>(op))->*Function)(wrapped);
    return nullptr;
  } catch (const Error& error) {
    return npurt_status_create(error.code() != NPURT_OK ? error.code() : NPURT_INTERNAL_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return npurt_status_create(NPURT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return npurt_status_create(NPURT_INVALID_ARGUMENT, error.what());
  } catch (...) {
    return npurt_status_create(NPURT_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

}  // namespace detail

class Options {
 public:
  Options() {
    npurt_options* created = nullptr;
    check(npurt_options_create(&created));
    handle_.reset(created);
  }

  Options& set(const std::string& key, const std::string& value) & {
    check(npurt_options_set(get(), key.c_str(), value.c_str()));
    return *this;
  }
  Options set(const std::string& key, const std::string& value) && { return std::move(set(key, value)); }
  Options& set_log(npurt_log_function function, void* context) {
    check(npurt_options_set_log(get(), function, context));
    return *this;
  }
  Options& set_parallel(npurt_parallel_function function, void* context) {
    check(npurt_options_set_parallel(get(), function, context));
    return *this;
  }
  // The op must outlive the models that are loaded with it, and their sessions.
  Options& add_op(const std::string& name, const CustomOp* op) {
    npurt_custom_op added = NPURT_CUSTOM_OP_INIT;
    added.name = name.c_str();
    if (op != nullptr && op->has_shape()) added.shape = detail::call_op<ShapedOp, &ShapedOp::shape>;
    if (op != nullptr) added.compute = detail::call_op<CustomOp, &CustomOp::compute>;
    added.context = const_cast<CustomOp*>(op);
    check(npurt_options_add_op(get(), &added));
    return *this;
  }

  npurt_options* get() const noexcept { return handle_.get(); }

 private:
  detail::Owned<npurt_options> handle_;
};

class Model {
 public:
  explicit Model(const std::string& path, const Options& options = Options()) {
    npurt_model* loaded = nullptr;
    check(npurt_model_load(path.c_str(), options.get(), &loaded));
    handle_.reset(loaded);
  }

  // From a file's bytes. The library holds `owner` for as long as it reads them; with none, they must outlive
  // the model and its sessions.
  static Model from_memory(const void* data, size_t byte_size, const Options& options = Options(),
                           std::shared_ptr<const void> owner = nullptr) {
    using Owner = std::shared_ptr<const void>;
    const npurt_release_function release = [](void* held) { delete static_cast<Owner*>(held); };
    npurt_model* loaded = nullptr;
    check(npurt_model_load_memory(data, byte_size, release, new Owner(std::move(owner)), options.get(),
                                  &loaded));
    return Model(loaded);
  }

  std::vector<npurt_port> inputs() const { return list(npurt_model_input_count, npurt_model_input); }
  // Their indices follow those of inputs().
  std::vector<npurt_port> optional_inputs() const {
    const size_t required = inputs().size();
    return list(npurt_model_optional_input_count,
                [=](const npurt_model* model, size_t index, npurt_port* port) {
                  return npurt_model_input(model, required + index, port);
                });
  }
  std::vector<npurt_port> outputs() const { return list(npurt_model_output_count, npurt_model_output); }
  std::vector<npurt_port> states() const { return list(npurt_model_state_count, npurt_model_state); }

  size_t find_input(const std::string& name) const { return find(npurt_model_find_input, name); }
  size_t find_output(const std::string& name) const { return find(npurt_model_find_output, name); }
  size_t find_state(const std::string& name) const { return find(npurt_model_find_state, name); }

  std::map<std::string, std::string> metadata() const {
    std::map<std::string, std::string> entries;
    const npurt_metadata blank = NPURT_METADATA_INIT;
    for (const npurt_metadata& entry : list(npurt_model_metadata_count, npurt_model_metadata, blank))
      entries[std::string(entry.key, entry.key_size)].assign(entry.text, entry.text_size);
    return entries;
  }

  std::vector<npurt_placement> placements() const {
    return list(npurt_model_placement_count, npurt_model_placement, npurt_placement NPURT_PLACEMENT_INIT);
  }

  npurt_model* get() const noexcept { return handle_.get(); }

 private:
  explicit Model(npurt_model* loaded) : handle_(loaded) {}

  template <typename Count, typename Describe, typename Item = npurt_port>
  std::vector<Item> list(Count count_items, Describe describe_item, Item blank = NPURT_PORT_INIT) const {
    size_t count = 0;
    check(count_items(get(), &count));
    std::vector<Item> result(count, blank);
    for (size_t index = 0; index < count; ++index) check(describe_item(get(), index, &result[index]));
    return result;
  }

  template <typename Find>
  size_t find(Find find_port, const std::string& name) const {
    size_t index = 0;
    check(find_port(get(), name.c_str(), &index));
    return index;
  }

  detail::Owned<npurt_model> handle_;
};

class Session {
 public:
  explicit Session(const Model& model, const Options& options = Options()) {
    npurt_session* created = nullptr;
    check(npurt_session_create(model.get(), options.get(), &created));
    handle_.reset(created);
  }

  void set_input(size_t index, const npurt_tensor& tensor) {
    check(npurt_session_set_input(get(), index, &tensor));
  }
  void reset_input(size_t index) { check(npurt_session_set_input(get(), index, nullptr)); }
  void set_output(size_t index, const npurt_tensor& tensor) {
    check(npurt_session_set_output(get(), index, &tensor));
  }
  void reset_output(size_t index) { check(npurt_session_set_output(get(), index, nullptr)); }
  void prepare() { check(npurt_session_prepare(get())); }
  void run() { check(npurt_session_run(get())); }

  npurt_tensor output(size_t index) const {
    return detail::described(npurt_session_get_output, get(), index);
  }

  void cancel() noexcept { npurt_session_cancel(get()); }
  void set_deadline(std::chrono::microseconds from_now) noexcept {
    npurt_session_set_deadline(get(), from_now.count());
  }
  void resume() noexcept { npurt_session_resume(get()); }

  void trim() { check(npurt_session_trim(get())); }
  size_t held_bytes() const {
    size_t held = 0;
    check(npurt_session_get_memory(get(), &held, nullptr));
    return held;
  }
  size_t peak_bytes() const {
    size_t peak = 0;
    check(npurt_session_get_memory(get(), nullptr, &peak));
    return peak;
  }

  npurt_tensor state(size_t index) const { return detail::described(npurt_session_get_state, get(), index); }
  void set_state(size_t index, const npurt_tensor& tensor) {
    check(npurt_session_set_state(get(), index, &tensor));
  }
  void reset_state() { check(npurt_session_reset_state(get())); }
  void rewind_state(int64_t length) { check(npurt_session_rewind_state(get(), length)); }

  std::vector<unsigned char> save_state() const {
    size_t size = 0;
    check(npurt_session_save_state(get(), nullptr, 0, &size));
    std::vector<unsigned char> bytes(size);
    check(npurt_session_save_state(get(), bytes.data(), bytes.size(), &size));
    return bytes;
  }
  void restore_state(const void* data, size_t byte_size) {
    check(npurt_session_restore_state(get(), data, byte_size));
  }

  void set_slots(size_t count, int64_t capacity) { check(npurt_session_set_slots(get(), count, capacity)); }
  int64_t slot_length(size_t slot) const {
    int64_t length = 0;
    check(npurt_session_get_slot_length(get(), slot, &length));
    return length;
  }
  void rewind_slot(size_t slot, int64_t length) { check(npurt_session_rewind_slot(get(), slot, length)); }
  std::vector<unsigned char> save_slot(size_t slot) const {
    size_t size = 0;
    check(npurt_session_save_slot(get(), slot, nullptr, 0, &size));
    std::vector<unsigned char> bytes(size);
    check(npurt_session_save_slot(get(), slot, bytes.data(), bytes.size(), &size));
    return bytes;
  }
  void restore_slot(size_t slot, const void* data, size_t byte_size) {
    check(npurt_session_restore_slot(get(), slot, data, byte_size));
  }

  npurt_session* get() const noexcept { return handle_.get(); }

 private:
  detail::Owned<npurt_session> handle_;
};

}  // namespace npu

#endif  // NPURT_HPP_
