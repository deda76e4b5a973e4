// What a TFLite model keeps from one run to the next becomes npurt's state: a further input that a further
// output feeds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "importers/draft.h"
#include "importers/tflite/model_reader.h"

namespace npurt::tflite {

// Its values are those of the main draft.
struct Variable {
  std::string name;
  ValueId initial = kNoValue;  // Zeros, where there is none.
  ValueId current = kNoValue;
};

class Variables {
 public:
  explicit Variables(Draft& main) : main_(main) {}

  Variable& named(const std::string& name);
  // For a tensor that is marked as a variable. Several may have one name.
  Variable& of_tensor(const fb::Tensor& tensor, const std::string& name);

  // The writes that `lower` makes give the initial values.
  void initialize(FunctionRef<void()> lower);

  // The dtype and the sizes are for a variable that has not been met yet.
  ValueId read(Variable& variable, Draft& draft, DType dtype, const Shape& sizes);
  void write(Variable& variable, const Draft& draft, ValueId value);

  // Adds the outputs that feed the inputs which read() has added, in their order, and gives their number.
  size_t add_outputs();

 private:
  ValueId add_state(Variable& variable, DType dtype, const Shape& sizes);

  Draft& main_;
  std::map<std::string, Variable> variables_;
  std::map<const fb::Tensor*, Variable> tensors_;
  std::vector<const Variable*> states_;
  Variable has_run_{.name = "has_run"};
  ValueId has_run_before_ = kNoValue;
  bool is_initializing_ = false;
};

}  // namespace npurt::tflite
