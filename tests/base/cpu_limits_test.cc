// The files are as the kernel's cgroup-v1, cgroup-v2 and proc manuals describe them.
#include "base/os/cpu_limits.h"

#include <doctest/doctest.h>
#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/thread_pool.h"

namespace npurt {
namespace {

namespace fs = std::filesystem;

struct FakeRoot {
  FakeRoot() { REQUIRE(mkdtemp(root.data()) != nullptr); }
  ~FakeRoot() { fs::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }
  double quota() const { return cgroup_cpu_quota(root).value_or(-1); }

  std::string root = fs::temp_directory_path() / "npurt_test_XXXXXX";
};

TEST_CASE_FIXTURE(FakeRoot, "in cgroup v2, the tightest quota on the way up holds") {
  CHECK(quota() == -1);
  write("/proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  write("/proc/self/cgroup", "0::/pods/a:b/app");
  write("/sys/fs/cgroup/pods/a:b/app/cpu.max", "max 100000");
  write("/sys/fs/cgroup/other/cpu.max", "1000 100000");
  CHECK(quota() == -1);
  write("/sys/fs/cgroup/pods/cpu.max", "250000 100000");
  CHECK(quota() == 2.5);
  write("/sys/fs/cgroup/pods/a:b/app/cpu.max", "400000 100000");
  CHECK(quota() == 2.5);
  write("/sys/fs/cgroup/pods/a:b/cpu.max", "25000 50000");
  CHECK(quota() == 0.5);
}

TEST_CASE_FIXTURE(FakeRoot, "inside a cgroup namespace, the quota is at the top of the mount") {
  write("/proc/self/mountinfo", "30 22 0:26 / /my\\040groups rw - cgroup2 none rw");
  write("/my groups/cpu.max", "300000 100000");
  write("/proc/self/cgroup", "0::/");
  CHECK(quota() == 3);
  write("/proc/self/cgroup", "0::/../elsewhere");
  CHECK(quota() == -1);
}

TEST_CASE_FIXTURE(FakeRoot, "in cgroup v1, a container's mount starts at its own group") {
  write("/proc/self/mountinfo",
        "31 22 0:27 /docker/c1 /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /docker/c1 /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "33 22 0:29 / /cg/unified rw - cgroup2 cgroup2 rw");
  write("/proc/self/cgroup", "5:cpuset:/docker/c1\n4:cpu,cpuacct:/docker/c1/inner\n0::/");
  for (const std::string folder : {"/cg/cpu,cpuacct", "/cg/cpu,cpuacct/inner"}) {
    write(folder + "/cpu.cfs_quota_us", "-1");
    write(folder + "/cpu.cfs_period_us", "100000");
  }
  CHECK(quota() == -1);
  write("/cg/cpu,cpuacct/cpu.cfs_quota_us", "400000");
  CHECK(quota() == 4);
  write("/cg/cpu,cpuacct/inner/cpu.cfs_quota_us", "150000");
  CHECK(quota() == 1.5);
  write("/proc/self/cgroup", "4:cpu,cpuacct:/docker/c10");
  CHECK(quota() == -1);
}

TEST_CASE("the default thread count follows the affinity of the thread that asks") {
  int threads = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) == 0) threads = ThreadPool(0).size();
  }).join();
  CHECK(threads == 1);
}

}  // namespace
}  // namespace npurt
