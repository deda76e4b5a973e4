// Rnn, Gru and Lstm. Each step is one product of all items' hidden states with the weight, which is stored
// in panels, and then the gates. The states live in padded rows of the workspace.
#include <algorithm>
#include <cmath>
#include <optional>

#include "backends/cpu/gemm/product_driver.h"
#include "backends/cpu/gemm/simd/panel_kernels.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/movement/tile_copy.h"
#include "backends/cpu/recurrent/simd/gates.h"
#include "backends/cpu/work_sharing.h"
#include "base/checked.h"
#include "fusion/layout/weight_layouts.h"
#include "graph/op_def.h"

namespace npurt::cpu {
namespace {

constexpr size_t kHidden = 2;
constexpr size_t kLengths = 3;
constexpr size_t kGruBias = 4;
constexpr size_t kCell = 4;
constexpr size_t kPeepholes = 5;

enum class Cell { kRnn, kGru, kLstm };

void copy_floats(int64_t count, const float* from, int64_t step, float* to) {
  copy_tile(sizeof(float), 1, count, {reinterpret_cast<const std::byte*>(from), 0, step},
            {reinterpret_cast<std::byte*>(to), 0, 1});
}

StateLimits::Grid state_grid(const Node& node, const char* name) {
  const std::vector<double>& grid = node.attributes.reals(name);
  if (grid.empty()) return {};
  return {static_cast<float>(grid[0]), static_cast<float>(grid[1]), static_cast<float>(grid[2])};
}

class BoundRecurrence : public BoundKernel {
 public:
  BoundRecurrence(const PreparedStep& step, const BindContext& context, Cell cell)
      : node_(step.node()),
        x_(step.input(0, context)),
        weight_(step.input(1, context)),
        initial_hidden_(step.input(kHidden, context)),
        lengths_(step.input(kLengths, context)),
        reverse_(node_.attributes.integer("reverse") != 0),
        steps_(x_.sizes[0]),
        batch_(x_.sizes[1]),
        width_(x_.sizes[2]),
        size_(step.base_sizes(node_.inputs[1], context)[1]),
        state_stride_(round_up(size_, kBlock)),
        gate_stride_(round_up(width_, kBlock) + kBlock),
        item_lengths_(batch_, steps_) {
    choose_gates(step, context, cell);
    first_product_ = product_for(0, reset_ != nullptr ? 2 * size_ : width_, step.isa, context.threads);
    if (reset_ != nullptr) second_product_ = product_for(2 * size_, width_, step.isa, context.threads);
    has_wide_lengths_ =
        lengths_.buffer != kNoValue && step.plan.graph.dtype(node_.inputs[kLengths]) == DType::kI64;
    for (int64_t item = 0; item < batch_; ++item) state_offsets_.push_back(item * state_stride_);
    for (int64_t unit = 0; unit < size_; ++unit) unit_offsets_.push_back(unit);
    flops = checked_mul(element_count(x_.sizes), 2 * size_);
    workspace_bytes =
        byte_size(DType::kF32, checked_mul(batch_, 3 * state_stride_ + 2 * gate_stride_) + gate_stride_);
  }

  void run(const RunContext& context) override {
    const int64_t longest = read_lengths(context.buffers);
    const Rows rows = start(context);
    for (int64_t step = 0; step < longest; ++step) {
      multiply(*first_product_, rows.hidden, step, rows, context);
      if (reset_ != nullptr) {
        apply(reset_, step, rows, context);
        multiply(*second_product_, rows.other, step, rows, context);
      }
      apply(gates_, step, rows, context);
    }
    finish(rows, context.buffers);
  }

 private:
  // In the workspace. All but the bias have a row for each item.
  struct Rows {
    float* hidden;
    float* other;
    float* update;
    float* input;
    float* recurrent;
    float* bias;
  };

  // The states times some panels of the weight.
  struct Product {
    int64_t first_panel;
    ProductDriver driver;
  };

  // For the gates' columns [first, end), and the rest of their panels.
  Product product_for(int64_t first, int64_t end, Isa isa, int threads) const {
    const ProductSizes sizes{
        .rows = batch_, .depth = size_, .columns = end - first / kBlock * kBlock, .is_repeated = true};
    return {first / kBlock, {float_micro_kernel(isa), sizes, threads}};
  }

  void choose_gates(const PreparedStep& step, const BindContext& context, Cell cell) {
    const GateKernels kernels = gate_kernels(step.isa);
    if (cell == Cell::kRnn) {
      gates_ = node_.attributes.text("f") == "relu" ? kernels.rnn_relu : kernels.rnn_tanh;
    } else if (cell == Cell::kLstm) {
      limits_ = {static_cast<float>(node_.attributes.real("clip")),
                 static_cast<float>(node_.attributes.real("cell_clip")), state_grid(node_, "hidden_grid"),
                 state_grid(node_, "cell_grid")};
      const bool is_free = std::isinf(limits_.gate_clip) && std::isinf(limits_.cell_clip) &&
                           limits_.hidden.step == 0 && limits_.cell.step == 0;
      gates_ = is_free ? kernels.lstm : kernels.limited_lstm;
      initial_cell_ = step.input(kCell, context);
    } else {
      const bool resets_last = node_.attributes.integer("linear_before_reset") != 0;
      gates_ = resets_last ? kernels.gru_linear_before_reset : kernels.gru_after_reset;
      reset_ = resets_last ? nullptr : kernels.gru_reset;
      bias_ = step.input(kGruBias, context);
    }
  }

  // Returns the longest.
  int64_t read_lengths(std::byte* const* buffers) {
    if (lengths_.buffer == kNoValue) return steps_;
    for (int64_t item = 0; item < batch_; ++item) {
      const int64_t at = item * lengths_.strides[0];
      const int64_t length =
          has_wide_lengths_ ? lengths_.data<int64_t>(buffers)[at] : lengths_.data<int32_t>(buffers)[at];
      if (length < 0 || length > steps_) {
        fail(ErrorCode::kInvalidArgument, "{}: the length {} is not within the {} steps", node_label(node_),
             length, steps_);
      }
      item_lengths_[item] = length;
    }
    return *std::max_element(item_lengths_.begin(), item_lengths_.end());
  }

  // An item without steps keeps states of zero.
  Rows start(const RunContext& context) const {
    std::fill_n(context.workspace, workspace_bytes, std::byte{0});
    auto* states = reinterpret_cast<float*>(context.workspace);
    float* gates = states + 3 * batch_ * state_stride_;
    const Rows rows{states, states + batch_ * state_stride_, states + 2 * batch_ * state_stride_,
                    gates,  gates + batch_ * gate_stride_,   gates + 2 * batch_ * gate_stride_};
    for (const auto& [initial, state] :
         {std::pair{&initial_hidden_, rows.hidden}, {&initial_cell_, rows.other}}) {
      for (int64_t item = 0; item < batch_ && initial->buffer != kNoValue; ++item) {
        if (item_lengths_[item] == 0) continue;
        copy_floats(size_, initial->data(context.buffers) + item * initial->strides[0], initial->strides[1],
                    state + item * state_stride_);
      }
    }
    if (bias_.buffer != kNoValue)
      copy_floats(size_, bias_.data(context.buffers), bias_.strides[0], rows.bias + 2 * size_);
    return rows;
  }

  // Sets the recurrent part of the gates.
  void multiply(const Product& product, const float* states, int64_t step, const Rows& rows,
                const RunContext& context) const {
    product.driver.run_repeated(step, context, [&](const Epilogue::Region& region, std::byte* /*scratch*/) {
      const int64_t panel = product.first_panel + region.first_panel;
      product.driver.tile().float_product(
          {.a = states,
           .rows = state_offsets_.data() + region.first_row,
           .row_count = region.rows,
           .depths = unit_offsets_.data(),
           .depth = size_,
           .b = weight_.data(context.buffers) + panel * size_ * kBlock,
           .b_panel_stride = size_ * kBlock,
           .panels = region.panels,
           .start = {rows.bias + panel * kBlock, 0, kBlock},
           .out = {Panels<float>{rows.recurrent, gate_stride_, kBlock}.at(region.first_row, panel)},
           .depths_in_runs = true});
    });
  }

  // A step's first function loads its input, and its last one stores the result.
  void apply(GateFunction function, int64_t step, const Rows& rows, const RunContext& context) const {
    share(context, batch_, Workload::mapped(batch_ * width_), [&](int64_t item, std::byte* /*scratch*/) {
      if (step >= item_lengths_[item]) return;
      const int64_t time = reverse_ ? item_lengths_[item] - 1 - step : step;
      float* input = rows.input + item * gate_stride_;
      float* hidden = rows.hidden + item * state_stride_;
      if (reset_ == nullptr || function == reset_) {
        copy_floats(width_, x_.data(context.buffers) + time * x_.strides[0] + item * x_.strides[1],
                    x_.strides[2], input);
      }
      function({size_, input, rows.recurrent + item * gate_stride_, hidden, rows.other + item * state_stride_,
                rows.update + item * state_stride_, &limits_});
      if (function == gates_) std::copy_n(hidden, size_, output(0, time * batch_ + item, context.buffers));
    });
  }

  float* output(size_t index, int64_t row, std::byte* const* buffers) const {
    return reinterpret_cast<float*>(buffers[node_.outputs[index]]) + row * size_;
  }

  void finish(const Rows& rows, std::byte* const* buffers) const {
    for (int64_t item = 0; item < batch_; ++item) {
      for (int64_t time = item_lengths_[item]; time < steps_; ++time)
        std::fill_n(output(0, time * batch_ + item, buffers), size_, 0.0F);
      std::copy_n(rows.hidden + item * state_stride_, size_, output(1, item, buffers));
      if (node_.outputs.size() > 2)
        std::copy_n(rows.other + item * state_stride_, size_, output(2, item, buffers));
    }
  }

  const Node& node_;
  BoundInput x_;
  BoundInput weight_;
  BoundInput initial_hidden_;
  BoundInput initial_cell_;
  BoundInput lengths_;
  BoundInput bias_;
  StateLimits limits_;
  GateFunction gates_ = nullptr;
  GateFunction reset_ = nullptr;  // Of a GRU that needs two products a step.
  std::optional<Product> first_product_;
  std::optional<Product> second_product_;
  bool reverse_;
  bool has_wide_lengths_;
  int64_t steps_;
  int64_t batch_;
  int64_t width_;  // Of all gates.
  int64_t size_;
  int64_t state_stride_;
  int64_t gate_stride_;
  Shape item_lengths_;
  Shape state_offsets_;
  Shape unit_offsets_;
};

bool takes_recurrence(const Graph& graph, const Node& node, Cell cell) {
  const Attributes& attributes = node.attributes;
  const std::string& f = attributes.text("f");
  const bool usual_activations =
      cell == Cell::kRnn ? f == "tanh" || f == "relu"
                         : f == "sigmoid" && attributes.text("g") == "tanh" && attributes.text("h") == "tanh";
  const bool is_coupled = cell == Cell::kLstm && attributes.integer("input_forget") != 0;
  const ValueId lengths = node.input(kLengths);
  return graph.dtype(node.inputs[0]) == DType::kF32 && usual_activations && !is_coupled &&
         (cell == Cell::kLstm || std::isinf(attributes.real("clip"))) && node.input(kPeepholes) == kNoValue &&
         (lengths == kNoValue || graph.dtype(lengths) == DType::kI32 || graph.dtype(lengths) == DType::kI64);
}

std::optional<WeightLayout> recurrent_layout(const Node& /*node*/, size_t input, DType dtype, int rank) {
  if (input != 1 || dtype != DType::kF32 || rank != 2) return std::nullopt;
  return WeightLayout{{{0}, {1}, {0, kBlock}}, "O1IO0"};
}

template <Cell kKind>
constexpr TunedKernel recurrence_kernel() {
  return {.traits = {.name = "recurrence", .strided_inputs = true, .weight_layout = recurrent_layout},
          .takes = [](const Graph& graph, const Node& node) { return takes_recurrence(graph, node, kKind); },
          .bind = [](const PreparedStep& step, const BindContext& context) -> Bound {
            return std::make_unique<BoundRecurrence>(step, context, kKind);
          }};
}

}  // namespace

extern constexpr TunedKernel kRnnKernel = recurrence_kernel<Cell::kRnn>();
extern constexpr TunedKernel kGruKernel = recurrence_kernel<Cell::kGru>();
extern constexpr TunedKernel kLstmKernel = recurrence_kernel<Cell::kLstm>();

}  // namespace npurt::cpu
