// allocation_sweep [--cold] [stride=N] [size=N] [OPTION=VALUE]... MODEL...
//
// Fails the first allocation of a load, then the second, and so on; then the same for a session's life. Each
// failure must be NPURT_OUT_OF_MEMORY or be absorbed, leak nothing, and leave the call able to succeed when
// it is made again, with the same results. With --cold each try is a new process, so that first uses fail
// too.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>

#include "guest/allocation_faults.h"
#include "guest/example_ops.h"

namespace npurt {
namespace {

int64_t g_position = 0;
bool g_has_failed = false;

[[noreturn]] void give_up(const char* what, const char* detail = "") {
  stop_failing();
  std::fprintf(stderr, "allocation %lld: %s %s\n", static_cast<long long>(g_position), what, detail);
  std::_Exit(1);
}

// Makes a call, and again if it finds no memory.
template <typename Function, typename... Args>
void insist(Function function, Args... args) {
  npurt_status* status = function(args...);
  if (status == nullptr) return;
  if (!stop_failing() || npurt_status_code(status) != NPURT_OUT_OF_MEMORY)
    give_up("the wrong status:", npurt_status_message(status));
  g_has_failed = true;
  npurt_status_free(status);
  if ((status = function(args...)) != nullptr)
    give_up("the second try failed:", npurt_status_message(status));
}

uint64_t mixed(uint64_t hash, const void* data, size_t bytes) {
  return hash * 31 + std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

// Open sizes become `size`. Floats are small, and other elements 1.
class Inputs {
 public:
  Inputs(const npu::Model& model, int64_t size) {
    for (const npurt_port& port : model.inputs()) {
      std::vector<int64_t>& sizes = sizes_.emplace_back(port.sizes, port.sizes + port.rank);
      for (int64_t& open : sizes) open = open < 0 ? size : open;
      npurt_tensor& tensor = tensors.emplace_back(npu::tensor(port.dtype, sizes, nullptr, 0));
      npu::describe(tensor);
      std::vector<float>& data = data_.emplace_back(tensor.byte_size / sizeof(float) + 1);
      tensor.data = data.data();
      for (size_t i = 0; port.dtype == NPURT_FLOAT32 && i < data.size(); ++i)
        data[i] = static_cast<float>(i % 7) / 8;
      const size_t width = port.dtype == NPURT_INT64 ? 8 : port.dtype == NPURT_INT32 ? 4 : 1;
      for (size_t i = 0; port.dtype != NPURT_FLOAT32 && i < tensor.byte_size; i += width)
        static_cast<char*>(tensor.data)[i] = 1;
    }
  }

  std::vector<npurt_tensor> tensors;

 private:
  std::vector<std::vector<int64_t>> sizes_;
  std::vector<std::vector<float>> data_;
};

class Subject {
 public:
  Subject(const std::string& path, const npu::Options& options, int64_t size)
      : path_(path),
        options_(options),
        model_(path, options),
        small_(model_, 1),
        large_(model_, size),
        outputs_(model_.outputs().size()),
        has_state_(!model_.states().empty()) {
    std::ifstream file(path, std::ios::binary);
    bytes_.assign(std::istreambuf_iterator<char>(file), {});
  }

  // The model's worth shows in the runs of use().
  uint64_t load(bool from_memory) {
    npurt_model* model = nullptr;
    from_memory ? insist(npurt_model_load_memory, bytes_.data(), bytes_.size(), nullptr, nullptr,
                         options_.get(), &model)
                : insist(npurt_model_load, path_.c_str(), options_.get(), &model);
    size_t placements = 0;
    insist(npurt_model_placement_count, model, &placements);
    npurt_model_free(model);
    return placements;
  }

  uint64_t use() {
    npurt_session* session = nullptr;
    insist(npurt_session_create, model_.get(), nullptr, &session);
    uint64_t hash = run(session, small_, 0);
    hash = run(session, large_, hash);
    if (has_state_) hash = move_state(session, hash);
    insist(npurt_session_trim, session);
    hash = run(session, large_, hash);
    npurt_session_free(session);
    return hash;
  }

 private:
  uint64_t run(npurt_session* session, const Inputs& inputs, uint64_t hash) const {
    for (size_t i = 0; i < inputs.tensors.size(); ++i)
      insist(npurt_session_set_input, session, i, &inputs.tensors[i]);
    if (&inputs == &small_) insist(npurt_session_prepare, session);
    insist(npurt_session_run, session);
    for (size_t i = 0; i < outputs_; ++i) {
      npurt_tensor output = NPURT_TENSOR_INIT;
      insist(npurt_session_get_output, session, i, &output);
      hash = mixed(hash, output.data, output.byte_size);
    }
    return hash;
  }

  uint64_t move_state(npurt_session* session, uint64_t hash) {
    size_t bytes = 0;
    insist(npurt_session_save_state, session, saved_.data(), saved_.size(), &bytes);
    insist(npurt_session_reset_state, session);
    insist(npurt_session_restore_state, session, saved_.data(), bytes);
    npurt_tensor state = NPURT_TENSOR_INIT;
    insist(npurt_session_get_state, session, 0, &state);
    insist(npurt_session_set_state, session, 0, &state);
    return mixed(hash, saved_.data(), bytes);
  }

  std::string path_;
  std::string bytes_;
  const npu::Options& options_;
  npu::Model model_;
  Inputs small_;
  Inputs large_;
  size_t outputs_;
  bool has_state_;
  std::vector<char> saved_ = std::vector<char>(1 << 20);
};

using Scenario = std::function<uint64_t()>;

struct Outcome {
  bool reached = false;  // Whether there were that many allocations.
  uint64_t result = 0;
};

Outcome try_once(const Scenario& scenario, bool lasting) {
  g_has_failed = false;
  fail_allocation(g_position, lasting);
  const uint64_t result = scenario();
  return {stop_failing() || g_has_failed, result};
}

// What grows once is a cache or a static; a leak grows every time.
Outcome try_here(const Scenario& scenario, bool lasting) {
  for (int repeat = 0; repeat < 8; ++repeat) {
    const int64_t before = live_allocations();
    const Outcome outcome = try_once(scenario, lasting);
    if (live_allocations() <= before) return outcome;
  }
  give_up("it leaks");
}

Outcome try_in_child(const Scenario& scenario, bool lasting) {
  int ends[2];
  Outcome outcome;
  if (pipe(ends) != 0) give_up("there is no pipe");
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Only turns a hang into a failure.
    outcome = try_once(scenario, lasting);
    std::_Exit(write(ends[1], &outcome, sizeof outcome) < 0 ? 1 : 0);
  }
  close(ends[1]);
  int status = 0;
  waitpid(child, &status, 0);
  if (read(ends[0], &outcome, sizeof outcome) != sizeof outcome)
    give_up("the child died:", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "");
  close(ends[0]);
  return outcome;
}

void sweep(const char* name, const Scenario& scenario, int64_t stride, bool cold) {
  const auto attempt = cold ? try_in_child : try_here;
  g_position = INT64_MAX;
  const uint64_t expected = attempt(scenario, false).result;
  bool reached = true;
  for (g_position = 0; reached; g_position += stride) {
    for (const bool lasting : {false, true}) {
      // oneTBB starts with a dlopen, and glibc 2.36's crashes where every malloc fails from a certain one on.
      if (cold && lasting) continue;
      const Outcome outcome = attempt(scenario, lasting);
      if (outcome.result != expected) give_up("the results differ");
      reached = outcome.reached;
    }
  }
  if (g_position == stride) give_up("nothing was made to fail");
  std::printf("  %s: %lld allocations\n", name, static_cast<long long>(g_position - stride));
  std::fflush(stdout);
}

}  // namespace
}  // namespace npurt

int main(int count, char** words) try {
  using namespace npurt;
  npu::Options options = options_with_example_ops();
  options.set("threads", "1");
  int64_t stride = 1;
  int64_t size = 3;  // Of open axes, after a first run with 1.
  bool cold = false;
  for (const std::string& word : std::vector<std::string>(words + 1, words + count)) {
    const size_t equals = word.find('=');
    if (word == "--cold") {
      cold = true;
    } else if (word.starts_with("stride=")) {
      stride = std::stoll(word.substr(equals + 1));
    } else if (word.starts_with("size=")) {
      size = std::stoll(word.substr(equals + 1));
    } else if (equals != word.npos) {
      options.set(word.substr(0, equals), word.substr(equals + 1));
    } else {
      std::printf("%s\n", word.c_str());
      Subject subject(word, options, size);
      if (!cold)
        sweep(
            "load", [&] { return subject.load(g_position / stride % 2 == 1); }, stride, cold);
      sweep(
          "session", [&] { return subject.use(); }, stride, cold);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
