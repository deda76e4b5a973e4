#include "runtime/plans/input_patterns.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/element.h"
#include "graph/op_def.h"

namespace npurt {
namespace {

// Whether a ReduceSum reads the variable, perhaps through casts and views.
bool is_summed(const LinearGraph& linear, int variable) {
  std::vector<int> forms{variable};
  for (const Instruction& instruction : linear.code) {
    if (instruction.kind != Instruction::Kind::kNode || instruction.inputs.empty() ||
        std::ranges::count(forms, instruction.inputs[0]) == 0)
      continue;
    const Node& node = *instruction.node;
    if (node.op->name == "ReduceSum") return true;
    if (node.op->is_view() || is_cast(node)) forms.push_back(instruction.outputs[0]);
  }
  return false;
}

}  // namespace

bool is_all_ones(const Tensor& tensor) {
  const auto holds_ones = [&]<typename T>(const T* elements) {
    return std::count(elements, elements + tensor.count(), T{1}) == tensor.count();
  };
  return tensor.dtype == DType::kI64 ? holds_ones(tensor.as<int64_t>())
                                     : tensor.dtype == DType::kI32 && holds_ones(tensor.as<int32_t>());
}

void InputPatterns::restart() {
  ShapeEnv fresh(ShapeEnv::Mode::kAssume);
  for (size_t symbol = 0; symbol < env_.hints().size(); ++symbol)
    fresh.new_symbol(env_.names()[symbol], env_.hints()[symbol]);
  env_ = std::move(fresh);
}

// Sizes of 0 and 1 change what ops mean, so plans made for them hold for them alone.
Dim InputPatterns::symbol_or_constant(const std::string& name, int64_t value) {
  if (value <= 1 || value > Dim::kMaxSymbol) return value;
  // Sharing a symbol only saves a second pass, after merge_equal_symbols(), so the search may end early.
  constexpr int64_t kSearched = 256;
  for (int symbol = 0; !name.empty() && symbol < std::min(std::ssize(env_.names()), kSearched); ++symbol) {
    if (env_.names()[symbol] == name && env_.hints()[symbol] == value) return Dim::symbol(symbol);
  }
  return env_.new_symbol(name, value);
}

InputPattern InputPatterns::make(int variable, bool with_elements) {
  const Tensor& tensor = inputs_.tensor(variable);
  const std::vector<Port>& ports = linear_.graph->inputs;
  std::vector<DeclaredDim> declared;
  if (variable < std::ssize(ports) && ports[variable].dims) declared = *ports[variable].dims;
  if (declared.size() != tensor.shape.size()) declared.assign(tensor.shape.size(), {});
  if (const int axis = linear_.variables[variable].cache_axis; axis > 0 && axis < std::ssize(declared))
    std::rotate(declared.begin(), declared.begin() + axis, declared.begin() + axis + 1);

  InputPattern pattern{tensor.dtype};
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    const int64_t size = tensor.shape[axis];
    const bool is_fixed = with_elements || !has_symbols_ || declared[axis].size == size;
    pattern.dims.push_back(is_fixed ? size : symbol_or_constant(declared[axis].name, size));
  }
  if (!with_elements) return pattern;
  const bool is_index =
      tensor.dtype == DType::kI64 || tensor.dtype == DType::kI32 || tensor.dtype == DType::kBool;
  if (is_index && tensor.count() <= kMaxContents) {
    pattern.contents.emplace();
    for (const int64_t element : to_ints(tensor))
      pattern.contents->push_back(has_symbols_ ? symbol_or_constant("", element) : element);
  } else {
    pattern.constant = std::make_shared<const StoredTensor>(
        as_stored(Tensor::copy_of(tensor.dtype, tensor.shape, tensor.bytes())));
  }
  return pattern;
}

const InputPattern& InputPatterns::of(int variable) {
  if (const auto found = patterns_.find(variable); found != patterns_.end()) return found->second;
  return patterns_[variable] =
             make(variable, inputs_.follows_from_sizes(variable) && inputs_.fetch(variable));
}

bool InputPatterns::add_elements(int variable) {
  if (of(variable).reads_elements())
    fail(ErrorCode::kUnsupported, "sizes cannot be computed from the elements of '{}'",
         linear_.variables[variable].value->name);
  if (!inputs_.fetch(variable)) return false;
  patterns_[variable] = make(variable, true);
  return true;
}

bool InputPatterns::assume_ones() {
  bool changed = false;
  for (auto& [variable, pattern] : patterns_) {
    if (pattern.reads_elements() || (pattern.dtype != DType::kI64 && pattern.dtype != DType::kI32) ||
        !is_summed(linear_, variable))
      continue;
    pattern.is_ones = !inputs_.fetch(variable) || is_all_ones(inputs_.tensor(variable));
    changed |= pattern.is_ones;
  }
  return changed;
}

bool InputPatterns::merge_equal_symbols() {
  // A replacement is a constant or an earlier symbol, whose own is final by then.
  std::map<int, Dim> replacements(env_.equalities().begin(), env_.equalities().end());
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
  for (auto& [variable, input] : patterns_) {
    merge(input.dims);
    if (input.contents) merge(*input.contents);
  }
  return changed;
}

}  // namespace npurt
