#include "backends/reference/reference_backend.h"

#include "graph/evaluate.h"

namespace npurt {
namespace {

class BoundReference : public BoundKernel {
 public:
  BoundReference(const Graph& graph, const Step& step, std::span<const int64_t> symbols)
      : step_(step), node_(graph.nodes[step.node]), symbols_(symbols.begin(), symbols.end()) {
    const auto tensor = [&](ValueId value) {
      return value == kNoValue ? Tensor{} : Tensor{graph.dtype(value), evaluate(graph.dims(value), symbols)};
    };
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      inputs_.push_back(tensor(node_.inputs[i]));
      offsets_.push_back(byte_size(inputs_[i].dtype, step.inputs[i].offset.evaluate(symbols)));
    }
    for (const ValueId output : node_.outputs) outputs_.push_back(tensor(output));
  }

  void run(const RunContext& context) override {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node_.inputs[i] != kNoValue)
        inputs_[i].data = context.buffers[step_.inputs[i].buffer] + offsets_[i];
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i].data = context.buffers[node_.outputs[i]];
      // Packed elements may leave bits of the last byte unwritten.
      const std::span<std::byte> bytes = outputs_[i].bytes();
      if (dtype_bits(outputs_[i].dtype) < 8 && !bytes.empty()) bytes.back() = std::byte{0};
    }
    run_reference(node_, symbols_, inputs_, outputs_);
  }

 private:
  const Step& step_;
  const Node& node_;
  Shape symbols_;
  Shape offsets_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

class ReferenceKernel : public Kernel {
 public:
  ReferenceKernel(const Graph& graph, const Step& step) : graph_(graph), step_(step) {}

  std::unique_ptr<BoundKernel> bind(const BindContext& context) const override {
    return std::make_unique<BoundReference>(graph_, step_, context.symbols);
  }

 private:
  const Graph& graph_;
  const Step& step_;
};

}  // namespace

std::unique_ptr<Kernel> ReferenceBackend::prepare(const Plan& plan, const Step& step) const {
  return std::make_unique<ReferenceKernel>(plan.graph, step);
}

}  // namespace npurt
