#include "fusion/segments/overwrites.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "fusion/dvm/registry.h"
#include "fusion/internal_ops.h"
#include "graph/ops/tensor/indexing.h"

namespace npurt {
namespace {

constexpr std::string_view kOverwriteMark = "overwrites";
// In one segment. Each costs a pass over its nodes, so this bounds planning time.
constexpr int kMaxOverwrites = 512;

// For each value, the one of which it is a view, or else itself.
std::vector<ValueId> view_roots(const Planning& planning) {
  std::vector<ValueId> roots(planning.graph().values.size());
  std::iota(roots.begin(), roots.end(), 0);
  for (const PlannedNode& node : planning.nodes) {
    if (node.role == PlannedNode::Role::kView) roots[node.outputs[0]] = roots[node.inputs[0]];
  }
  return roots;
}

void read_before(Planning& planning, size_t overwrite) {
  std::vector<PlannedNode>& nodes = planning.nodes;
  Graph& graph = planning.plan.graph;
  const std::vector<ValueId> roots = view_roots(planning);
  const ValueId old = roots[nodes[overwrite].inputs[0]];
  const std::string origin = nodes[overwrite].name;
  const auto reads_old = [&](ValueId value) { return value != kNoValue && roots[value] == old; };

  std::vector<bool> follows(graph.values.size());  // From the new value.
  const auto is_new = [&](ValueId value) { return value != kNoValue && follows[value]; };
  std::vector<ValueId*> late_reads;
  bool has_reader_to_move = false;
  for (size_t index = overwrite; index < nodes.size(); ++index) {
    PlannedNode& node = nodes[index];
    if (index != overwrite && std::ranges::none_of(node.inputs, is_new)) {
      has_reader_to_move |= std::ranges::any_of(node.inputs, reads_old);
      continue;
    }
    for (const ValueId output : node.outputs) follows[output] = true;
    for (ValueId& input : std::span(node.inputs).subspan(index == overwrite ? 1 : 0)) {
      if (reads_old(input)) late_reads.push_back(&input);
    }
  }
  for (Port& port : graph.outputs) {
    if (reads_old(port.value)) late_reads.push_back(&port.value);
  }
  if (!has_reader_to_move && late_reads.empty()) return;
  // Otherwise the copy that the scatter makes is no larger.
  const auto is_part = [&](const ValueId* read) {
    return planning.hinted_count(*read) > 0 && planning.hinted_count(*read) < planning.hinted_count(old);
  };
  if (!std::ranges::all_of(late_reads, is_part) || !dvm::is_addressable(graph.dtype(old))) return;

  // Moving a node leaves its list of inputs where it is.
  std::vector<PlannedNode> later;
  for (PlannedNode& node : std::exchange(nodes, {}))
    (follows[node.outputs[0]] ? later : nodes).push_back(std::move(node));
  for (ValueId* read : late_reads) {
    *read = planning.append(origin, {&kCopyOp, PlannedNode::Role::kVector, {*read}, graph.dims(*read)});
    nodes.back().reason = "it is read after the tensor that holds it is updated in place";
  }
  std::ranges::move(later, std::back_inserter(nodes));
}

// The steps that use each buffer.
struct BufferUses {
  explicit BufferUses(const Plan& plan)
      : writer(plan.graph.values.size()), readers(plan.graph.values.size()), is_kept(writer.size()) {
    for (const Step& step : plan.steps) {
      for (const ValueId buffer : step.reads) readers[buffer].push_back(&step);
      for (const ValueId buffer : step.writes) writer[buffer] = &step;
    }
    for (const Port& port : plan.graph.outputs) is_kept[port.value] = true;
  }

  std::vector<const Step*> writer;  // The last one.
  std::vector<std::vector<const Step*>> readers;
  std::vector<bool> is_kept;  // Its contents outlast the plan.
};

// The buffer whose memory `buffer` may take over, or kNoValue.
ValueId overwritten_by(const Plan& plan, const BufferUses& uses, ValueId buffer) {
  const Step* step = uses.writer[buffer];
  if (step == nullptr || step->node < 0 || !is_overwrite(plan.graph.nodes[step->node])) return kNoValue;
  const Access& data = step->inputs[0];
  const ValueId old = data.buffer;
  const Dim count = product(plan.graph.dims(buffer));
  const auto is_done_with_it = [&](const Step* reader) {
    return reader->on_device == step->on_device && (reader == step || reader->launch < step->launch);
  };
  const bool fits = count != 0 && count == product(plan.graph.dims(old)) && is_dense(data) &&
                    data.offset == 0 && !uses.is_kept[old] &&
                    std::ranges::count(step->inputs, old, &Access::buffer) == 1 &&
                    std::ranges::all_of(uses.readers[old], is_done_with_it);
  return fits ? old : kNoValue;
}

}  // namespace

void mark_overwrites(const LinearGraph& linear, Segment& segment) {
  if (linear.carried == 0) return;
  Graph& graph = segment.graph;
  const SegmentPorts& ports = segment.ports;
  std::vector<bool> is_free(graph.values.size());
  for (size_t index = 0; index < ports.inputs.size(); ++index) {
    const Variable& variable = linear.variables[ports.inputs[index]];
    is_free[graph.inputs[index].value] =
        variable.is_carried && variable.last_use < ports.end &&
        std::ranges::count(ports.aliases, ports.inputs[index], &SegmentPorts::Alias::from) == 0;
  }
  int marked = 0;
  for (Node& node : graph.nodes) {
    const bool scatters = is_scatter(*node.op);
    if (!(scatters || node.op->is_view()) || !is_free[node.inputs[0]]) continue;
    is_free[node.outputs[0]] = true;
    if (scatters && ++marked <= kMaxOverwrites) node.attributes.set(kOverwriteMark, int64_t{1});
  }
}

bool is_overwrite(const Node& node) { return node.attributes.find(kOverwriteMark) != nullptr; }

void read_before_overwrites(Planning& planning) {
  std::vector<ValueId> results;
  for (const PlannedNode& node : planning.nodes) {
    if (is_overwrite(node)) results.push_back(node.outputs[0]);
  }
  for (const ValueId result : results) {
    const auto makes_it = [&](const PlannedNode& node) { return node.outputs[0] == result; };
    read_before(planning, std::ranges::find_if(planning.nodes, makes_it) - planning.nodes.begin());
  }
}

void add_overwrites(const Plan& plan, std::vector<CacheUpdate>& updates) {
  const Graph& graph = plan.graph;
  if (std::ranges::none_of(graph.nodes, is_overwrite)) return;
  BufferUses uses(plan);
  for (const CacheUpdate& update : updates) uses.is_kept[graph.inputs[update.input].value] = true;
  for (size_t output = 0; output < graph.outputs.size(); ++output) {
    std::vector<ValueId> chain{graph.outputs[output].value};
    const auto is_across = [&](const Step* reader) {
      return uses.writer[chain[0]] == nullptr || reader->on_device != uses.writer[chain[0]]->on_device;
    };
    if (std::ranges::any_of(uses.readers[chain[0]], is_across)) continue;
    while (chain.back() != kNoValue) chain.push_back(overwritten_by(plan, uses, chain.back()));
    chain.pop_back();
    const auto input = std::ranges::find(graph.inputs, chain.back(), &Port::value);
    if (input == graph.inputs.end()) continue;
    updates.push_back({.input = static_cast<size_t>(input - graph.inputs.begin()),
                       .output = output,
                       .buffers = std::move(chain),
                       .overwrites = true});
  }
}

}  // namespace npurt
