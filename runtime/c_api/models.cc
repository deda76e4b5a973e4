// The C API's functions on models.
#include <algorithm>

#include "base/current.h"
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/handles.h"
#include "runtime/load.h"

namespace npurt {
namespace {

using PortArrays = npurt_model::PortArrays;

npurt_options with_defaults(const npurt_options& given) {
  const ModelOptions defaults;
  return {given.device.value_or(defaults.device),
          given.fusion.value_or(defaults.fusion),
          given.strict.value_or(defaults.strict),
          given.verify.value_or(defaults.verify),
          given.threads.value_or(0),
          given.state.value_or(""),
          given.cache_capacity.value_or(0),
          given.precision.value_or(defaults.precision),
          given.log,
          given.memory_limit.value_or(0),
          given.custom_ops,
          given.seed,
          given.fed.value_or(defaults.fed),
          given.cache_type.value_or(defaults.cache_type),
          given.parallel.value_or(HostParallel())};
}

PortArrays arrays_of(const Port& port) {
  PortArrays arrays;
  if (!port.dims) return arrays;
  for (const DeclaredDim& dim : *port.dims) {
    arrays.sizes.push_back(dim.size);
    arrays.size_names.push_back(dim.size < 0 ? dim.name.c_str() : "");
  }
  return arrays;
}

npurt_port to_c_port(const Port& port, const PortArrays& arrays) {
  return {.name = port.name.c_str(),
          .dtype = static_cast<int32_t>(port.dtype),
          .rank = port.dims ? static_cast<int32_t>(port.dims->size()) : NPURT_ANY_RANK,
          .sizes = arrays.sizes.data(),
          .size_names = arrays.size_names.data()};
}

npurt_metadata to_c_metadata(const Metadata::value_type& entry) {
  return {.key = entry.first.c_str(),
          .key_size = entry.first.size(),
          .text = entry.second.c_str(),
          .text_size = entry.second.size()};
}

size_t index_of_port(std::string_view name, const std::vector<Port>& ports, const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const Port& port : ports) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  fail(ErrorCode::kInvalidArgument, "the model has no {0} '{1}'; its {0}s are [{2}]", kind, name, names);
}

}  // namespace

std::unique_ptr<npurt_model> make_model_handle(const npurt_options* options, ModelMaker make) {
  auto loaded = std::make_unique<npurt_model>();
  const npurt_options& all = loaded->options = with_defaults(options != nullptr ? *options : npurt_options());
  std::optional<HostLoop> host;
  const Current<ParallelLoop> loop(all.parallel->function ? &host.emplace(*all.parallel, *all.threads)
                                                          : nullptr);
  loaded->model = make({*all.device, *all.fusion, *all.strict, *all.precision, all.log, *all.state,
                        all.custom_ops, *all.verify, *all.threads, *all.fed, *all.cache_type});
  for (const Port& port : loaded->model->inputs()) loaded->inputs.push_back(arrays_of(port));
  for (const Port& port : loaded->model->outputs()) loaded->outputs.push_back(arrays_of(port));
  for (const StatePort& state : loaded->model->states()) loaded->states.push_back(arrays_of(state.port));
  for (const auto& entry : loaded->model->metadata()) loaded->metadata.push_back(&entry);
  return loaded;
}

}  // namespace npurt

using namespace npurt;

npurt_status* npurt_model_load(const char* path, const npurt_options* options, npurt_model** model) {
  return guarded([&] {
    non_null(model, "model");
    const auto load = [&](const ModelOptions& how) { return load_model(non_null(path, "path"), how); };
    *model = make_model_handle(options, load).release();
  });
}

npurt_status* npurt_model_load_memory(const void* data, size_t byte_size, npurt_release_function release,
                                      void* context, const npurt_options* options, npurt_model** model) {
  return guarded([&] {
    // Before any check, so that it is released whatever fails. The constructor does so where it fails itself.
    SharedBytes bytes{{static_cast<const std::byte*>(data), byte_size}, {data, [=](const void* /*data*/) {
                                                                           if (release != nullptr)
                                                                             release(context);
                                                                         }}};
    non_null(data, "data");
    non_null(model, "model");
    const auto load = [&](const ModelOptions& how) { return load_model(std::move(bytes), "<memory>", how); };
    *model = make_model_handle(options, load).release();
  });
}

void npurt_model_free(npurt_model* model) {
  if (model != nullptr && !model->model->is_stranded()) delete model;
}

npurt_status* npurt_model_input_count(const npurt_model* model, size_t* count) {
  return guarded(
      [&] { *non_null(count, "count") = non_null(model, "model")->model->required_input_count(); });
}

npurt_status* npurt_model_optional_input_count(const npurt_model* model, size_t* count) {
  return guarded([&] {
    *non_null(count, "count") = non_null(model, "model")->model->optional_inputs().defaults.size();
  });
}

npurt_status* npurt_model_output_count(const npurt_model* model, size_t* count) {
  return guarded([&] { *non_null(count, "count") = non_null(model, "model")->outputs.size(); });
}

npurt_status* npurt_model_input(const npurt_model* model, size_t index, npurt_port* port) {
  return guarded([&] {
    check_index(index, non_null(model, "model")->inputs.size(), "input");
    write_struct(port, to_c_port(model->model->inputs()[index], model->inputs[index]), "port");
  });
}

npurt_status* npurt_model_output(const npurt_model* model, size_t index, npurt_port* port) {
  return guarded([&] {
    check_index(index, non_null(model, "model")->outputs.size(), "output");
    write_struct(port, to_c_port(model->model->outputs()[index], model->outputs[index]), "port");
  });
}

npurt_status* npurt_model_state_count(const npurt_model* model, size_t* count) {
  return guarded([&] { *non_null(count, "count") = non_null(model, "model")->states.size(); });
}

npurt_status* npurt_model_state(const npurt_model* model, size_t index, npurt_port* port) {
  return guarded([&] {
    check_index(index, non_null(model, "model")->states.size(), "state");
    write_struct(port, to_c_port(model->model->states()[index].port, model->states[index]), "port");
  });
}

npurt_status* npurt_model_find_input(const npurt_model* model, const char* name, size_t* index) {
  return guarded([&] {
    non_null(model, "model")->model->refuse_folded_input(non_null(name, "name"));
    *non_null(index, "index") = index_of_port(name, model->model->inputs(), "input");
  });
}

npurt_status* npurt_model_find_output(const npurt_model* model, const char* name, size_t* index) {
  return guarded([&] {
    const std::vector<Port>& ports = non_null(model, "model")->model->outputs();
    *non_null(index, "index") = index_of_port(non_null(name, "name"), ports, "output");
  });
}

npurt_status* npurt_model_find_state(const npurt_model* model, const char* name, size_t* index) {
  return guarded([&] {
    std::vector<Port> ports;
    for (const StatePort& state : non_null(model, "model")->model->states()) ports.push_back(state.port);
    *non_null(index, "index") = index_of_port(non_null(name, "name"), ports, "state");
  });
}

npurt_status* npurt_model_metadata_count(const npurt_model* model, size_t* count) {
  return guarded([&] { *non_null(count, "count") = non_null(model, "model")->metadata.size(); });
}

npurt_status* npurt_model_metadata(const npurt_model* model, size_t index, npurt_metadata* entry) {
  return guarded([&] {
    check_index(index, non_null(model, "model")->metadata.size(), "metadata item");
    write_struct(entry, to_c_metadata(*model->metadata[index]), "entry");
  });
}

npurt_status* npurt_model_find_metadata(const npurt_model* model, const char* key, npurt_metadata* entry) {
  return guarded([&] {
    const Metadata& metadata = non_null(model, "model")->model->metadata();
    const auto found = metadata.find(std::string_view(non_null(key, "key")));
    write_struct(entry, found == metadata.end() ? npurt_metadata{} : to_c_metadata(*found), "entry");
  });
}
