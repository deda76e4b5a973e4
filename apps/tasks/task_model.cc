#include "apps/tasks/task_model.h"

#include "convert/conversion.h"
#include "runtime/c_api/handles.h"
#include "runtime/load.h"

namespace npurt {

npu::detail::Owned<npurt_model> load_task_model(const std::string& path, const std::string& weights,
                                                const npurt_options* options,
                                                const std::function<void(const std::string&)>& on_stage) {
  const auto make = [&](const ModelOptions& how) {
    if (weights.empty()) return load_model(path, how);
    ConversionRequest request{
        .model = path,
        .import = {.fed = how.fed, .cache_type = how.cache_type, .stores_float16 = how.stores_float16()}};
    set_weight_type(request, weights);
    if (!how.state.empty()) request.ties = {how.state};
    if (on_stage) request.on_stage = on_stage;
    return make_model(convert_in_memory(request), path, how);
  };
  return npu::detail::Owned<npurt_model>(make_model_handle(options, make).release());
}

}  // namespace npurt
