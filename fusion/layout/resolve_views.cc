#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "fusion/dvm/registry.h"
#include "fusion/internal_ops.h"
#include "fusion/layout/channel_moves.h"
#include "fusion/planning.h"
#include "fusion/segments/cache_updates.h"

namespace npurt {
namespace {

using Role = PlannedNode::Role;

// Later passes walk back through a tensor's views, so a longer chain is cut by a copy.
constexpr int kMaxViewsInARow = 64;

// One loop cannot walk an axis of 6 as both 2 x 3 and 3 x 2.
bool split_alike(const Access& a, const Access& b) {
  const auto same_size = [](const Factor& x, const Factor& y) { return x.size == y.size; };
  for (auto x = a.axes.rbegin(), y = b.axes.rbegin(); x != a.axes.rend() && y != b.axes.rend(); ++x, ++y) {
    if (x->size() > 1 && y->size() > 1 && !std::equal(x->begin(), x->end(), y->begin(), y->end(), same_size))
      return false;
  }
  return true;
}

// Dense but for its first axis, as a range of an image's channels is.
bool is_image_range(const Access& where) {
  return has_one_stride_per_axis(where) &&
         is_dense({where.buffer, where.offset, {where.axes.begin() + 1, where.axes.end()}});
}

bool has_dense_pixels(Access where) {
  std::rotate(where.axes.begin() + 1, where.axes.begin() + 2, where.axes.end());
  return is_image_range(where);
}

bool takes_image_range(const PlannedNode& node, size_t input) {
  return node.traits.strided_batch && (input == 0 || node.op == &kPickChannelsOp);
}

class ViewResolver {
 public:
  explicit ViewResolver(Planning& planning) : planning_(planning), graph_(planning.plan.graph) {}

  void run() {
    const std::vector<Stage> stages = value_stages(planning_);
    if (planning_.options.fusion) nest_joins(stages);
    for (PlannedNode& node : std::exchange(planning_.nodes, {})) place(std::move(node));
    std::unordered_set<ValueId> claimed;
    for (Port& port : graph_.outputs) {
      port.value = output_buffer(port, stages, claimed);
      claimed.insert(port.value);
    }
  }

 private:
  // A value that no view defines is a dense buffer of its own.
  const Access& access(ValueId value) {
    grow();
    if (planning_.access[value].buffer == kNoValue)
      set(value, dense_access(value, graph_.dims(value)), value);
    return planning_.access[value];
  }

  void grow() {
    planning_.access.resize(graph_.values.size());
    planning_.root.resize(graph_.values.size(), kNoValue);
    planning_.producer.resize(graph_.values.size(), -1);
  }

  void set(ValueId value, Access where, ValueId root) {
    grow();
    planning_.access[value] = std::move(where);
    planning_.root[value] = root;
  }

  void record_last_node() {
    for (const ValueId output : planning_.nodes.back().outputs) {
      access(output);
      planning_.producer[output] = static_cast<int>(planning_.nodes.size()) - 1;
    }
  }

  void place(PlannedNode node) {
    if (node.role == Role::kView) {
      place_view(node);
    } else if (is_cache_update(node)) {
      access(node.inputs[0]);
      node.inputs[1] = copy(node.inputs[1], node.name, "it is appended to a cache");
      if (!appends_own_buffer(node)) set(node.inputs[1], part_places(node)[1], node.inputs[1]);
    } else if (node.role == Role::kJoin) {
      place_parts(node);
    } else {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != kNoValue && !accepts(node, i))
          node.inputs[i] = dense_copy(node.inputs[i], node, "takes no such strides");
      }
    }
    planning_.nodes.push_back(std::move(node));
    record_last_node();
  }

  bool accepts(const PlannedNode& node, size_t input) {
    const Access& where = access(node.inputs[input]);
    if (is_dense(where) && (node.role != Role::kVector || has_one_stride_per_axis(where))) return true;
    if (!planning_.options.fusion) return false;
    if (input == 0 && node.traits.channels_last && !node.traits.on_device &&
        !planning_.plan.blocked.contains(node.inputs[0]) && has_dense_pixels(where))
      return true;
    if (takes_image_range(node, input)) return is_image_range(where);
    if (node.role != Role::kVector) return node.traits.strided_inputs && has_one_stride_per_axis(where);
    if (node.op->kind == OpKind::kElementwise && !factors_fit(where, graph_.dims(node.outputs[0])))
      return false;
    return std::all_of(node.inputs.begin(), node.inputs.begin() + static_cast<int>(input),
                       [&](ValueId other) { return split_alike(where, planning_.access[other]); });
  }

  void place_view(PlannedNode& node) {
    if (views_behind_[node.inputs[0]] >= kMaxViewsInARow)
      node.inputs[0] = dense_copy(node.inputs[0], node, "ends a long chain of views");
    std::optional<Access> where = viewed(access(node.inputs[0]), graph_, node);
    if (!where) {
      node.inputs[0] = dense_copy(node.inputs[0], node, "cannot be expressed as strides");
      where = viewed(access(node.inputs[0]), graph_, node);
    }
    set(node.outputs[0], std::move(where.value()), planning_.root[node.inputs[0]]);
    views_behind_[node.outputs[0]] = views_behind_[node.inputs[0]] + 1;
  }

  std::vector<Access> part_places(const PlannedNode& join) {
    const int axis = join.axis();
    const Access whole = access(join.outputs[0]);
    std::vector<Access> places;
    Dim first = 0;
    for (const ValueId part : join.inputs) {
      const Dim& length = graph_.dims(part)[axis];
      places.push_back(sliced(whole, axis, first, 1, length).value());
      first = first + length;
    }
    return places;
  }

  // Blocked results that leave through bytecode, and whose readers all take a range of channels.
  std::vector<bool> images_that_may_lie_in_joins() const {
    std::vector<bool> may(graph_.values.size());
    if (planning_.target.has_own_memory()) return may;
    for (const PlannedNode& node : planning_.nodes) {
      const bool is_elementwise = node.role == Role::kVector && node.op->kind == OpKind::kElementwise;
      may[node.outputs[0]] =
          planning_.plan.blocked.contains(node.outputs[0]) && (is_elementwise || node.traits.epilogue);
      if (node.role == Role::kVector || node.role == Role::kJoin || node.op->kind == OpKind::kSlice) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != kNoValue && !takes_image_range(node, i)) may[node.inputs[i]] = false;
      }
    }
    return may;
  }

  // A join that is a part of a later one is built inside it, so a growing prefix is never copied. So are
  // channels that a kernel computes for other readers too, which would otherwise be stored twice.
  void nest_joins(const std::vector<Stage>& stages) {
    std::vector<bool> is_free_join(graph_.values.size());
    std::vector<bool> is_free_image = images_that_may_lie_in_joins();
    for (const PlannedNode& node : planning_.nodes) is_free_join[node.outputs[0]] = node.role == Role::kJoin;
    for (const Port& port : graph_.outputs) is_free_join[port.value] = is_free_image[port.value] = false;
    for (auto node = planning_.nodes.rbegin(); node != planning_.nodes.rend(); ++node) {
      if (node->role != Role::kJoin || is_cache_update(*node)) continue;
      const std::vector<Access> places = part_places(*node);
      for (size_t i = 0; i < places.size(); ++i) {
        const ValueId part = node->inputs[i];
        const bool is_free =
            is_free_join[part] || (is_free_image[part] && node->axis() == 1 && is_image_range(places[i]));
        if (!is_free || stages[part] != stages[node->outputs[0]]) continue;
        is_free_join[part] = is_free_image[part] = false;
        set(part, places[i], part);
        nested_.insert({node->outputs[0], i});
      }
    }
  }

  // Each part's producer may write it straight into the joined tensor.
  void place_parts(PlannedNode& node) {
    const std::vector<Access> places = part_places(node);
    for (size_t i = 0; i < places.size(); ++i) {
      if (nested_.contains({node.outputs[0], i})) continue;
      node.inputs[i] = copy(node.inputs[i], node.name, fmt::format("a part of {}", node_label(node)));
      set(node.inputs[i], places[i], node.inputs[i]);
    }
  }

  ValueId copy(ValueId value, const std::string& origin, std::string reason) {
    access(value);
    const PlannedNode* conversion = layout_change(value);
    const bool changes_layout = conversion != nullptr;
    if (changes_layout) reason = conversion->reason;
    const bool by_bytecode = planning_.target.runs_bytecode() && dvm::is_addressable(graph_.dtype(value)) &&
                             product(graph_.dims(value)) != 0;
    const ValueId result = planning_.append(
        origin, {&kCopyOp, by_bytecode ? Role::kVector : Role::kReference, {value}, graph_.dims(value)});
    planning_.nodes.back().reason = std::move(reason);
    planning_.nodes.back().changes_layout = changes_layout;
    if (const auto found = planning_.plan.blocked.find(value); found != planning_.plan.blocked.end()) {
      planning_.plan.blocked.emplace(result, BlockedShape(found->second));
    }
    record_last_node();
    return result;
  }

  ValueId dense_copy(ValueId value, const Node& consumer, std::string_view why) {
    if (product(graph_.dims(value)) == 0) return value;
    const auto [found, is_new] = copies_.try_emplace(value);
    if (is_new) found->second = copy(value, consumer.name, fmt::format("{} {}", node_label(consumer), why));
    return found->second;
  }

  // The view among those that lead to `value` that changes the layout, if there is one.
  const PlannedNode* layout_change(ValueId value) const {
    while (planning_.root[value] != value) {
      const PlannedNode& view = planning_.nodes[planning_.producer[value]];
      if (view.changes_layout) return &view;
      value = view.inputs[0];
    }
    return nullptr;
  }

  // A value that is computed in each run and fills its buffer is written straight to the caller's memory.
  // The port then names the buffer, and output_dims keeps the sizes.
  ValueId output_buffer(const Port& port, const std::vector<Stage>& stages,
                        const std::unordered_set<ValueId>& claimed) {
    planning_.plan.output_dims.push_back(graph_.dims(port.value));
    const Access where = access(port.value);
    const ValueId root = planning_.root[port.value];
    const int producer = planning_.producer[root];
    const bool in_place = producer >= 0 && where.buffer == root &&
                          (root >= std::ssize(stages) || stages[root] == Stage::kRun) &&
                          (root == port.value || (is_dense(where) && where.offset == 0)) &&
                          product(graph_.dims(root)) == product(graph_.dims(port.value)) &&
                          !claimed.contains(root);
    return in_place ? root
                    : copy(port.value, "", fmt::format("the output '{}' needs memory of its own", port.name));
  }

  Planning& planning_;
  Graph& graph_;
  std::unordered_map<ValueId, ValueId> copies_;
  std::unordered_map<ValueId, int> views_behind_;
  std::set<std::pair<ValueId, size_t>> nested_;  // Joins, with the number of a part that is in place already.
};

}  // namespace

void resolve_views(Planning& planning) { ViewResolver(planning).run(); }

}  // namespace npurt
