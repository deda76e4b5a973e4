#include "fusion/grouping/grouping.h"

#include <algorithm>

#include "fusion/dvm/registry.h"
#include "fusion/dvm/trace.h"
#include "fusion/segments/overwrites.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

// Each trial traces the whole group, so this bounds planning time.
constexpr size_t kMaxGroupNodes = 320;
// So does this: a search for a cycle that meets more readers is taken to have found one.
constexpr int64_t kMaxSearchedReaders = 4096;

constexpr int64_t kFewestEpilogueColumns = 16;

class Grouper {
 public:
  explicit Grouper(const Planning& planning)
      : planning_(planning),
        groups_(planning.nodes.size()),
        group_of_(planning.nodes.size(), -1),
        visited_(planning.nodes.size()),
        readers_(planning.graph().values.size()),
        overwrites_after_(planning.nodes.size()),
        is_output_(planning.graph().values.size()) {
    for (int index = 0; index < std::ssize(planning.nodes); ++index) {
      if (planning.nodes[index].role == Role::kView) continue;
      if (is_overwrite(planning.nodes[index])) {
        for (const int reader : readers_[planning.root[planning.nodes[index].inputs[0]]])
          overwrites_after_[reader].push_back(index);
      }
      for (const ValueId input : planning.nodes[index].inputs) {
        if (input != kNoValue) readers_[planning.root[input]].push_back(index);
      }
    }
    for (const Port& port : planning.graph().outputs) is_output_[port.value] = true;
  }

  std::vector<Group> run() && {
    const std::vector<Stage> stages = value_stages(planning_);
    for (int index = 0; index < std::ssize(planning_.nodes); ++index) {
      const PlannedNode& node = planning_.nodes[index];
      if (node.role == Role::kView) continue;
      groups_[index] = {{index}, node.role == Role::kVector ? -1 : index, stages[node.outputs[0]]};
      group_of_[index] = index;
      if (node.role == Role::kVector) join_producers(index);
    }
    for (int index = 0; index < std::ssize(groups_); ++index) finish(index);
    return std::move(groups_);
  }

 private:
  // The latest producer goes first, as its result is the one still in cache.
  void join_producers(int index) {
    std::vector<int> producers;
    for (const ValueId input : planning_.nodes[index].inputs)
      producers.push_back(planning_.producer[planning_.root[input]]);
    std::sort(producers.rbegin(), producers.rend());
    producers.erase(std::unique(producers.begin(), producers.end()), producers.end());
    for (const int producer : producers) {
      if (producer < 0 || group_of_[producer] == index ||
          groups_[group_of_[producer]].stage != groups_[index].stage)
        continue;
      const dvm::Refusal refusal = try_merge(index, group_of_[producer]);
      if (!refusal.empty() && groups_[index].nodes.size() == 1 && groups_[index].reason.empty()) {
        groups_[index].reason =
            fmt::format("apart from {}: {}", node_label(planning_.nodes[producer]), refusal);
      }
    }
  }

  // Where bytes are stored anyway, widening them in their producer would store them again at four times the
  // size.
  bool widens_stored_bytes(const PlannedNode& node) const {
    const DType dtype = planning_.graph().dtype(node.inputs[0]);
    return (is_cast(node) || node.op == &dvm::kDequantizeOp) &&
           (dtype == DType::kI8 || dtype == DType::kU8) &&
           readers_[planning_.root[node.inputs[0]]].size() > 1 && planning_.hinted_count(node.inputs[0]) > 1;
  }

  // As an addend behind a DepthToSpace does. A kernel of its own can order its loops to suit.
  bool splits_columns_finely(const PlannedNode& main, const dvm::Program& epilogue) const {
    return main.traits.input == KernelTraits::Input::kAsOutput &&
           std::ssize(epilogue.axes) > epilogue.row_axes + 1 && epilogue.axes.back().is_constant() &&
           epilogue.axes.back().constant() < kFewestEpilogueColumns;
  }

  bool takes_bytecode(const Group& group) const {
    return !group.nodes.empty() && (group.main < 0 || planning_.nodes[group.main].traits.epilogue);
  }

  dvm::Refusal try_merge(int index, int other_index) {
    Group& group = groups_[index];
    Group& other = groups_[other_index];
    if (!planning_.options.fusion) return "fusion is off";
    if (widens_stored_bytes(planning_.nodes[index])) return "its readers take the 8-bit tensor from memory";
    if (!takes_bytecode(other)) return "that kernel has no epilogue";
    if (group.main >= 0 && other.main >= 0) return "it is in another kernel's epilogue";
    if (group.nodes.size() + other.nodes.size() > kMaxGroupNodes) return "that kernel is full";
    if (would_make_cycle(index, other_index)) return "another kernel must run between them";

    std::vector<int> nodes;
    std::merge(group.nodes.begin(), group.nodes.end(), other.nodes.begin(), other.nodes.end(),
               std::back_inserter(nodes));
    std::variant<dvm::Program, dvm::Refusal> built = build(nodes);
    if (const auto* refusal = std::get_if<dvm::Refusal>(&built)) return *refusal;
    if (const int main = std::max(group.main, other.main);
        main >= 0 && splits_columns_finely(planning_.nodes[main], std::get<dvm::Program>(built)))
      return "the epilogue would take a few elements of each row at a time";

    for (const int node : other.nodes) group_of_[node] = index;
    group.nodes = std::move(nodes);
    group.main = std::max(group.main, other.main);
    group.program = std::get<dvm::Program>(std::move(built));
    group.reason = std::move(other.reason);
    other = {};
    return {};
  }

  std::variant<dvm::Program, dvm::Refusal> build(const std::vector<int>& nodes) const {
    const auto is_stored = [&](ValueId value) {
      return is_output_[value] ||
             std::any_of(readers_[value].begin(), readers_[value].end(),
                         [&](int reader) { return !std::binary_search(nodes.begin(), nodes.end(), reader); });
    };
    std::variant<dvm::Program, dvm::Refusal> built;
    for (const bool reuses_columns : {true, false}) {
      const std::variant<dvm::Trace, dvm::Refusal> traced =
          dvm::trace_group(planning_, nodes, is_stored, reuses_columns);
      if (const auto* refusal = std::get_if<dvm::Refusal>(&traced)) return *refusal;
      const auto& trace = std::get<dvm::Trace>(traced);
      built = dvm::emit_program(trace);
      if (std::holds_alternative<dvm::Program>(built) || !trace.reused_columns) break;
    }
    return built;
  }

  // Among the nodes grouped so far.
  std::vector<int> successors(int index) const {
    std::vector<int> result;
    const auto add = [&](const std::vector<int>& later_nodes) {
      for (const int later : later_nodes) {
        if (group_of_[later] < 0) break;
        if (group_of_[later] != index) result.push_back(group_of_[later]);
      }
    };
    for (const int node : groups_[index].nodes) {
      for (const ValueId output : planning_.nodes[node].outputs) add(readers_[output]);
      add(overwrites_after_[node]);
    }
    return result;
  }

  // Those of the group's results among the nodes up to `last`.
  int64_t count_readers(int index, int last) const {
    int64_t count = 0;
    for (const int node : groups_[index].nodes) {
      for (const ValueId output : planning_.nodes[node].outputs)
        count += std::ranges::upper_bound(readers_[output], last) - readers_[output].begin();
    }
    return count;
  }

  // Whether a path leaves the two groups and comes back. `a` is that of the latest node.
  bool would_make_cycle(int a, int b) {
    ++search_;
    std::vector<int> pending{a, b};
    for (int64_t searched = 0; !pending.empty();) {
      const int from = pending.back();
      pending.pop_back();
      searched += count_readers(from, a);
      if (searched > kMaxSearchedReaders) return true;
      for (const int to : successors(from)) {
        if (to == a || to == b) {
          if (from != a && from != b) return true;
        } else if (visited_[to] != search_) {
          visited_[to] = search_;
          pending.push_back(to);
        }
      }
    }
    return false;
  }

  void finish(int index) {
    Group& group = groups_[index];
    group.successors = successors(index);
    if (group.program || !takes_bytecode(group)) return;
    std::variant<dvm::Program, dvm::Refusal> built = build(group.nodes);
    if (const auto* refusal = std::get_if<dvm::Refusal>(&built)) {
      fail(ErrorCode::kUnsupported, "{} cannot be planned: {}", node_label(planning_.nodes[index]), *refusal);
    }
    group.program = std::get<dvm::Program>(std::move(built));
  }

  const Planning& planning_;
  std::vector<Group> groups_;  // Each under the number of its last node.
  std::vector<int> group_of_;
  std::vector<int> visited_;
  int search_ = 0;
  std::vector<std::vector<int>> readers_;           // Of each value, directly or through views, in order.
  std::vector<std::vector<int>> overwrites_after_;  // For each node, those that overwrite what it reads.
  std::vector<bool> is_output_;
};

}  // namespace

std::vector<Group> group_nodes(const Planning& planning) { return Grouper(planning).run(); }

}  // namespace npurt
