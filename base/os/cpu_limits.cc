#include "base/os/cpu_limits.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <string_view>
#include <vector>

namespace npurt {
namespace {

using Words = std::vector<std::string_view>;

// Empty where it cannot be read. Files in /proc tell no size and cannot be mapped, and a stream would take a
// failed allocation for the file's end.
std::string read_text(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  const std::unique_ptr<const int, void (*)(const int*)> closer(&file, [](const int* open) { close(*open); });
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = read(file, piece.data(), piece.size())) > 0;) text.append(piece.data(), got);
  return text;
}

Words split(std::string_view text, char separator) {
  Words words;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    words.push_back(text.substr(start, end - start));
  }
  return words;
}

bool lists_cpu(std::string_view controllers) {
  return std::ranges::count(split(controllers, ','), "cpu") > 0;
}

// 0 for "max" and anything else that is no number.
int64_t leading_number(std::string_view text, int base = 10) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

// mountinfo writes a space or a backslash in a path as a backslash and three octal digits.
std::string unescape(std::string_view path) {
  std::string plain;
  for (size_t i = 0; i < path.size(); ++i) {
    const bool is_escape = path[i] == '\\' && i + 3 < path.size();
    plain += is_escape ? static_cast<char>(leading_number(path.substr(i + 1, 3), 8)) : path[i];
    if (is_escape) i += 3;
  }
  return plain;
}

// A line of /proc/self/cgroup is "id:controllers:path", and v2's has no controllers.
std::optional<std::string_view> own_group(std::string_view memberships, bool is_v2) {
  for (const std::string_view line : split(memberships, '\n')) {
    const Words fields = split(line, ':');
    if (fields.size() >= 3 && (is_v2 ? fields[1].empty() : lists_cpu(fields[1])))
      return line.substr(fields[2].data() - line.data());
  }
  return std::nullopt;
}

std::optional<double> quota_of(const std::string& folder, bool is_v2) {
  const std::string text =
      is_v2 ? read_text(folder + "/cpu.max")
            : read_text(folder + "/cpu.cfs_quota_us") + ' ' + read_text(folder + "/cpu.cfs_period_us");
  const Words words = split(text, ' ');
  const int64_t quota = leading_number(words.front());
  const int64_t period = leading_number(words.back());
  if (words.size() != 2 || quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<double>(quota) / static_cast<double>(period);
}

// The path of `group` within a mount that shows the hierarchy from `top` down, as a container's does.
std::optional<std::string_view> below(std::string_view group, std::string_view top) {
  if (top == "/") top = {};
  if (!group.starts_with(top)) return std::nullopt;
  group.remove_prefix(top.size());
  if (group == "/") return std::string_view();
  return group.empty() || (group[0] == '/' && !group.starts_with("/..")) ? std::optional(group)
                                                                         : std::nullopt;
}

int cores_in_affinity() {
  std::array<cpu_set_t, 8> mask{};  // For 8,192 cores, the most that Linux is built for.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0)
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return CPU_COUNT_S(sizeof mask, mask.data());
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const std::string& root) {
  const std::string memberships = read_text(root + "/proc/self/cgroup");
  const std::string mounts = read_text(root + "/proc/self/mountinfo");
  std::optional<double> tightest;
  for (const std::string_view line : split(mounts, '\n')) {
    // "id parent device top mount-point options tags... - type source super-options"
    const size_t dash = line.find(" - cgroup");
    if (dash == line.npos) continue;
    const Words mount = split(line.substr(0, dash), ' ');
    const Words system = split(line.substr(dash + 3), ' ');
    const bool is_v2 = system[0] == "cgroup2";
    if (mount.size() < 5 || !(is_v2 || lists_cpu(system.back()))) continue;
    const std::optional<std::string_view> group = own_group(memberships, is_v2);
    std::optional<std::string_view> path = group ? below(*group, unescape(mount[3])) : std::nullopt;
    while (path) {
      const std::optional<double> quota = quota_of(root + unescape(mount[4]) + std::string(*path), is_v2);
      if (quota) tightest = std::min(*quota, tightest.value_or(*quota));
      path = path->empty() ? std::nullopt : std::optional(path->substr(0, path->rfind('/')));
    }
  }
  return tightest;
}

// Rounded down, because a thread that is throttled in mid-task holds up the whole loop.
int usable_cores() {
  const int cores = cores_in_affinity();
  return std::max(1, static_cast<int>(std::min<double>(cores, cgroup_cpu_quota().value_or(cores))));
}

}  // namespace npurt
