// How many threads can run at once without being throttled: what the affinity mask and the cgroups allow.
#pragma once

#include <optional>
#include <string>

namespace npurt {

// The tightest CPU quota of this process's cgroup and its ancestors, v1 or v2, in cores. `root` is put before
// every path that is read.
std::optional<double> cgroup_cpu_quota(const std::string& root = {});

// The cores in the calling thread's affinity mask, or the quota rounded down if that is less. At least 1.
int usable_cores();

}  // namespace npurt
