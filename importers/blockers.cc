#include "importers/blockers.h"

#include <map>
#include <set>

namespace npurt {
namespace {

std::string names_text(const std::vector<std::string_view>& names) {
  constexpr size_t kShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += fmt::format("{}'{}'", i == 0 ? "" : ", ", names[i]);
  }
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace

bool attempt(std::vector<Blocker>& blockers, std::string_view group, std::string_view name,
             FunctionRef<void()> step, FunctionRef<bool()> is_exhausted) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    if (is_exhausted() || error.code() == ErrorCode::kOutOfMemory) throw;
    blockers.push_back({error.code(), std::string(group), std::string(name), error.what()});
  } catch (const Blocked&) {
    // Its cause is on the list.
  }
  return false;
}

void report_blockers(const std::vector<Blocker>& blockers) {
  std::map<std::string_view, std::map<std::string_view, std::vector<std::string_view>>> groups;
  // A body may have been lowered more than once.
  std::set<std::tuple<std::string_view, std::string_view, std::string_view>> distinct;
  std::set<std::string_view> untried;
  for (const Blocker& blocker : blockers) {
    if (blocker.reason.empty()) {
      untried.insert(blocker.name);
    } else if (distinct.emplace(blocker.group, blocker.reason, blocker.name).second) {
      groups[blocker.group][blocker.reason].push_back(blocker.name);
    }
  }
  std::string text = fmt::format("{} blocker{}", distinct.size(), distinct.size() == 1 ? "" : "s");
  for (const auto& [group, reasons] : groups) {
    text += fmt::format("\n  {}", group);
    for (const auto& [reason, names] : reasons)
      text += fmt::format("\n    {}: {}", names_text(names), reason);
  }
  if (!untried.empty()) {
    text += fmt::format(
        "\n  {} node(s) behind these were checked only by op and attribute names, as the model does not "
        "declare their inputs' types",
        untried.size());
  }
  throw Error(blockers.front().code, text);
}

}  // namespace npurt
