#include "python/native/model.h"

#include <nanobind/stl/string.h>

#include "backends/make_backend.h"
#include "base/aligned_buffer.h"
#include "python/native/arrays.h"
#include "runtime/c_api/boundary.h"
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

// The model, and the paths of the files of external data that it was read from.
nb::tuple load(const nb::bytes& path, const npu::Options& options) {
  const std::string name = path.c_str();
  std::vector<std::string> data_files;
  const auto make = [&](const ModelOptions& how) {
    return load_model(name, how, [&](const std::string& file) { data_files.push_back(file); });
  };
  ModelHandle model;
  {
    const WithoutGil released;
    npu::check(guarded([&] {
      model.handle = {make_model_handle(options.get(), make).release(), npurt_model_free};
    }));
  }
  nb::list paths;
  for (const std::string& file : data_files) paths.append(nb::bytes(file.data(), file.size()));
  return nb::make_tuple(std::move(model), paths);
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
nb::object size_of(const DeclaredDim& dim) {
  if (dim.size >= 0) return nb::int_(dim.size);
  if (dim.name.empty()) return nb::none();
  return text_of(dim.name);
}

// (name, dtype, shape) for each.
nb::list ports(std::span<const Port> declared) {
  nb::list result;
  for (const Port& port : declared) {
    nb::list sizes;
    for (size_t axis = 0; port.dims && axis < port.dims->size(); ++axis)
      sizes.append(size_of((*port.dims)[axis]));
    const nb::object shape = port.dims ? nb::object(nb::tuple(sizes)) : nb::none();
    result.append(nb::make_tuple(text_of(port.name), numpy_name(port.dtype), shape));
  }
  return result;
}

nb::list required_inputs(const ModelHandle& model) {
  const Model& inner = *model.handle->model;
  return ports(std::span(inner.inputs()).first(inner.required_input_count()));
}

nb::list optional_inputs(const ModelHandle& model) {
  const Model& inner = *model.handle->model;
  return ports(std::span(inner.inputs()).subspan(inner.required_input_count()));
}

nb::list states(const ModelHandle& model) {
  std::vector<Port> tied;
  for (const StatePort& state : model.handle->model->states()) tied.push_back(state.port);
  return ports(tied);
}

nb::dict metadata(const ModelHandle& model) {
  nb::dict entries;
  for (const auto& [key, text] : model.handle->model->metadata()) entries[text_of(key)] = text_of(text);
  return entries;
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
      .def("inputs", required_inputs)
      .def("optional_inputs", optional_inputs)
      .def("folded_inputs",
           [](const ModelHandle& model) { return ports(model.handle->model->optional_inputs().folded); })
      .def("outputs", [](const ModelHandle& model) { return ports(model.handle->model->outputs()); })
      .def("states", states)
      .def("metadata", metadata)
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
