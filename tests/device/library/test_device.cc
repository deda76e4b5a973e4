// The device "test": an accelerator played by the host, and the shortest example of one.
//
// Its memory faults when the host touches it, and its queue runs nothing before finish(), so a missing
// transfer or wait shows. It runs bytecode on the GPU's machine, and a few ops through their references.
#include <functional>
#include <numeric>
#include <utility>

#include "backends/device.h"
#include "backends/simt/split_epilogue.h"
#include "base/aligned_buffer.h"
#include "fenced_memory.h"
#include "formats/element.h"
#include "fusion/internal_ops.h"
#include "fusion/placement/half_products.h"
#include "graph/evaluate.h"
#include "graph/op_def.h"
#include "graph/ops/nn/attention.h"
#include "simulator.h"

namespace npurt {
namespace {

using simt::Operand;
using simt::Place;
using Tasks = std::vector<std::function<void()>>;

class TestQueue : public Queue {
 public:
  void copy(Location target, Location source, int64_t bytes) override {
    const auto reach = [](Location place) {
      return (place.on_device() ? fenced::reach(place.handle) : place.handle) + place.offset;
    };
    tasks.emplace_back([=] { std::memcpy(reach(target), reach(source), bytes); });
  }

  void finish() override {
    for (const auto& task : std::exchange(tasks, {})) task();
  }

  std::unique_ptr<Recording> record(FunctionRef<void()> launch) override {
    auto recording = std::make_unique<Recorded>(*this);
    std::swap(tasks, recording->tasks);
    launch();
    std::swap(tasks, recording->tasks);
    return recording;
  }

  Tasks tasks;

 private:
  struct Recorded : Recording {
    explicit Recorded(TestQueue& owner) : queue(owner) {}
    void replay() override { queue.tasks.insert(queue.tasks.end(), tasks.begin(), tasks.end()); }
    TestQueue& queue;
    Tasks tasks;
  };
};

Operand with_channels_second(Operand image) {
  for (Shape* numbers : {&image.sizes, &image.place.strides})
    std::rotate(numbers->begin() + 1, numbers->end() - 1, numbers->end());
  return image;
}

class BoundStep : public BoundKernel {
 public:
  BoundStep(const Plan& plan, const Step& step, std::span<const int64_t> symbols, DType storage) {
    if (step.kind == Step::Kind::kVector) {
      add(simt::bind_program(plan, step, symbols));
    } else if (is_append(plan.graph.nodes[step.node])) {
      add_append(plan, step, symbols);
    } else {
      add_node(plan, step, symbols, storage);
    }
    workspace_bytes = workspace_.bytes();
  }

  void run(const RunContext& context) override {
    for (const Action& action : actions_) {
      std::vector<std::byte*> starts;
      for (const Place& place : action.places) starts.push_back(place.start(context));
      static_cast<TestQueue*>(context.queue)->tasks.emplace_back([&action, starts] {
        std::vector<std::byte*> reached(starts.size());
        std::ranges::transform(starts, reached.begin(), fenced::reach);
        action.work(reached);
      });
    }
  }

 private:
  struct Action {
    std::vector<Place> places;
    std::function<void(const std::vector<std::byte*>&)> work;
  };

  void add(const simt::BoundProgram& program) {
    for (const simt::Launch& launch : simt::lower(program, workspace_))
      actions_.push_back({launch.places, [launch](const auto& starts) { simt::simulate(launch, starts); }});
  }

  void add_append(const Plan& plan, const Step& step, std::span<const int64_t> symbols) {
    const Operand cache = simt::bind_input(plan, step, 0, symbols);
    const Operand given = simt::bind_input(plan, step, 1, symbols);
    const Operand entries = workspace_.add(cache.place.dtype, given.sizes);
    add(simt::copy_program(given.sizes, given.place, entries.place));
    const int64_t items = entries.sizes[1];
    const int64_t bytes = byte_size(cache.place.dtype, element_count(std::span(entries.sizes).subspan(2)));
    const auto append = [=](const std::vector<std::byte*>& starts) {
      const auto* padding = reinterpret_cast<const int64_t*>(starts[2]);
      for (int64_t at = 0; at < entries.sizes[0] * items; ++at)
        std::memcpy(starts[0] + ((cache.sizes[0] - padding[at % items]) * items + at) * bytes,
                    starts[1] + at * bytes, bytes);
    };
    actions_.push_back(
        {{cache.place, entries.place, simt::bind_input(plan, step, 2, symbols).place}, append});
  }

  void add_node(const Plan& plan, const Step& step, std::span<const int64_t> symbols, DType storage) {
    const Node& node = plan.graph.nodes[step.node];
    const bool is_image = step.kernel == "conv" || step.kernel == "pool";
    const auto plain = [&](const Operand& operand) {
      return is_image && operand.sizes.size() > 1 ? with_channels_second(operand) : operand;
    };
    std::vector<Operand> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue) {
        operands.push_back(workspace_.add(DType::kBool, {0}));
        continue;
      }
      const Operand input = plain(simt::bind_input(plan, step, i, symbols));
      operands.push_back(
          workspace_.add(is_float(input.place.dtype) ? DType::kF32 : input.place.dtype, input.sizes));
      if (node.input(kPaddingInput) != kNoValue && (i == 1 || i == 2)) {
        add_cache_copy(input, simt::bind_input(plan, step, kPaddingInput, symbols), operands.back());
      } else {
        add(simt::copy_program(input.sizes, input.place, operands.back().place));
      }
    }
    const Shape sizes = evaluate(plan.graph.dims(node.outputs[0]), symbols);
    const DType dtype = step.kernel == "matmul" ? matmul_result_dtype(plan, step, storage)
                                                : factor_dtype(plan, step, storage);
    const simt::SplitEpilogue split = simt::split_epilogue(simt::bind_program(plan, step, symbols), sizes,
                                                           {dtype, true, true, true}, workspace_);
    operands.push_back(workspace_.add(DType::kF32, plain(split.target).sizes));
    add_reference(node, Shape(symbols.begin(), symbols.end()), operands);

    Place result = operands.back().place;
    if (is_image) std::rotate(result.strides.begin() + 1, result.strides.begin() + 2, result.strides.end());
    add_library_epilogue(result, split);
    if (split.rest) add(*split.rest);
  }

  // Of [batch, heads, keys, depth]. A cache's memory may end with each item's own keys.
  void add_cache_copy(const Operand& cache, const Operand& padding, const Operand& copy) {
    const auto work = [=](const std::vector<std::byte*>& starts) {
      const Shape& sizes = cache.sizes;
      const Shape& strides = cache.place.strides;
      for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row) {
        const int64_t item = row / sizes[2] / sizes[1];
        const int64_t key = row % sizes[2];
        if (key >= sizes[2] - reinterpret_cast<const int64_t*>(starts[1])[item]) continue;
        const int64_t first = item * strides[0] + row / sizes[2] % sizes[1] * strides[1] + key * strides[2];
        for (int64_t i = 0; i < sizes[3]; ++i)
          store_double(DType::kF32, starts[2], row * sizes[3] + i,
                       load_double(cache.place.dtype, starts[0], first + i * strides[3]));
      }
    };
    actions_.push_back({{cache.place, padding.place, copy.place}, work});
  }

  // The last operand is the result, and an empty one is left out.
  void add_reference(const Node& node, const Shape& symbols, const std::vector<Operand>& operands) {
    Action& action = actions_.emplace_back();
    for (const Operand& operand : operands) action.places.push_back(operand.place);
    action.work = [=, &node](const std::vector<std::byte*>& starts) {
      std::vector<Tensor> tensors;
      for (const Operand& operand : operands)
        tensors.push_back({operand.place.dtype, operand.sizes,
                           element_count(operand.sizes) > 0 ? starts[tensors.size()] : nullptr});
      run_reference(node, symbols, std::span(tensors).first(tensors.size() - 1), {&tensors.back(), 1});
    };
  }

  // What a vendor's kernel would do with its result.
  void add_library_epilogue(const Place& result, const simt::SplitEpilogue& split) {
    simt::BoundProgram program = simt::copy_program(split.target.sizes, result, split.target.place);
    dvm::Instruction store = program.code.back();
    program.code.pop_back();
    const auto combine = [&](dvm::Opcode opcode, const dvm::Instruction& other) {
      const auto last = static_cast<int>(program.code.size()) - 1;
      program.code.insert(program.code.end(), {other, {.opcode = opcode, .operands = {last, last + 1, -1}}});
    };
    for (const std::optional<Place>& addend : {split.addend, split.bias}) {
      if (!addend) continue;
      combine(dvm::Opcode::kAdd,
              {.opcode = dvm::Opcode::kLoad, .address = static_cast<int>(program.places.size())});
      program.places.push_back(*addend);
    }
    if (split.relu) combine(dvm::Opcode::kMaximum, {dvm::Opcode::kFull});
    store.operands[0] = static_cast<int>(program.code.size()) - 1;
    program.code.push_back(store);
    add(program);
  }

  simt::Workspace workspace_;
  std::vector<Action> actions_;
};

class TestDevice : public Device {
 public:
  explicit TestDevice(Precision precision) : storage_(npurt::storage_dtype(precision)) {}

  DType storage_dtype() const override { return storage_; }
  std::string description() const override { return "played by the host"; }

  std::optional<KernelTraits> kernel_for(const Graph& graph, const Node& node) const override {
    const DType dtype = graph.dtype(node.outputs[0]);
    const std::string_view op = node.op->name;
    if (is_append(node) && node.inputs.size() == 3) return {{.name = "cache_append", .strided_inputs = true}};
    if (dtype != DType::kF32 || node.input(kKeyScalesInput) != kNoValue) return std::nullopt;
    if (op == "MatMul") return {{.name = "matmul", .strided_inputs = true, .epilogue = true, .factors = 2}};
    if (op == "Attention")
      return {{.name = "attention", .strided_inputs = true, .epilogue = true, .factors = 3}};
    if (op == "Conv") return {{.name = "conv", .epilogue = true, .channels_last = true, .factors = 2}};
    if (op == "MaxPool") return {{.name = "pool", .epilogue = true, .channels_last = true}};
    return std::nullopt;
  }

  std::unique_ptr<Kernel> prepare(const Plan& plan, const Step& step) const override {
    return std::make_unique<TestKernel>(plan, step, storage_);
  }

  std::shared_ptr<std::byte> allocate(int64_t bytes, Memory memory) const override {
    if (memory == Memory::kDevice) return fenced::allocate(bytes);
    const auto block = std::make_shared<AlignedBuffer>(bytes);
    return {block, block->data()};
  }

  bool holds(const void* address) const override { return fenced::holds(address); }
  std::unique_ptr<Queue> open_queue() const override { return std::make_unique<TestQueue>(); }

 private:
  struct TestKernel : Kernel {
    TestKernel(const Plan& whole, const Step& own, DType dtype) : plan(whole), step(own), storage(dtype) {}
    std::unique_ptr<BoundKernel> bind(const BindContext& context) const override {
      return std::make_unique<BoundStep>(plan, step, context.symbols, storage);
    }
    bool is_shareable() const override { return true; }
    const Plan& plan;
    const Step& step;
    DType storage;
  };

  DType storage_;
};

std::unique_ptr<Device> open(std::optional<int> index, Precision precision) {
  if (index > 0) fail(ErrorCode::kUnsupported, "there is no device 'test:{}': there is only one", *index);
  return std::make_unique<TestDevice>(precision);
}

}  // namespace
}  // namespace npurt

NPURT_EXPORT_DEVICE(npurt::open);
