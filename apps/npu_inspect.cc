// npu-inspect: shows a model's inputs, outputs, weights and plan.
#include "apps/commands.h"
#include "apps/common/command_line.h"
#include "apps/common/device_flags.h"
#include "apps/common/input_shapes.h"
#include "apps/common/output_path.h"
#include "apps/common/verify_flags.h"
#include "apps/inspect/dot.h"
#include "apps/inspect/inspection.h"
#include "base/os/atomic_file.h"

namespace npurt {
namespace {

struct InspectFlags {
  std::string model;
  bool plan = false;
  DeviceFlags on;
  std::map<std::string, Shape> shapes;
  VerifyFlags verify;
  std::string dot_path;
  bool json = false;
};

bool inspect(const InspectFlags& flags) {
  if (!flags.dot_path.empty()) check_output(flags.dot_path, flags.model);
  const ModelOptions options = flags.on.options();
  OpenedModel opened = flags.verify.open(flags.model);
  Inspection inspection{.file = std::move(opened.file),
                        .imported_from = opened.imported_from,
                        .verified = flags.verify.insists};
  Graph& graph = inspection.file.graph;
  fix_input_shapes(graph.inputs, flags.shapes);
  inspection.weights = list_weights(graph);
  if (flags.plan || flags.verify.insists || !flags.dot_path.empty()) {
    // Planning runs every shape rule, which is part of verifying.
    const Model model(graph, options, inspection.file.ties);
    if (flags.plan) inspection.plan = report_plan(model);
    if (!flags.dot_path.empty()) {
      AtomicFile file(flags.dot_path);
      file.write(plan_dot(model));
      file.commit();
    }
  }
  fmt::print("{}", flags.json ? inspection_json(inspection) : inspection_text(inspection));
  return true;
}

}  // namespace

int npu_inspect(int argc, char** argv) {
  InspectFlags flags;
  CommandLine command("npu-inspect", "Shows a model's inputs, outputs, weights and plan.",
                      "  npu-inspect model.fb\n"
                      "  npu-inspect model.fb --plan --shape image=1,3,224,224\n"
                      "  npu-inspect model.fb --verify --graph model.dot\n");
  command.required("model", "MODEL", flags.model, "A .fb file, or a model that npu-convert takes");
  command.flag("--plan", flags.plan, "Show each kernel, its bytecode, and why each conversion is there");
  flags.on.add_to(command);
  command.shapes(flags.shapes, "Plan and draw for these sizes of an input; may be repeated");
  flags.verify.add_to(command, "Report on the weights' checksums, and check that the model loads");
  command.text("--graph", "OUT.dot", flags.dot_path, "Draw the kernels and layouts for Graphviz");
  command.flag("--json", flags.json, "Print one JSON object in place of text");
  return command.run(argc, argv, [&] { return inspect(flags); });
}

}  // namespace npurt
