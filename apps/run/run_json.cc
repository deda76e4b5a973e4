#include "apps/run/run_json.h"

#include "apps/common/json.h"

namespace npurt {
namespace {

Json top_json(const std::vector<Ranking>& rankings) {
  Json rows = Json::array();
  for (const Ranking& ranking : rankings) {
    Json& row = rows.emplace_back(Json::array());
    for (const RankedClass& entry : ranking) {
      row.push_back({{"index", entry.index},
                     {"score", entry.score},
                     {"label", entry.label.empty() ? Json() : Json(entry.label)}});
    }
  }
  return rows;
}

Json comparison_json(const Comparison& comparison) {
  const std::optional<Divergence>& first = comparison.first;
  return {{"passed", comparison.mismatches.empty()},
          {"mismatches", comparison.mismatches},
          {"first_divergence",
           first ? Json{{"node", first->node}, {"op", first->op}, {"tensor", first->tensor}} : Json()}};
}

Json output_json(const Summary& summary) {
  Json json{{"name", summary.name},
            {"dtype", dtype_name(summary.dtype)},
            {"sizes", summary.shape},
            {"nans", summary.nans}};
  if (summary.argmax >= 0) {
    json.update(
        {{"min", summary.min}, {"max", summary.max}, {"mean", summary.mean}, {"argmax", summary.argmax}});
  }
  if (summary.top) json["top"] = top_json(*summary.top);
  return json;
}

}  // namespace

std::string run_json(const RunReport& report) {
  Json json{{"device", report.device},   {"threads", report.threads},
            {"load_ms", report.load_ms}, {"first_run_ms", report.first_run_ms},
            {"kernels", report.kernels}, {"outputs", Json::array()}};
  for (const Summary& summary : report.outputs) json["outputs"].push_back(output_json(summary));
  if (report.bench_runs > 0) {
    json.update({{"runs", report.bench_runs},
                 {"median_ms", report.median_ms},
                 {"min_ms", report.min_ms},
                 {"max_ms", report.max_ms}});
  }
  if (report.data_sets > 0) {
    json["check"] = {{"passed", report.mismatches.empty()},
                     {"data_sets", report.data_sets},
                     {"mismatches", report.mismatches}};
  }
  if (report.comparison) json["compare"] = comparison_json(*report.comparison);
  return json_line(json);
}

std::string chrome_trace(const std::vector<KernelReport>& kernels) {
  Json events = Json::array();
  for (const KernelReport& kernel : kernels) {
    const Json details{{"ops", kernel.ops},
                       {"nodes", kernel.nodes},
                       {"outputs", kernel.outputs},
                       {"flops", kernel.flops},
                       {"bytes", kernel.bytes},
                       {"reference", kernel.is_reference},
                       {"micro_kernel", kernel.micro_kernel}};
    events.push_back({{"name", kernel.nodes.empty() ? kernel.kernel : kernel.nodes.front()},
                      {"cat", kernel.kernel},
                      {"ph", "X"},
                      {"ts", kernel.start_us},
                      {"dur", kernel.duration_us},
                      {"pid", 0},
                      {"tid", 0},
                      {"args", details}});
  }
  return json_line({{"traceEvents", events}});
}

}  // namespace npurt
