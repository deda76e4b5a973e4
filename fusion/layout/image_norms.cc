#include "fusion/layout/image_norms.h"

#include <algorithm>
#include <utility>

#include "formats/element.h"
#include "fusion/layout/choose_layouts.h"
#include "fusion/layout/weight_layouts.h"
#include "fusion/planning.h"

namespace npurt {

const OpDef kGroupNormOp{.name = "LayerNorm"};

namespace {

class ImageNormFinder {
 public:
  explicit ImageNormFinder(Planning& planning)
      : planning_(planning),
        graph_(planning.graph()),
        nodes_(planning.nodes),
        producer_(graph_.values.size(), -1),
        readers_(graph_.values.size()),
        is_image_(graph_.values.size()),
        is_dropped_(nodes_.size()) {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      for (const ValueId output : nodes_[index].outputs) producer_[output] = index;
      for (const ValueId input : nodes_[index].inputs) {
        if (input != kNoValue) readers_[input].push_back(index);
      }
    }
    for (const Port& port : graph_.outputs) readers_[port.value].push_back(-1);
  }

  void run() {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      if (nodes_[index].op->kind == OpKind::kLayerNorm) replace(index);
      is_image_[nodes_[index].outputs[0]] = gives_image(graph_, nodes_[index], is_image_);
    }
    size_t index = 0;
    for (PlannedNode& node : std::exchange(nodes_, {})) {
      if (!is_dropped_[index++]) nodes_.push_back(std::move(node));
    }
  }

 private:
  int only_reader(ValueId value) const { return readers_[value].size() == 1 ? readers_[value][0] : -1; }

  // PyTorch exports a group norm as an instance norm with scales of 1 and biases of 0.
  bool changes_nothing(const PlannedNode& node) const {
    if ((node.op->name != "Mul" && node.op->name != "Add") || !graph_.values[node.inputs[1]].constant ||
        graph_.dims(node.inputs[0]) != graph_.dims(node.outputs[0]))
      return false;
    const double neutral = node.op->name == "Mul" ? 1 : 0;
    return std::ranges::all_of(to_doubles(to_plain(*graph_.values[node.inputs[1]].constant)),
                               [&](double element) { return element == neutral; });
  }

  // The nodes from the Reshape into groups to the one back to the image; empty where there are none.
  std::vector<int> group_norm_nodes(int norm) const {
    const int split = producer_[nodes_[norm].inputs[0]];
    if (split < 0 || nodes_[split].op->kind != OpKind::kReshape ||
        only_reader(nodes_[norm].inputs[0]) != norm)
      return {};
    std::vector<int> chain{split, norm};
    for (int next = 0; (next = only_reader(nodes_[chain.back()].outputs[0])) >= 0;) {
      chain.push_back(next);
      if (nodes_[next].op->kind == OpKind::kReshape) {
        if (graph_.dims(nodes_[next].outputs[0]) == graph_.dims(nodes_[split].inputs[0])) return chain;
      } else if (!changes_nothing(nodes_[next])) {
        break;
      }
    }
    return {};
  }

  void replace(int norm) {
    const Dims& grouped = graph_.dims(nodes_[norm].inputs[0]);
    if (nodes_[norm].parameters.as<ReducedAxes>().axes[0] != 2 || !grouped[1].is_constant()) return;
    std::vector<int> chain = is_image_[nodes_[norm].inputs[0]] ? std::vector{norm} : group_norm_nodes(norm);
    if (chain.empty()) return;
    const ValueId image = nodes_[chain.front()].inputs[0];
    const Dims& dims = graph_.dims(image);
    // With few channels most lanes would be padding.
    if (!is_image_[image] || dims[0] != grouped[0] || !dims[1].is_constant() ||
        dims[1].constant() < kBlock / 4 || std::ranges::count(dims, 0) > 0 ||
        dims[1].constant() % grouped[1].constant() != 0)
      return;
    Node node{&kGroupNormOp,
              nodes_[norm].name,
              {image},
              nodes_[chain.back()].outputs,
              {{"epsilon", nodes_[norm].attributes.real("epsilon")}, {"groups", grouped[1].constant()}}};
    const std::optional<KernelTraits> traits = planning_.target.kernel_for(graph_, node);
    if (!traits) return;
    nodes_[chain.back()] = {std::move(node), PlannedNode::Role::kTuned, *traits};
    chain.pop_back();
    for (const int index : chain) is_dropped_[index] = true;
  }

  const Planning& planning_;
  const Graph& graph_;
  std::vector<PlannedNode>& nodes_;
  std::vector<int> producer_;
  std::vector<std::vector<int>> readers_;  // -1 for an output.
  std::vector<bool> is_image_;
  std::vector<bool> is_dropped_;
};

}  // namespace

void find_image_norms(Planning& planning) {
  const auto has = [&](auto test) { return std::ranges::any_of(planning.nodes, test); };
  if (planning.options.fusion && !planning.target.has_own_memory() &&
      has([](const PlannedNode& node) { return node.traits.blocked_output; }) &&
      has([](const PlannedNode& node) { return node.op->kind == OpKind::kLayerNorm; }))
    ImageNormFinder(planning).run();
}

}  // namespace npurt
