// Cuts a model's steps into tasks as for any number of threads, runs them all on one, and prints their times.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <chrono>

#include "apps/common/json.h"
#include "apps/run/check.h"
#include "runtime/load.h"

namespace npurt {
namespace {

class TaskTimer : public ParallelLoop {
 public:
  explicit TaskTimer(int workers) : workers_(workers) {}

  int workers() const override { return workers_; }

  // Every task is worker 0's, whose scratch is then as warm as each core's own would be.
  void run(int64_t tasks, FunctionRef<void(int64_t, int)> body) override {
    if (tasks == 0) return;
    loops_.push_back({marks_.size(), static_cast<size_t>(tasks)});
    marks_.push_back(now_us());
    for (int64_t task = 0; task < tasks; ++task) {
      body(task, 0);
      marks_.push_back(now_us());
    }
  }

  // Each step, with the times of the tasks of each of its loops. Steps that share a launch count as one.
  Json profile(Session& session, std::span<const Tensor> inputs) {
    loops_.clear();
    marks_.clear();
    start_ = std::chrono::steady_clock::now();
    const std::vector<KernelReport> kernels = session.profile(inputs);
    Json steps = Json::array();
    auto loop = loops_.begin();
    for (size_t first = 0, end = 0; first < kernels.size(); first = end) {
      while (end < kernels.size() && kernels[end].launch == kernels[first].launch) ++end;
      const double end_us = kernels[end - 1].start_us + kernels[end - 1].duration_us;
      Json loops = Json::array();
      for (; loop != loops_.end() && marks_[loop->first] < end_us; ++loop) {
        Json& tasks = loops.emplace_back(Json::array());
        for (size_t mark = loop->first; mark < loop->first + loop->tasks; ++mark)
          tasks.push_back(marks_[mark + 1] - marks_[mark]);
      }
      steps.push_back({{"pattern", fmt::format("{}: {}", kernels[first].kernel, kernels[first].pattern)},
                       {"outputs", kernels[first].outputs},
                       {"microseconds", end_us - kernels[first].start_us},
                       {"loops", loops}});
    }
    return steps;
  }

 private:
  struct Loop {
    size_t first;  // Of its marks: one at its start, and one after each task.
    size_t tasks;
  };

  double now_us() const {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start_).count();
  }

  int workers_;
  std::chrono::steady_clock::time_point start_;
  std::vector<Loop> loops_;
  std::vector<double> marks_;
};

struct Team {
  Team(const std::shared_ptr<const Model>& model, int threads) : timer(threads), session(model, 1) {
    session.pool().delegate_to(timer);
  }

  TaskTimer timer;
  Session session;
};

}  // namespace
}  // namespace npurt

int main(int argc, char** argv) try {
  using namespace npurt;
  std::string path;
  std::string data_set;
  std::vector<int> counts;
  int runs = 3;
  CLI::App app(
      "Prints a line of JSON for each run: its thread count, and its steps with their tasks' times.");
  app.add_option("model", path)->required();
  app.add_option("data_set", data_set, "A test_data_set_N folder")->required();
  app.add_option("--threads", counts, "Thread counts, which take turns")
      ->required()
      ->check(CLI::Range(1, 1024));
  app.add_option("--runs", runs, "For each thread count")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  const std::shared_ptr<const Model> model = load_model(path);
  const std::vector<Tensor> inputs = read_data_set_inputs(data_set, *model);
  std::vector<std::unique_ptr<Team>> teams;
  for (const int threads : counts) {
    Team& team = *teams.emplace_back(std::make_unique<Team>(model, threads));
    team.timer.profile(team.session, inputs);
  }
  for (int run = 0; run < runs; ++run) {
    for (const std::unique_ptr<Team>& team : teams) {
      fmt::print("{}", json_line({{"threads", team->timer.workers()},
                                  {"steps", team->timer.profile(team->session, inputs)}}));
    }
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "task_times: {}\n", error.what());
  return 1;
}
