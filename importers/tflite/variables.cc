#include "importers/tflite/variables.h"

#include <algorithm>

#include "graph/compose/composer.h"

namespace npurt::tflite {

Variable& Variables::named(const std::string& name) {
  return variables_.try_emplace(name, Variable{name}).first->second;
}

Variable& Variables::of_tensor(const fb::Tensor& tensor, const std::string& name) {
  return tensors_.try_emplace(&tensor, Variable{name}).first->second;
}

void Variables::initialize(FunctionRef<void()> lower) {
  if (!states_.empty()) fail(ErrorCode::kUnsupported, "variables are read before they are initialised");
  is_initializing_ = true;
  lower();
  is_initializing_ = false;
}

ValueId Variables::add_state(Variable& variable, DType dtype, const Shape& sizes) {
  element_count(sizes);
  std::vector<DeclaredDim> dims;
  for (const int64_t size : sizes) dims.push_back({size});
  // The number keeps the ports' names apart.
  variable.name = fmt::format("{}:{}", states_.size(), variable.name);
  states_.push_back(&variable);
  return main_.builder().input("state" + variable.name, dtype, dims);
}

// A state starts as zeros. For any other start, one more state tells whether there has been a run.
ValueId Variables::read(Variable& variable, Draft& draft, DType dtype, const Shape& sizes) {
  if (is_initializing_ && variable.initial != kNoValue) return draft.bring(main_, variable.initial);
  if (variable.current != kNoValue) return draft.bring(main_, variable.current);
  compose::Composer graph(main_.builder());
  const std::optional<Tensor> initial =
      variable.initial == kNoValue ? Tensor::allocate(DType::kU8, {}) : graph.known_tensor(variable.initial);
  const bool has_own_sizes = initial && variable.initial != kNoValue;
  variable.current = add_state(variable, dtype, has_own_sizes ? initial->shape : sizes);
  if (!initial ||
      std::ranges::any_of(initial->bytes(), [](std::byte byte) { return byte != std::byte{0}; })) {
    if (has_run_before_ == kNoValue) {
      has_run_before_ = add_state(has_run_, DType::kBool, {});
      has_run_.current = graph.scalar(DType::kBool, 1);
    }
    variable.current = graph.add("Where", {has_run_before_, variable.current, variable.initial});
  }
  return draft.bring(main_, variable.current);
}

void Variables::write(Variable& variable, const Draft& draft, ValueId value) {
  if (&draft != &main_)
    fail(ErrorCode::kUnsupported,
         "a variable cannot be written inside If or While; export it as an input and an output");
  (is_initializing_ ? variable.initial : variable.current) = value;
}

size_t Variables::add_outputs() {
  for (const Variable* state : states_) main_.builder().output("next" + state->name, state->current);
  return states_.size();
}

}  // namespace npurt::tflite
