// The C API's report of where each op runs.
#include "runtime/c_api/boundary.h"
#include "runtime/c_api/handles.h"

using namespace npurt;

namespace {

// Few callers ask, so loading does not pay for it.
const std::vector<Placement>& placements_of(const npurt_model* model) {
  std::call_once(non_null(model, "model")->placements_made, [&] {
    model->model->check_file();
    model->placements = report_placements(*model->model);
  });
  return model->placements;
}

}  // namespace

npurt_status* npurt_model_placement_count(const npurt_model* model, size_t* count) {
  return guarded([&] { *non_null(count, "count") = placements_of(model).size(); });
}

npurt_status* npurt_model_placement(const npurt_model* model, size_t index, npurt_placement* placement) {
  return guarded([&] {
    check_index(index, placements_of(model).size(), "placement");
    const Placement& found = placements_of(model)[index];
    write_struct(placement,
                 npurt_placement{.node = found.node.c_str(),
                                 .op = found.op.c_str(),
                                 .device = found.device.c_str(),
                                 .reason = found.reason.c_str(),
                                 .is_fallback = found.is_fallback ? 1 : 0},
                 "placement");
  });
}
