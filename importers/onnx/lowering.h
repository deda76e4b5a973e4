// How one ONNX node becomes core ops. Each file in lowerings/ offers its LoweringDefs through one
// function, which lowering_list.cc names.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "importers/onnx/composer.h"

namespace npurt::onnx {

struct AttributeProto;
struct NodeProto;
struct Operand;
class Scope;

inline constexpr int kNewestOpset = std::numeric_limits<int>::max();

// The node that is being lowered. Any Error thrown becomes a blocker that names the node, its op and the
// opset, so a message need only give the cause and the remedy.
class Lowering : public Composer {
 public:
  Lowering(Scope& scope, const NodeProto& node, int opset);
  ~Lowering();

  std::string_view op() const;
  // The version of the node's domain that the model imports.
  int opset() const { return opset_; }

  int input_count() const;
  bool has(int input) const;
  // Refuses the node where the input is left out; optional_input() gives kNoValue there.
  ValueId input(int input);
  ValueId optional_input(int input);
  std::vector<ValueId> inputs();
  // The elements of an input that is a constant or can be folded to one, even outside this subgraph.
  std::optional<Tensor> folded_input(int input);

  int output_count() const;
  // Whether the node names this output. Every such output must be set; setting another does nothing.
  bool wants(int output) const;
  void set_output(int output, ValueId value);
  void set_outputs(std::span<const ValueId> values);
  // Sets output 0.
  void result(ValueId value) { set_output(0, value); }

  // Attributes. The forms without a fallback refuse a node that lacks the attribute.
  bool has_attribute(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback) != 0; }
  double real(std::string_view name) const;
  double real(std::string_view name, double fallback) const;
  std::string text(std::string_view name) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  // An element type under ONNX's number. With a fallback, 0 counts as left out.
  DType type(std::string_view name) const;
  DType type(std::string_view name, DType fallback) const;
  Tensor tensor(std::string_view name) const;
  // Empty where the attribute is left out.
  std::vector<int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;

  // Those of the node's attributes that the core op has too, for passing on unchanged.
  Attributes attributes_for(std::string_view core_op) const;

  // Lowers another op on `inputs`, with this node's attributes, and gives the outputs that this node wants.
  std::vector<ValueId> lower_as(std::string_view op, std::vector<ValueId> inputs,
                                std::string_view domain = {}, int opset = kNewestOpset);

  // For lowerings with subgraphs, sequences or optionals; see scope.h.
  Scope& scope() const { return scope_; }
  const AttributeProto& attribute(std::string_view name) const;
  Operand operand(int input);
  void set_operand(int output, Operand operand);

 private:
  Scope& scope_;
  const NodeProto& node_;
  int opset_;

  // What takes the place of the node's op and operands inside lower_as().
  struct StandIn {
    std::string_view op;
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
  };
  std::optional<StandIn> stand_in_;
};

// The lowering of an op that is a core op under the same name, with the same operands and attributes.
void lower_directly(Lowering& node);

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

struct LoweringDef {
  std::string_view op;
  // Every attribute of any version, separated by spaces. A node that has another one is refused.
  std::string_view attributes;
  void (*lower)(Lowering&) = lower_directly;
  std::string_view limits;  // What is refused, as a sentence for docs/operators.md.
  std::string_view domain;  // Empty for ONNX's own.
};

// Sorted by domain and op.
std::span<const LoweringDef> all_lowerings();
// Null where there is none.
const LoweringDef* find_lowering(std::string_view domain, std::string_view op);

}  // namespace npurt::onnx
