#include "runtime/plans/program.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/element.h"
#include "fusion/rewrites/widen_halves.h"
#include "runtime/execute/device_weights.h"

namespace npurt {
namespace {

// Stands in for open sizes at load. It is short enough for position tables and survives five halvings.
constexpr int64_t kGuessedSize = 64;

// Sizes of 0 and 1 change what ops mean, so plans made for them hold for them alone.
Dim symbol_or_constant(ShapeEnv& env, const std::string& name, int64_t value) {
  if (value <= 1 || value > Dim::kMaxSymbol) return value;
  // Sharing a symbol only saves a second pass, after merge_equal_symbols(), so the search may end early.
  constexpr int64_t kSearched = 256;
  for (int symbol = 0; !name.empty() && symbol < std::min(std::ssize(env.names()), kSearched); ++symbol) {
    if (env.names()[symbol] == name && env.hints()[symbol] == value) return Dim::symbol(symbol);
  }
  return env.new_symbol(name, value);
}

// Where the ops turn out to need two symbols equal, one symbol serves for both, which lets later passes
// prove more. Returns whether anything changed.
bool merge_equal_symbols(std::vector<InputPattern>& inputs, const ShapeEnv& env) {
  // A replacement is a constant or an earlier symbol, whose own is final by then.
  std::map<int, Dim> replacements(env.equalities().begin(), env.equalities().end());
  const auto replace = [&](Dim& dim) {
    const auto found = replacements.find(dim.as_symbol().value_or(-1));
    if (found != replacements.end()) dim = found->second;
    return found != replacements.end();
  };
  for (auto& [symbol, replacement] : replacements) replace(replacement);
  bool changed = false;
  const auto merge = [&](Dims& dims) {
    for (Dim& dim : dims) changed |= replace(dim);
  };
  for (InputPattern& input : inputs) {
    merge(input.dims);
    if (input.contents) merge(*input.contents);
  }
  return changed;
}

// A symbol of 0 is not bound yet.
bool bind_symbol(const Dim& dim, int64_t value, Shape& symbols) {
  if (dim.is_constant()) return dim.constant() == value;
  int64_t& bound = symbols[*dim.as_symbol()];
  if (bound == 0) bound = value;
  return bound == value && value >= 1 && value <= Dim::kMaxSymbol;
}

bool matches_input(const InputPattern& pattern, const Tensor& tensor, Shape& symbols) {
  if (pattern.dtype != tensor.dtype || pattern.dims.size() != tensor.shape.size()) return false;
  for (size_t axis = 0; axis < pattern.dims.size(); ++axis) {
    if (!bind_symbol(pattern.dims[axis], tensor.shape[axis], symbols)) return false;
  }
  for (int64_t i = 0; pattern.contents && i < std::ssize(*pattern.contents); ++i) {
    if (!bind_symbol((*pattern.contents)[i], load_int(tensor.dtype, tensor.data, i), symbols)) return false;
  }
  return !pattern.constant ||
         std::equal(tensor.bytes().begin(), tensor.bytes().end(), pattern.constant->data);
}

// The same inputs, by their numbers in the graph that follows a cut.
std::vector<int> in_tail(std::vector<int> inputs, const Tail& tail) {
  for (int& input : inputs) {
    const auto found = std::find(tail.slots.begin(), tail.slots.end(), input);
    input = found == tail.slots.end() ? -1 : static_cast<int>(found - tail.slots.begin());
  }
  return inputs;
}

}  // namespace

bool Variant::matches(std::span<const Tensor> tensors, Shape& symbols) const {
  symbols.assign(symbol_names.size(), 0);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!matches_input(inputs[i], tensors[i], symbols)) return false;
  }
  // In order: an earlier guard may be what keeps a later one's divisor from zero.
  return std::all_of(guards.begin(), guards.end(), [&](const Guard& guard) { return guard.holds(symbols); });
}

Program::Program(Graph graph, std::shared_ptr<const Backend> backend, PlanOptions options,
                 std::vector<bool> steers, std::vector<int> extended)
    : graph_(std::move(graph)),
      widened_(widen_halves(graph_, *backend)),
      backend_(std::move(backend)),
      options_(options),
      steers_(std::move(steers)),
      extended_(std::move(extended)) {
  steers_.resize(graph_.inputs.size());
}

Program::Program(Graph part, const Program& whole, std::vector<bool> steers, std::vector<int> extended)
    : graph_(std::move(part)),
      backend_(whole.backend_),
      options_(whole.options_),
      steers_(std::move(steers)),
      extended_(std::move(extended)) {
  steers_.resize(graph_.inputs.size());
}

InputPattern Program::pattern(size_t index, DType dtype, const Shape& shape, ShapeEnv& env) const {
  const std::optional<std::vector<DeclaredDim>>& declared = graph_.inputs[index].dims;
  // The oracle shares no reasoning about symbols with the devices that it judges.
  const bool concrete = steers_[index] || !backend_->runs_bytecode();
  InputPattern result{dtype, {}, std::nullopt, nullptr};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const DeclaredDim dim = declared && declared->size() == shape.size() ? (*declared)[axis] : DeclaredDim{};
    result.dims.push_back(
        concrete || dim.size == shape[axis] ? shape[axis] : symbol_or_constant(env, dim.name, shape[axis]));
  }
  return result;
}

void Program::plan_ahead() {
  ShapeEnv env(ShapeEnv::Mode::kAssume);
  std::vector<InputPattern> inputs;
  bool guessed = false;
  for (const Port& port : graph_.inputs) {
    Shape shape;
    for (const DeclaredDim& dim : port.dims.value_or(std::vector<DeclaredDim>{})) {
      shape.push_back(dim.size >= 0 ? dim.size : kGuessedSize);
      guessed |= dim.size < 0;
    }
    if (!port.dims || (guessed && !backend_->runs_bytecode())) {
      why_not_planned_ = fmt::format("the input '{}' is {}", port.name, port_type_text(port));
      return;
    }
    // A cache starts out empty.
    if (std::find(extended_.begin(), extended_.end(), std::ssize(inputs)) != extended_.end()) shape[0] = 0;
    inputs.push_back(pattern(inputs.size(), port.dtype, shape, env));
  }
  try {
    planned_ahead_ = plan(std::move(inputs), env);
  } catch (const Error& error) {
    if (!guessed || error.code() != ErrorCode::kInvalidArgument) throw;
    why_not_planned_ = fmt::format("open sizes of {} do not suit the model: {}", kGuessedSize, error.what());
  }
}

std::shared_ptr<const Variant> Program::plan_for(std::span<const Tensor> inputs) const {
  ShapeEnv env(ShapeEnv::Mode::kAssume);
  std::vector<InputPattern> patterns;
  for (const Tensor& tensor : inputs) {
    const size_t index = patterns.size();
    InputPattern& input = patterns.emplace_back(pattern(index, tensor.dtype, tensor.shape, env));
    if (!steers_[index]) continue;
    const bool is_index =
        tensor.dtype == DType::kI64 || tensor.dtype == DType::kI32 || tensor.dtype == DType::kBool;
    if (is_index && tensor.count() <= kMaxContents && backend_->runs_bytecode()) {
      input.contents.emplace();
      for (const int64_t element : to_ints(tensor))
        input.contents->push_back(symbol_or_constant(env, "", element));
    } else {
      input.constant = std::make_shared<const StoredTensor>(
          as_stored(Tensor::copy_of(tensor.dtype, tensor.shape, tensor.bytes())));
    }
  }
  return plan(std::move(patterns), env);
}

std::shared_ptr<const Variant> Program::plan(std::vector<InputPattern> inputs,
                                             const ShapeEnv& symbols) const {
  ShapeEnv env = symbols;
  Segment segment = first_segment(widened_ ? *widened_ : graph_, inputs, env);
  if (merge_equal_symbols(inputs, env)) return plan(std::move(inputs), symbols);

  // State is in the host's memory, so a device's caches cannot grow in place.
  if (!segment.tail && backend_->runs_bytecode() && device() == nullptr)
    mark_appends(segment.head, extended_, env);

  auto variant = std::make_shared<Variant>();
  variant->inputs = std::move(inputs);
  variant->guards = env.guards();
  variant->symbol_names = env.names();
  variant->plan = make_plan(std::move(segment.head), *backend_, env.hints(), options_);
  variant->twins =
      device() == nullptr ? find_twins(variant->plan) : std::vector<Twin>(variant->plan.steps.size());
  for (const Step& step : variant->plan.steps) {
    Twin& twin = variant->twins[variant->kernels.size()];
    if (twin.original >= 0 && !variant->kernels[twin.original]->serves_twins()) twin = {};
    variant->kernels.push_back(twin.original >= 0 ? nullptr : backend_->prepare(variant->plan, step));
  }
  variant->device_name = device() != nullptr ? std::string_view(device()->name)
                                             : (backend_->runs_bytecode() ? "cpu" : "reference");
  if (device() != nullptr) variant->device_weights = std::make_shared<DeviceWeights>();
  variant->step_sizes = list_step_sizes(variant->plan);
  variant->appends = appends_of(variant->plan);
  variant->tail = std::move(segment.tail);
  if (std::optional<Tail>& tail = variant->tail) {
    variant->rest.reset(new Program(std::move(tail->graph), *this, tail->steers, in_tail(extended_, *tail)));
    for (const Node& loop : tail->loops)
      variant->loop_bodies.push_back(
          std::unique_ptr<Program>(new Program(loop.attributes.graph("body"), *this)));
  }
  return variant;
}

}  // namespace npurt
