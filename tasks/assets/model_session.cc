#include "tasks/assets/model_session.h"

#include "base/error.h"

namespace npurt::tasks {

ModelSession::ModelSession(const npurt_model* model, const npurt_options* options) {
  const auto list = [&](auto count_ports, auto describe, Ports& ports) {
    size_t count = 0;
    npu::check(count_ports(model, &count));
    for (size_t index = 0; index < count; ++index) {
      npurt_port port = NPURT_PORT_INIT;
      npu::check(describe(model, index, &port));
      ports.emplace(port.name, Port{index, port.rank > 0 ? port.sizes[port.rank - 1] : -1});
    }
  };
  list(npurt_model_input_count, npurt_model_input, inputs_);
  list(npurt_model_output_count, npurt_model_output, outputs_);
  npurt_session* created = nullptr;
  npu::check(npurt_session_create(model, options, &created));
  session_.reset(created);
}

ModelSession::Port ModelSession::find(const Ports& ports, std::string_view name) {
  const auto found = ports.find(name);
  if (found == ports.end()) fail(ErrorCode::kInvalidModel, "the model lacks the port '{}' of its task", name);
  return found->second;
}

size_t ModelSession::last_size(const Ports& ports, std::string_view name) {
  const int64_t size = find(ports, name).last_size;
  if (size < 1) fail(ErrorCode::kInvalidModel, "the model does not fix the last size of '{}'", name);
  return size;
}

size_t ModelSession::last_size_of_input(std::string_view name) const { return last_size(inputs_, name); }
size_t ModelSession::last_size_of_output(std::string_view name) const { return last_size(outputs_, name); }

void ModelSession::set(std::string_view name, const npurt_tensor& tensor) {
  npu::check(npurt_session_set_input(get(), find(inputs_, name).index, &tensor));
}

void ModelSession::set_input(std::string_view name, const std::vector<int64_t>& sizes,
                             std::span<const int64_t> elements) {
  set(name, npu::tensor(NPURT_INT64, sizes, elements.data(), elements.size_bytes()));
}

void ModelSession::set_input(std::string_view name, const std::vector<int64_t>& sizes,
                             std::span<const float> elements) {
  set(name, npu::tensor(NPURT_FLOAT32, sizes, elements.data(), elements.size_bytes()));
}

std::span<const float> ModelSession::floats(std::string_view name, size_t count) const {
  npurt_tensor tensor = NPURT_TENSOR_INIT;
  npu::check(npurt_session_get_output(get(), find(outputs_, name).index, &tensor));
  if (tensor.dtype != NPURT_FLOAT32 || tensor.byte_size != count * sizeof(float))
    fail(ErrorCode::kInvalidModel, "the model's output '{}' is not the {} floats that its task needs", name,
         count);
  return {static_cast<const float*>(tensor.data), count};
}

}  // namespace npurt::tasks
