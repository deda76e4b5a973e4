#include "python/native/model.h"

#include <nanobind/stl/string.h>

#include "backends/make_backend.h"
#include "base/aligned_buffer.h"
#include "python/native/arrays.h"
#include "runtime/c_api/handles.h"
#include "runtime/load.h"

namespace npurt::python {
namespace {

void log_to_python(void* /*context*/, int32_t level, const char* message) noexcept {
  const WithGil gil;
  try {
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("npurt");
    logger.attr(level == NPURT_LOG_WARNING ? "warning" : "info")("%s", text_of(message));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("npurt's log");
  }
}

ModelHandle load(const nb::bytes& path, const npu::Options& options) {
  const char* name = path.c_str();
  const WithoutGil released;
  npurt_model* model = nullptr;
  npu::check(npurt_model_load(name, options.get(), &model));
  return {{model, npurt_model_free}};
}

ModelHandle load_memory(nb::handle array, const npu::Options& options) {
  Tensor given = shared_tensor(array);
  // The library would make this copy too, with a warning that Python's users cannot act on.
  if (is_model_file(given.bytes()) && reinterpret_cast<uintptr_t>(given.data) % kAlignment != 0)
    given = Tensor::copy_of(given.dtype, given.shape, given.bytes());
  auto* bytes = new Tensor(std::move(given));
  const auto release = [](void* held) { delete static_cast<Tensor*>(held); };
  const WithoutGil released;
  npurt_model* model = nullptr;
  npu::check(
      npurt_model_load_memory(bytes->data, bytes->bytes().size(), release, bytes, options.get(), &model));
  return {{model, npurt_model_free}};
}

void save(const ModelHandle& model, const nb::bytes& path) {
  const std::string name = path.c_str();
  const WithoutGil released;
  save_model(model.handle->model, name);
}

// A number, or for an open size its name or None.
nb::object size_of(const npurt_port& port, int axis) {
  if (port.sizes[axis] >= 0) return nb::int_(port.sizes[axis]);
  if (port.size_names[axis][0] == '\0') return nb::none();
  return text_of(port.size_names[axis]);
}

// (name, dtype, shape) for each.
template <auto count_ports, auto describe_port>
nb::list ports(const ModelHandle& model) {
  size_t count = 0;
  npu::check(count_ports(model.handle.get(), &count));
  nb::list result;
  for (size_t index = 0; index < count; ++index) {
    npurt_port port = NPURT_PORT_INIT;
    npu::check(describe_port(model.handle.get(), index, &port));
    nb::list sizes;
    for (int axis = 0; axis < port.rank; ++axis) sizes.append(size_of(port, axis));
    const nb::object shape = port.rank == NPURT_ANY_RANK ? nb::none() : nb::object(nb::tuple(sizes));
    result.append(nb::make_tuple(text_of(port.name), numpy_name(static_cast<DType>(port.dtype)), shape));
  }
  return result;
}

nb::list placements(const ModelHandle& model) {
  size_t count = 0;
  {
    const WithoutGil released;
    npu::check(npurt_model_placement_count(model.handle.get(), &count));
  }
  nb::list result;
  for (size_t index = 0; index < count; ++index) {
    npurt_placement found = NPURT_PLACEMENT_INIT;
    npu::check(npurt_model_placement(model.handle.get(), index, &found));
    result.append(nb::make_tuple(text_of(found.node), text_of(found.op), text_of(found.device),
                                 text_of(found.reason), found.is_fallback != 0));
  }
  return result;
}

}  // namespace

ModelHandle model_from_graph(Graph graph, const npu::Options& options) {
  const WithoutGil released;
  const auto make = [&](const ModelOptions& how) { return load_graph(std::move(graph), how); };
  return {make_model_handle(options.get(), make)};
}

void bind_model(nb::module_& module) {
  nb::class_<npu::Options>(module, "Options")
      .def(nb::init<>())
      .def("set", [](npu::Options& options, const std::string& key,
                     const std::string& value) { options.set(key, value); })
      .def("enable_log", [](npu::Options& options) { options.set_log(log_to_python, nullptr); });
  nb::class_<ModelHandle>(module, "Model")
      .def("inputs", ports<npurt_model_input_count, npurt_model_input>)
      .def("outputs", ports<npurt_model_output_count, npurt_model_output>)
      .def("states", ports<npurt_model_state_count, npurt_model_state>)
      .def("placements", placements)
      .def("save", save);
  module.def("load", load);
  module.def("load_memory", load_memory);
  module.def("devices", [] {
    nb::list names;
    for (const std::string& name : device_names()) names.append(text_of(name));
    return names;
  });
}

}  // namespace npurt::python
