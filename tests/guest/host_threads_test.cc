// Sessions on the host's own threads.
#include <sys/wait.h>
#include <tbb/global_control.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <thread>

#include "guest/hosting.h"
#include "runtime/file/model_file.h"
#include "runtime/model_case.h"
#include "runtime/temporary_file.h"

namespace npurt {
namespace {

struct Host {
  enum class Manner { kAtOnce, kLastFirst, kDropsAll };

  static void parallel(void* context, size_t count, npurt_task_function task, void* job) {
    Host& host = *static_cast<Host*>(context);
    ++host.loops;
    host.widest = std::max(host.widest, count);
    if (host.before) host.before();
    std::vector<std::jthread> threads;
    while (count-- > 0 && host.manner != Manner::kDropsAll) {
      if (host.manner == Manner::kLastFirst) {
        task(job, count);
        continue;
      }
      threads.emplace_back([=, &host] {
        std::fesetround(FE_UPWARD);
        task(job, count);
        if (std::fegetround() != FE_UPWARD) host.has_lost_mode = true;
      });
    }
  }

  npu::Options options(const char* threads = "4") {
    npu::Options made;
    made.set("threads", threads).set_parallel(parallel, this);
    return made;
  }

  Manner manner = Manner::kAtOnce;
  std::function<void()> before;
  int loops = 0;
  size_t widest = 0;
  std::atomic<bool> has_lost_mode = false;
};

struct HostedNet : Host {
  tbb::global_control limit{tbb::global_control::max_allowed_parallelism, 4};
  npu::Model model{kModels + "net.onnx", npu::Options().set("threads", "4")};
  Images images{100};
  npu::Session on_tbb{model};
  Floats expected = images.through(on_tbb);
};

TEST_CASE_FIXTURE(HostedNet, "the host's four threads give oneTBB's bits, however it runs the tasks") {
  npu::Session session(model, options());
  for (const Manner each : {Manner::kAtOnce, Manner::kLastFirst, Manner::kDropsAll}) {
    manner = each;
    loops = 0;
    CHECK(images.through(session) == expected);
    CHECK(loops > 0);
  }
  CHECK(widest == 4);
  CHECK(!has_lost_mode.load());
}

TEST_CASE_FIXTURE(HostedNet,
                  "a session has its model's parallel function, unless it is given another or none") {
  const npu::Model hosted(kModels + "net.onnx", options("3"));
  const auto calls_host = [&](const npu::Options& given) {
    npu::Session session(hosted, given);
    loops = 0;
    CHECK(images.through(session) == expected);
    return loops > 0;
  };
  CHECK(calls_host(npu::Options()));
  CHECK(widest == 3);
  CHECK(!calls_host(npu::Options().set("threads", "1")));
  npu::Options none;
  CHECK(!calls_host(none.set_parallel(nullptr, nullptr)));
}

TEST_CASE_FIXTURE(HostedNet, "a cancel reaches the host's threads, and the session works on") {
  npu::Session session(model, options());
  before = [&] { npurt_session_cancel(session.get()); };
  CHECK_THROWS_WITH(images.through(session), Contains("cancelled"));
  before = nullptr;
  npurt_session_resume(session.get());
  CHECK(images.through(session) == expected);
}

TEST_CASE("the host's threads verify a large file's weights") {
  ModelCase c;
  const ValueId x = c.input({1, 1024});
  c.set_outputs({c.op("MatMul", {c.op("MatMul", {x, c.weights({1024, 1100})}), c.weights({1100, 1024})})});
  const TemporaryFile file;
  write_model_file(c.graph, file.path());
  Host host;
  const npu::Model model(file.path(), host.options());
  CHECK(host.loops == 1);
  std::fstream(file.path()).seekp(6 << 20).write("damage", 6);
  CHECK_THROWS_WITH(npu::Model(file.path(), host.options()), Contains("checksum"));
}

TEST_CASE_FIXTURE(HostedNet, "a forked child does not call on the host's threads, which it has lost") {
  npu::Session session(model, options());
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::this_thread::yield();
  });
  const pid_t child = fork();
  if (child == 0) _exit(images.through(session) == expected && loops == 0 ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE_FIXTURE(HostedNet, "the host may run another session while it waits for a loop") {
  Host other;
  npu::Session outer(model, options());
  npu::Session inner(model, other.options());
  before = [&] {
    if (loops == 1) CHECK(images.through(inner) == expected);
  };
  CHECK(images.through(outer) == expected);
  CHECK(other.loops > 0);
}

}  // namespace
}  // namespace npurt
