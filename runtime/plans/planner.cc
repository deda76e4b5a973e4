#include "runtime/plans/planner.h"

#include <algorithm>
#include <utility>

#include "backends/device.h"
#include "base/error.h"
#include "fusion/rewrites/widen_halves.h"
#include "fusion/segments/cache_lengths.h"
#include "fusion/segments/carried_values.h"
#include "fusion/segments/overwrites.h"
#include "runtime/execute/shared_constants.h"
#include "runtime/plans/input_patterns.h"

namespace npurt {
namespace {

// Stands in for open sizes at load. It is short enough for position tables and survives five halvings.
constexpr int64_t kGuessedSize = 64;

// Sizes without elements.
class DeclaredInputs final : public PlanInputs {
 public:
  const Tensor& tensor(int variable) const override { return tensors[variable]; }
  int origin(int /*variable*/) const override { return -1; }
  bool follows_from_sizes(int /*variable*/) const override { return false; }
  bool fetch(int /*variable*/) override { return false; }

  std::vector<Tensor> tensors;
};

}  // namespace

Planner::Planner(Graph graph, std::shared_ptr<const Backend> backend, PlanOptions options,
                 std::span<const int> cache_axes)
    : given_(std::move(graph)),
      widened_(widen_halves(*given_, *backend)),
      backend_(std::move(backend)),
      shared_constants_(device() != nullptr ? std::make_shared<SharedConstants>() : nullptr),
      options_(options),
      linear_(linearize_model(widened_ ? *widened_ : *given_, cache_axes)) {
  add_bodies();
}

Planner::Planner(const Node& loop, const Planner& whole)
    : backend_(whole.backend_),
      shared_constants_(whole.shared_constants_),
      options_(whole.options_),
      linear_(linearize_body(loop)) {
  add_bodies();
}

void Planner::add_bodies() {
  for (int position = 0; position < linear_.end(); ++position) {
    const Instruction& instruction = linear_.code[position];
    if (instruction.kind == Instruction::Kind::kLoop)
      bodies_.emplace(position, std::unique_ptr<const Planner>(new Planner(*instruction.node, *this)));
  }
  if (backend_->runs_bytecode())
    trace_carried_values(linear_, [&](int position) -> const LinearGraph& { return body(position).linear_; });
}

void Planner::plan_ahead() {
  DeclaredInputs inputs;
  bool guessed = false;
  for (const Port& port : graph().inputs) {
    Shape shape;
    for (const DeclaredDim& dim : port.dims.value_or(std::vector<DeclaredDim>{})) {
      shape.push_back(dim.size >= 0 ? dim.size : kGuessedSize);
      guessed |= dim.size < 0;
    }
    if (!port.dims || (guessed && !backend_->runs_bytecode())) {
      why_not_planned_ = fmt::format("the input '{}' is {}", port.name, port_type_text(port));
      return;
    }
    // A cache starts out empty, with that axis first.
    if (const int axis = linear_.variables[inputs.tensors.size()].cache_axis; axis >= 0) {
      shape.erase(shape.begin() + axis);
      shape.insert(shape.begin(), 0);
    }
    inputs.tensors.push_back({port.dtype, std::move(shape)});
  }
  try {
    planned_ahead_ = plan(0, inputs, false);
  } catch (const Error& error) {
    if (!guessed || error.code() != ErrorCode::kInvalidArgument) throw;
    why_not_planned_ = fmt::format("open sizes of {} do not suit the model: {}", kGuessedSize, error.what());
  }
}

std::shared_ptr<const Variant> Planner::plan(int start, PlanInputs& inputs, bool has_slots) const {
  if (start > 0 || linear_.cache_axes.empty() || !backend_->runs_bytecode())
    return plan(start, inputs, has_slots, false);
  try {
    return plan(start, inputs, has_slots, true);
  } catch (const Error& error) {
    // Without elements, the ones may be a wrong guess.
    if (error.code() != kInvalid || inputs.fetch(0)) throw;
    return plan(start, inputs, has_slots, false);
  }
}

std::shared_ptr<const Variant> Planner::plan(int start, PlanInputs& inputs, bool has_slots,
                                             bool may_assume_ones) const {
  InputPatterns patterns(linear_, inputs, backend_->runs_bytecode());
  const auto pattern = [&](int variable) -> const InputPattern& { return patterns.of(variable); };
  const auto origin = [&](int variable) { return inputs.origin(variable); };
  SegmentRequest request{start, false, pattern, origin};
  Segment segment;
  // Where the first node's plan holds for one value of its data alone, such as a Resize's scales, it is a
  // segment by itself. What follows it then keeps its plan.
  for (bool reads_data = false;; patterns.restart()) {
    segment = specialize(linear_, request, patterns.env());
    if (segment.needed != kNoValue) {
      if (!patterns.add_elements(segment.needed)) break;
      reads_data = true;
      request.is_one_node |= patterns.of(segment.needed).constant != nullptr;
    } else if (reads_data && segment.first_node_fixes_sizes && !request.is_one_node) {
      request.is_one_node = true;
    } else if (may_assume_ones && segment.ports.end < linear_.end() && patterns.assume_ones()) {
      may_assume_ones = false;
    } else if (!patterns.merge_equal_symbols()) {
      break;
    }
  }
  std::vector<InputPattern> taken;
  for (const int variable : segment.ports.inputs) taken.push_back(patterns.of(variable));
  const std::shared_ptr<Variant> variant = make_variant(std::move(segment), has_slots, patterns.env());
  variant->patterns = std::move(taken);
  return variant;
}

// A device plans again where the steps on a cache turn out to lie on both sides: first with exact sizes, and
// then with that cache copied.
void Planner::plan_with_caches(Segment& segment, bool has_slots, ShapeEnv& env, Variant& variant) const {
  if (backend_->runs_bytecode()) {
    mark_cache_updates(linear_, segment, device() != nullptr ? Device::kBlockAlignment : 1, env);
    mark_overwrites(linear_, segment);
  }
  Segment exact = device() != nullptr ? segment : Segment();
  if (has_slots) {
    variant.cache_lengths = take_slot_lengths(linear_, segment, env);
  } else if (segment.ports.start == 0 && !linear_.cache_axes.empty()) {
    variant.cache_lengths = take_common_length(linear_, segment, env);
  }
  for (;;) {
    variant.plan = make_plan(device() != nullptr ? Graph(segment.graph) : std::move(segment.graph), *backend_,
                             env.hints(), options_);
    variant.cache_updates = cache_updates_of(variant.plan);
    if (device() == nullptr) break;
    const std::vector<CacheUpdate> split = updates_on_both_sides(variant.plan, variant.cache_updates);
    if (split.empty()) break;
    if (has_slots) {
      fail(ErrorCode::kUnsupported,
           "the model cannot run in slots on the device '{}', as an op on its caches falls back to the CPU",
           device()->name);
    }
    if (std::exchange(variant.cache_lengths, std::nullopt)) {
      std::swap(segment, exact);
    } else if (!unmark_cache_updates(segment.graph, split)) {
      break;
    }
  }
  if (variant.cache_lengths) variant.cache_lengths->skips_padding = skips_padding(variant.plan);
}

std::shared_ptr<Variant> Planner::make_variant(Segment segment, bool has_slots, ShapeEnv& env) const {
  auto variant = std::make_shared<Variant>();
  Plan& plan = variant->plan;
  variant->device = device();
  plan_with_caches(segment, has_slots, env, *variant);
  add_overwrites(plan, variant->cache_updates);
  variant->ports = std::move(segment.ports);
  variant->guards = env.guards();
  variant->symbol_names = env.names();

  variant->shared = find_shared_kernels(plan);
  for (const Step& step : plan.steps) {
    SharedKernel& shared = variant->shared[variant->kernels.size()];
    if (shared.original >= 0 && !variant->kernels[shared.original]->is_shareable()) shared = {};
    variant->kernels.push_back(shared.original >= 0 || is_transfer(step) ? nullptr
                                                                         : backend_->prepare(plan, step));
  }
  variant->device_name = device() != nullptr ? std::string_view(device()->name)
                                             : (backend_->runs_bytecode() ? "cpu" : "reference");
  if (device() != nullptr) variant->device_weights = std::make_shared<ConstantResults>();
  variant->shared_constants = shared_constants_;
  variant->step_sizes = list_step_sizes(plan);
  variant->lifetimes = list_buffer_lifetimes(plan, variant->cache_updates, device() != nullptr);
  return variant;
}

}  // namespace npurt
