// What defines an op: its kind, its inputs' roles, its attributes, its type and shape rule, and its
// reference. The planner asks this definition what an op is, never its name.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/error.h"
#include "graph/graph.h"
#include "graph/magnitude.h"
#include "graph/sizes/shape_env.h"

namespace npurt {

// A node as its rule sees it. A rule tells what it knows in this order: dtypes, then ranks, then
// sizes and contents. Any question may throw Undecided, and what was told until then stands.
class RuleContext {
 public:
  RuleContext(Graph& graph, Node& node, ShapeEnv& env) : graph_(graph), node_(node), env_(env) {}

  ShapeEnv& env() const { return env_; }
  const OpDef& op() const { return *node_.op; }
  const Attributes& attributes() const { return node_.attributes; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has(int input) const { return node_.input(input) != kNoValue; }

  // What is known of an input, without throwing Undecided.
  const Value& value(int input) const;
  DType dtype(int input) const { return value(input).dtype; }
  const Dims& dims(int input) const;
  int rank(int input) const { return static_cast<int>(dims(input).size()); }

  // An input's elements, for a rule that cannot do without them. Where they come from run-time data,
  // the plan is cut before this node. contents() keeps sizes symbolic; the others fix the numbers.
  Dims contents(int input) const;
  std::vector<int64_t> integers(int input) const;
  std::vector<double> reals(int input) const;

  // Outputs start with the dtype of input 0.
  void set_dtype(int output, DType dtype) { result(output).dtype = dtype; }
  // When proving, gives the output unknown sizes in case the rule gets no further.
  void set_rank(int output, int rank);
  void set_dims(int output, Dims dims) { result(output).dims = std::move(dims); }
  // Ignored unless the output is a small int32, int64 or bool tensor.
  void set_contents(int output, Dims contents);
  void set_parameters(Parameters parameters) { node_.parameters = std::move(parameters); }
  template <typename P>
  void set_parameters(P parameters) {
    set_parameters(Parameters(std::move(parameters)));
  }

  // Wraps a negative axis once, and checks the range.
  int wrap_axis(int64_t axis, int rank) const;
  Dims broadcast(const Dims& a, const Dims& b) const;

  // infer_node() adds the node, the op and the input shapes to the message.
  template <typename... Args>
  void require(bool condition, fmt::format_string<Args...> format, Args&&... args) const {
    if (!condition) fail(ErrorCode::kInvalidArgument, format, std::forward<Args>(args)...);
  }

 private:
  Value& result(int output) { return graph_.values[node_.outputs[output]]; }

  Graph& graph_;
  Node& node_;
  ShapeEnv& env_;
};

// What a reference works on. All tensors are plain and the rule has accepted them. The outputs have
// their shapes and hold garbage; at least one is not empty. An input that is left out has no data.
struct ReferenceArgs {
  const OpDef& op;
  const Attributes& attributes;
  const Parameters& parameters;
  std::span<const int64_t> symbols;  // For the open sizes among the parameters.
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;

  bool has(size_t input) const { return input < inputs.size() && inputs[input].data != nullptr; }
  int64_t axis() const { return parameters.as<Axis>().axis; }
};

// What the planner may assume of an op, and the parameters that go with that.
enum class OpKind {
  kOther,
  kElementwise,  // Each output element depends on the same element of the broadcast inputs alone.

  // Views: strides into input 0 give the output.
  kReshape,    // The same elements in the same order.
  kTranspose,  // Permutation
  kSlice,      // Slicing
  kExpand,

  kConcat,  // Axis
  kGather,  // Whole slices of input 0 along an Axis.

  // These have ReducedAxes.
  kReduction,
  kSoftmax,
  kLayerNorm,
  kRmsNorm,

  // Float products of their first inputs.
  kMatMul,
  kConv,  // WindowDims
  kConvTranspose,
  kAttention,

  kCheck,  // Passes input 0 on, unless input 1 has a false element.

  // Never folded, or merged with an equal node.
  kRandom,
  kCustom,
  // Nor are these, which have no reference: the runtime runs their subgraphs.
  kIf,
  kLoop,
};

enum class InputRole : uint8_t {
  kData,
  kWeight,     // Data that is usually a constant, which a kernel may want in a layout of its own.
  kParameter,  // Sizes, axes or the like. Views, bytecode and tuned kernels have Node::parameters in its
               // place.
  kSizes,      // Only its sizes are read.
};

// What becomes of the floats that an op is given. It decides where half types are widened.
enum class ElementUse {
  kComputed,
  kMoved,      // Each result is one of them, unless the attribute "reduction" combines them.
  kConverted,  // Each result is the same number in another dtype.
  kStored,  // They are taken as they are stored: as bits, as narrow weights, or through a subgraph's ports.
};

struct OpDef {
  std::string_view name;
  OpKind kind = OpKind::kOther;
  int min_inputs = 1;  // The first min_inputs may not be left out.
  int max_inputs = 1;
  std::array<InputRole, 8> roles{};  // Any further inputs are data too.
  int outputs = 1;                   // kAny where the node decides.
  Attributes defaults;               // Every attribute that the op has.
  void (*rule)(RuleContext&) = nullptr;
  void (*reference)(const ReferenceArgs&) = nullptr;
  ElementUse element_use = ElementUse::kComputed;  // Views, Concat and Gather move theirs in any case.
  double (*bound)(const BoundArgs&) = nullptr;     // On the magnitude of output 0, if it has one.
  bool selects_weights = false;  // Its data chooses the parts of its weights that a run reads.
  size_t row = 0;                // In its family's table, where ops share one rule and one reference.
  // Saved with each node. A change of meaning takes a new version.
  int version = 1;

  InputRole role(size_t input) const { return input < roles.size() ? roles[input] : InputRole::kData; }
  bool is_view() const { return kind >= OpKind::kReshape && kind <= OpKind::kExpand; }
  bool is_norm() const { return kind == OpKind::kLayerNorm || kind == OpKind::kRmsNorm; }
  bool is_convolution() const { return kind == OpKind::kConv || kind == OpKind::kConvTranspose; }
  bool is_control() const { return kind == OpKind::kIf || kind == OpKind::kLoop; }
  // Whether it may give other results for the same inputs.
  bool is_impure() const { return kind == OpKind::kRandom || kind == OpKind::kCustom; }
  // How many leading inputs a float product multiplies; 0 for other ops.
  int factors() const {
    return kind == OpKind::kAttention ? 3 : (kind == OpKind::kMatMul || is_convolution() ? 2 : 0);
  }
  // As a product does, where a table or a mixture of experts leaves most of them unread.
  bool reads_whole_weights() const { return first_weight() >= 0 && !selects_weights; }
  // Or -1.
  int first_weight() const;

  static constexpr int kAny = 1 << 30;
};

// For the ops' definitions.
inline constexpr InputRole kDataInput = InputRole::kData;
inline constexpr InputRole kWeightInput = InputRole::kWeight;
inline constexpr InputRole kParameterInput = InputRole::kParameter;

inline bool is_cast(const Node& node) { return node.op->element_use == ElementUse::kConverted; }
// Whether each float that the node gives is one that it was given.
bool moves_elements(const Node& node);
// Leaves out the inputs that only the node's rule and its reference read.
void drop_parameter_inputs(Node& node);

// Null where there is no such op.
const OpDef* find_op(std::string_view name);
std::span<const OpDef* const> all_ops();

// Fills in default attributes. Refuses unknown ones, wrong kinds and wrong numbers of operands.
void complete_node(Node& node);

}  // namespace npurt
