// How one TFLite operator becomes core ops. Each file in lowerings/ offers its LoweringDefs through one
// function, which lowering_list.cc names.
//
// Images stay channels-first between the operators that allow it, so no transposition lies between two
// layers. A quantized operator is the float one between Dequantize and Quantize, which the rewrites turn into
// integer kernels.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/compose/composer.h"
#include "importers/tflite/subgraph.h"

namespace npurt::tflite {

using compose::Composer;
using compose::kToEnd;

class Lowering;

struct LoweringDef {
  std::string_view op;  // A builtin's name, or CUSTOM and an op's code.
  void (*lower)(Lowering&);
  std::string_view core_op;  // For a function that serves several ops.
  std::string_view limits;   // What is refused, as a sentence for docs/tflite.md.
  // It only moves its first input's elements, so it serves each part of a complex tensor in turn.
  bool moves_elements = false;
};

// The operator that is being lowered. Any Error thrown becomes a blocker that names it.
class Lowering : public Composer {
 public:
  Lowering(Subgraph& subgraph, const fb::Operator& op, const LoweringDef& def, std::string name);

  void lower();

  std::string_view op() const { return def_.op; }
  std::string_view core_op() const { return def_.core_op; }
  const fb::Operator& saved() const { return op_; }
  Subgraph& subgraph() const { return subgraph_; }
  ModelReader& reader() const { return subgraph_.state().reader; }
  // Makes it the origin of new nodes again, after a subgraph has been lowered in its place.
  void resume() { builder().set_origin(name_); }

  // The defaults, where the file has none.
  template <typename T>
  const T& options() const {
    const T* given = op_.options_as<T>();
    return given != nullptr ? *given : *static_cast<const T*>(empty_table());
  }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(outputs_.size()); }
  bool has(int input) const { return input < input_count() && inputs_[input] >= 0; }
  const fb::Tensor& input_tensor(int input) const;
  const fb::Tensor& output_tensor(int output = 0) const;

  // From here on, data() gives tensors of this rank channels-first, and results are taken to be so.
  void work_on_images(int rank = 4) { image_rank_ = rank; }
  // The same, if one of the inputs [first, end) is such an image already and none has more axes.
  void follow_layout(int first, int end);
  void work_in_file_order() { image_rank_ = 0; }
  // For an operator that LiteRT runs on the stored integers: its operands take the result's scale, whatever
  // their own.
  void ignore_scales() { ignores_scales_ = true; }
  // Where an axis of the file's lies now. It may be negative, and the result is not.
  int64_t axis(int64_t in_file, int rank) const;

  Operand operand(int input);
  // As it is stored, with its axes in the file's order.
  ValueId input(int input);
  // As it is stored, in the layout that the operator works in.
  ValueId data(int input);
  // data(), dequantized if it is quantized.
  ValueId real(int input);
  // input(), as the integers that LiteRT takes it for.
  ValueId stored_weights(int input);
  // Those dequantized, after a transposition by `order`, unless that is empty.
  ValueId weights(int input, const Shape& order = {});
  // `stored` has the input's elements, transposed by `order`. With one scale for all, it may have any shape.
  ValueId dequantize(int input, ValueId stored, const Shape& order = {});
  // input() as int64.
  ValueId indices(int input) { return cast(this->input(input), DType::kI64); }
  // Both refuse the operator where the answer depends on the model's inputs.
  Shape integers(int input);
  int64_t integer(int input);
  // Inferred, or else as the file declares it.
  int input_rank(int input);

  // A float is quantized where the output is, and an integer takes the output's width.
  void set_output(int output, ValueId value);
  void result(ValueId value) { set_output(0, value); }
  void set_operand(int output, const Operand& operand);

 private:
  static const void* empty_table();
  ValueId stored_as(ValueId value, const fb::Tensor& as);

  Subgraph& subgraph_;
  const fb::Operator& op_;
  const LoweringDef& def_;
  std::string name_;
  Shape inputs_;
  Shape outputs_;
  int image_rank_ = 0;  // 0 where the axes are in the file's order.
  bool ignores_scales_ = false;
  bool is_on_imaginary_part_ = false;
  std::vector<std::optional<Operand>> results_;
};

ValueId activate(Composer& graph, fb::Activation activation, ValueId x);

// Sorted by op.
std::span<const LoweringDef> all_lowerings();
// Null where there is none.
const LoweringDef* find_lowering(std::string_view op);
// As LoweringDef has it.
std::string operator_name(int builtin_code, const std::string& custom_code);

}  // namespace npurt::tflite
