// npu-run: runs, checks, times and profiles a model.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "apps/commands.h"
#include "apps/common/command_line.h"
#include "apps/common/device_flags.h"
#include "apps/common/output_path.h"
#include "apps/common/printable.h"
#include "apps/image/flags.h"
#include "apps/npy.h"
#include "apps/run/check.h"
#include "apps/run/dump.h"
#include "apps/run/inputs.h"
#include "apps/run/model_labels.h"
#include "apps/run/profile_table.h"
#include "apps/run/run_json.h"
#include "base/error.h"
#include "base/os/atomic_file.h"
#include "base/os/mapped_file.h"
#include "base/os/process.h"
#include "importers/tensor_proto.h"
#include "runtime/load.h"
#include "runtime/state/saved_state.h"

namespace npurt {
namespace {

using DataSets = std::vector<std::filesystem::path>;

struct RunFlags {
  std::string model;
  std::vector<std::string> inputs;
  std::map<std::string, Shape> shapes;
  ImageOptions images;
  std::string output_folder;
  std::string output_format = "npy";
  int threads = 0;
  DeviceFlags on;
  int bench_runs = 0;
  std::string trace;
  std::string check_folder;
  bool compare = false;
  std::optional<double> tolerance;
  std::vector<std::string> dumps;
  int top = 0;
  std::string labels;
  VerifyFlags verify;
  std::optional<uint64_t> seed;
  bool json = false;
  std::vector<std::string> ties;
  std::string state_to_load;
  std::string state_to_save;
};

double milliseconds(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::vector<Tensor> first_inputs(const RunFlags& flags, const Model& model, const DataSets& data_sets) {
  if (!data_sets.empty()) return read_data_set_inputs(data_sets[0], model);
  const std::vector<Tensor>& defaults = model.optional_inputs().defaults;
  if (!flags.inputs.empty()) return read_inputs(model.inputs(), flags.inputs, flags.images, defaults);
  std::vector<Tensor> inputs =
      random_inputs({model.inputs().begin(), model.inputs().end() - std::ssize(defaults)}, flags.shapes);
  for (size_t index = 0; index < inputs.size(); ++index) {
    fmt::print(stderr, "no -i given: '{}' is seeded random {} {}\n", printable(model.inputs()[index].name),
               dtype_name(inputs[index].dtype), shape_text(inputs[index].shape));
  }
  inputs.insert(inputs.end(), defaults.begin(), defaults.end());
  return inputs;
}

// The inputs that are given a file, though the model has folded them in as weights.
std::vector<std::string> folded_but_fed(const RunFlags& flags, const Model& model,
                                        const DataSets& data_sets) {
  const std::vector<Port>& folded = model.optional_inputs().folded;
  if (folded.empty()) return {};
  std::vector<Port> ports = model.inputs();
  ports.insert(ports.end(), folded.begin(), folded.end());
  const std::vector<std::optional<std::string>> files = assign_files(ports, flags.inputs);
  size_t numbered = 0;
  for (const std::filesystem::path& data_set : data_sets)
    numbered = std::max(numbered, count_input_files(data_set));
  std::vector<std::string> names;
  for (size_t index = model.inputs().size(); index < ports.size(); ++index) {
    if (files[index] || index < numbered) names.push_back(ports[index].name);
  }
  return names;
}

std::vector<Summary> summarise_outputs(const RunFlags& flags, const Session& session) {
  constexpr int kUsualTop = 5;
  const std::vector<std::string> labels =
      flags.labels.empty() ? std::vector<std::string>() : read_labels(flags.labels);
  std::vector<Summary> summaries;
  Shape classes;
  for (const Port& port : session.model().outputs()) {
    const Tensor& output = session.output(summaries.size());
    const std::vector<std::string> texts = element_labels(session.model().metadata(), port.name);
    Summary& summary = summaries.emplace_back(summarise(port.name, output, texts));
    classes.push_back(class_count(output.shape));
    if (!texts.empty() && output.dtype == DType::kI64) continue;  // It stands for texts, which have no order.
    if (!flags.labels.empty()) {
      summary.top = rank_classes(output, flags.top > 0 ? flags.top : kUsualTop, labels);
    } else if (flags.top > 0) {
      summary.top = rank_classes(output, flags.top, labels_in(session.model().metadata(), port.name));
    }
  }
  if (!flags.labels.empty() && std::ranges::count(classes, std::ssize(labels)) == 0) {
    fail(ErrorCode::kInvalidArgument,
         "'{}' has {} label(s), but the model gives {} classes; write one on each line", flags.labels,
         labels.size(), fmt::join(classes, " or "));
  }
  return summaries;
}

// The outputs from `first_dump` on are not the model's own.
void write_outputs(const RunFlags& flags, const Session& session, size_t first_dump) {
  make_folders(flags.output_folder);
  const std::vector<Port>& ports = session.model().outputs();
  for (size_t index = 0; index < ports.size(); ++index) {
    const std::string path = fmt::format("{}/output_{}.{}", flags.output_folder, index, flags.output_format);
    if (flags.output_format == "pb") {
      write_tensor_proto(path, session.output(index), ports[index].name);
    } else {
      write_npy(path, session.output(index));
    }
    if (index >= first_dump)
      fmt::print(stderr, "'{}' is in {}\n", printable(ports[index].name), printable(path));
  }
}

// The session has just run the first data set.
void check(const RunFlags& flags, Session& session, size_t outputs, const DataSets& data_sets,
           RunReport& report) {
  for (const std::filesystem::path& data_set : data_sets) {
    std::vector<Tensor> inputs;  // An output may be an input, so they outlive the comparison.
    if (report.data_sets++ > 0) {
      inputs = read_data_set_inputs(data_set, session.model());
      session.run(inputs);
    }
    compare_outputs(data_set, session, outputs, flags.tolerance, report.mismatches);
  }
  for (const std::string& line : report.mismatches) fmt::print(stderr, "mismatch: {}\n", printable(line));
}

Comparison compare(const RunFlags& flags, const ComparedRun& run) {
  // A saved state fits only the graph that it came from.
  const bool starts_anew = run.state.empty() && !holds_model_file(flags.model);
  Comparison comparison =
      compare_with_reference(run, starts_anew ? open_with_dumps(flags.model, flags.dumps, /*rewrite=*/false,
                                                                {}, flags.threads, run.options.fed)
                                                    .file.graph
                                              : run.session.model().source_graph());
  for (const std::string& line : comparison.mismatches) fmt::print(stderr, "mismatch: {}\n", printable(line));
  return comparison;
}

std::vector<std::byte> state_of(const Session& session) {
  std::vector<std::byte> saved(saved_state_bytes(session));
  save_state(session, saved);
  return saved;
}

void write_state(const Session& session, const std::string& path) {
  AtomicFile file(path);
  file.write(state_of(session));
  file.commit();
}

// Every run starts from the same state.
void bench(Session& session, const std::vector<Tensor>& inputs, int runs, RunReport& report) {
  session.try_run(inputs);  // Untimed: --check may have left the session bound to other shapes.
  std::vector<double> times(runs);
  for (double& time : times) time = milliseconds([&] { session.try_run(inputs); });
  std::sort(times.begin(), times.end());
  report.bench_runs = runs;
  report.median_ms = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
  report.min_ms = times.front();
  report.max_ms = times.back();
}

void profile(Session& session, const std::vector<Tensor>& inputs, const std::string& trace_path) {
  // The median of up to nine runs of each kind, as fit in about a second.
  RunReport plain;
  const double first_ms = milliseconds([&] { session.try_run(inputs); });
  const int runs = static_cast<int>(std::clamp(500 / first_ms, 1.0, 9.0));
  bench(session, inputs, runs, plain);
  std::multimap<double, std::vector<KernelReport>> profiles;
  for (int run = 0; run < runs; ++run) {
    std::vector<KernelReport> kernels = session.profile(inputs);
    double us = 0;
    for (const KernelReport& kernel : kernels) us += kernel.duration_us;
    profiles.emplace(us, std::move(kernels));
  }
  const std::vector<KernelReport>& kernels = std::next(profiles.begin(), (runs - 1) / 2)->second;
  fmt::print(stderr, "{}", profile_table(kernels, plain.median_ms * 1e3));
  AtomicFile trace(trace_path);
  trace.write(chrome_trace(kernels));
  trace.commit();
}

void print_report(const RunFlags& flags, const RunReport& report) {
  const bool has_other_use =
      !flags.output_folder.empty() || ((report.data_sets > 0 || flags.compare) && flags.dumps.empty());
  for (const Summary& summary : report.outputs) {
    if (summary.top || !has_other_use) fmt::print("{}\n", summary_text(summary));
  }
  if (const std::optional<Comparison>& comparison = report.comparison) {
    fmt::print("the outputs {} the reference\n",
               comparison->mismatches.empty() ? "agree with" : "differ from");
    if (comparison->first) fmt::print("first divergence: {}\n", printable(comparison->first->text));
  }
  if (report.data_sets > 0) {
    fmt::print("check {} on {} data set(s)\n", report.mismatches.empty() ? "passed" : "failed",
               report.data_sets);
  }
  if (report.bench_runs > 0) {
    fmt::print("load {:.3f} ms, first run {:.3f} ms, {} kernels, {} thread(s)\n", report.load_ms,
               report.first_run_ms, report.kernels, report.threads);
    fmt::print("median {:.3f} ms, min {:.3f} ms, max {:.3f} ms over {} runs\n", report.median_ms,
               report.min_ms, report.max_ms, report.bench_runs);
  }
}

void check_flags(const RunFlags& flags) {
  check_usage([&] { check_image_options(flags.images); });
  if (flags.inputs.empty() && flags.images != ImageOptions{}) refuse_usage("the image flags need -i IMAGE");
  if (flags.tolerance && (*flags.tolerance < 0 || (flags.check_folder.empty() && !flags.compare)))
    refuse_usage("--tolerance is 0 or more, and needs --check or --compare");
}

std::shared_ptr<const Model> load(const RunFlags& flags, const ModelOptions& options, size_t& dumps) {
  DumpedModel model =
      open_with_dumps(flags.model, flags.dumps, /*rewrite=*/true, flags.verify, flags.threads, options.fed);
  dumps = model.dumps;
  ModelOptions with_state = options;
  with_state.state = fmt::to_string(fmt::join(flags.ties, ","));
  return make_model(std::move(model.file), flags.model, with_state);
}

bool run(const RunFlags& flags) {
  check_flags(flags);
  for (const std::string& output : {flags.trace, flags.state_to_save}) {
    if (!output.empty()) check_output(output, flags.model);
  }
  ModelOptions options = flags.on.options();
  const DataSets data_sets = flags.check_folder.empty() ? DataSets() : find_data_sets(flags.check_folder);
  RunReport report{flags.on.device};
  std::unique_ptr<Session> session;
  size_t dumps = 0;
  report.load_ms = milliseconds([&] {
    std::shared_ptr<const Model> model = load(flags, options, dumps);
    options.fed = folded_but_fed(flags, *model, data_sets);
    if (!options.fed.empty()) model = load(flags, options, dumps);
    session = std::make_unique<Session>(std::move(model), flags.threads);
  });
  const uint64_t seed = flags.seed.value_or(static_cast<uint32_t>(draw_seed()));
  session->set_seed(seed);
  const size_t own_outputs = session->model().outputs().size() - dumps;
  report.threads = session->pool().size();
  if (session->model().states().empty() && !(flags.state_to_load.empty() && flags.state_to_save.empty()))
    fail(ErrorCode::kInvalidArgument, "the model has no state to load or save; add --state INPUT=OUTPUT");
  if (!flags.state_to_load.empty()) restore_state(*session, MappedFile(flags.state_to_load).bytes());
  const bool runs_again = flags.bench_runs > 0 || !flags.trace.empty();
  const bool compares_state = flags.compare && !flags.state_to_load.empty();
  const std::vector<std::byte> first_state =
      runs_again || compares_state ? state_of(*session) : std::vector<std::byte>();

  const std::vector<Tensor> inputs = first_inputs(flags, session->model(), data_sets);
  report.first_run_ms = milliseconds([&] { session->run(inputs); });
  report.kernels = session->kernel_count();
  report.outputs = summarise_outputs(flags, *session);
  if (!flags.output_folder.empty()) write_outputs(flags, *session, own_outputs);
  if (flags.compare) {
    const auto state = std::span(first_state).first(compares_state ? first_state.size() : 0);
    report.comparison =
        compare(flags, {*session, options, flags.threads, inputs, state, flags.tolerance, seed});
  }
  check(flags, *session, own_outputs, data_sets, report);
  if (!flags.state_to_save.empty()) write_state(*session, flags.state_to_save);
  if (runs_again) restore_state(*session, first_state);
  if (flags.bench_runs > 0) bench(*session, inputs, flags.bench_runs, report);
  if (!flags.trace.empty()) profile(*session, inputs, flags.trace);

  if (flags.json) {
    fmt::print("{}", run_json(report));
  } else {
    print_report(flags, report);
  }
  return report.mismatches.empty() && (!report.comparison || report.comparison->mismatches.empty());
}

}  // namespace

int npu_run(int argc, char** argv) {
  RunFlags flags;
  CommandLine command(
      "npu-run", "Runs, checks, times and profiles a model.",
      "  npu-run model.fb -i photo.jpg --resize 256 --mean 0.5 --std 0.5 --top 5 --labels names.txt\n"
      "  npu-run model.fb -i input_ids=ids.npy -i attention_mask=mask.npy -o results\n"
      "  npu-run model.onnx --check folder_with_test_data_sets\n"
      "  npu-run model.onnx -i x.npy --compare --dump '/layer1/*' -o results\n"
      "  npu-run model.fb --shape image=8,3,224,224 --threads 2 --bench 100 --json\n");
  command.required("model", "MODEL", flags.model, "A .fb file, or a model that npu-convert takes");
  command.repeated(
      "-i,--input", "[NAME=]FILE", flags.inputs,
      "An input, as .npy, TensorProto .pb, PNG or JPEG; without any, inputs are seeded and random");
  add_image_flags(command, flags.images);
  command.shapes(flags.shapes, "The sizes of a random input, whose open sizes are otherwise 1");
  command.text("-o,--output", "DIR", flags.output_folder, "Write output_0.npy, ... in place of a summary");
  command.choice("--output-format", {"npy", "pb"}, flags.output_format, "The kind of file that -o writes");
  command.number("--top", "K", 1, flags.top, "Show each output's best classes, with the model's own labels");
  command.text("--labels", "FILE", flags.labels, "The classes' names, one on each line");
  command.repeated("--dump", "NAME", flags.dumps,
                   "Make a tensor inside the model a further output; * matches any text");
  command.number("--threads", "N", 0, flags.threads,
                 "The default, 0, takes every core that the process may use");
  flags.on.add_to(command);
  command.number("--bench", "RUNS", 1, flags.bench_runs, "Time this many further runs");
  command.text("--profile", "TRACE.json", flags.trace,
               "Time each kernel: print a table and write a Chrome trace");
  command.text("--check", "DIR", flags.check_folder, "Compare with DIR/test_data_set_*/{input,output}_N.pb");
  command.flag("--compare", flags.compare,
               "Compare with the reference backend, and name the first node that diverges");
  command.real("--tolerance", flags.tolerance,
               "The relative error that --check and --compare allow (default: by dtype)");
  command.number("--seed", "N", flags.seed, "Make the random ops that have no seed of their own repeat");
  flags.verify.add_to(command, "Refuse a model that has no checksums, as only a .fb file has them");
  command.repeated("--state", "INPUT=OUTPUT", flags.ties,
                   "Carry an output over to an input, in place of the file's ties; * matches any text, and "
                   "none unties all");
  command.text("--load-state", "FILE", flags.state_to_load, "Start from the state in this file");
  command.text("--save-state", "FILE", flags.state_to_save, "Write the state that the run leaves");
  command.flag("--json", flags.json, "Print one JSON object in place of text");
  command.forbid_together("--check", "--input");
  command.forbid_together("--check", "--shape");
  command.forbid_together("--input", "--shape");
  return command.run(argc, argv, [&] { return run(flags); });
}

}  // namespace npurt
