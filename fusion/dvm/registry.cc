#include "fusion/dvm/registry.h"

#include <algorithm>

#include "graph/ops/quantized/linear_quantization.h"

namespace npurt::dvm {
namespace {

using DTypeSet = uint32_t;

constexpr DTypeSet bit(DType dtype) { return DTypeSet{1} << static_cast<int>(dtype); }

constexpr DTypeSet kFloats = bit(DType::kF32);
constexpr DTypeSet kHalves = bit(DType::kF16) | bit(DType::kBF16);
constexpr DTypeSet kBools = bit(DType::kBool);
constexpr DTypeSet kIntegers = bit(DType::kI8) | bit(DType::kU8) | bit(DType::kI16) | bit(DType::kU16) |
                               bit(DType::kI32) | bit(DType::kU32) | bit(DType::kI64) | bit(DType::kU64);
constexpr DTypeSet kNumbers = kFloats | kIntegers;
constexpr DTypeSet kCastable = kNumbers | kHalves | kBools;

struct Entry {
  std::string_view op;
  DTypeSet dtypes;  // Of every operand that the kernel reads, and of the result unless it is bool.
  std::optional<Opcode> opcode;
  std::string_view mnemonic;
};

constexpr std::array kEntries{
    Entry{"", 0, Opcode::kLoad, "load"},
    Entry{"", 0, Opcode::kStore, "store"},
    Entry{"", 0, Opcode::kResult, "result"},
    Entry{"", 0, Opcode::kFull, "full"},
    Entry{"", 0, Opcode::kBroadcast, "broadcast"},
    Entry{"Cast", kCastable, Opcode::kCast, "cast"},
    Entry{"Add", kNumbers, Opcode::kAdd, "add"},
    Entry{"Sub", kNumbers, Opcode::kSub, "sub"},
    Entry{"Mul", kNumbers, Opcode::kMul, "mul"},
    Entry{"Div", kNumbers, Opcode::kDiv, "div"},
    Entry{"Pow", kFloats, Opcode::kPow, "pow"},
    Entry{"Max", kNumbers, Opcode::kMaximum, "maximum"},
    Entry{"Min", kNumbers, Opcode::kMinimum, "minimum"},
    Entry{"Neg", kNumbers, Opcode::kNeg, "neg"},
    Entry{"Abs", kNumbers, Opcode::kAbs, "abs"},
    Entry{"Exp", kFloats, Opcode::kExp, "exp"},
    Entry{"Sin", kFloats, Opcode::kSin, "sin"},
    Entry{"Cos", kFloats, Opcode::kCos, "cos"},
// clang-format off
#define NPURT_ROW(Name, name) Entry{#Name, kFloats, Opcode::k##Name, #name},
    NPURT_DVM_FUNCTIONS(NPURT_ROW)
#undef NPURT_ROW
    // clang-format on
    Entry{"Less", kNumbers, Opcode::kLess, "less"},
    Entry{"LessOrEqual", kNumbers, Opcode::kLessEqual, "less_equal"},
    Entry{"Greater", kNumbers, Opcode::kGreater, "greater"},
    Entry{"GreaterOrEqual", kNumbers, Opcode::kGreaterEqual, "greater_equal"},
    Entry{"Equal", kNumbers | kBools, Opcode::kEqual, "equal"},
    Entry{"IsNaN", kFloats, Opcode::kIsNan, "is_nan"},
    Entry{"IsFinite", kFloats, Opcode::kIsFinite, "is_finite"},
    Entry{"And", kBools, Opcode::kAnd, "and"},
    Entry{"Or", kBools, Opcode::kOr, "or"},
    Entry{"Xor", kBools, Opcode::kXor, "xor"},
    Entry{"Not", kBools, Opcode::kNot, "not"},
    Entry{"Where", kNumbers | kBools, Opcode::kSelect, "select"},
    Entry{"BitwiseAnd", kIntegers, Opcode::kAnd, "and"},
    Entry{"BitwiseOr", kIntegers, Opcode::kOr, "or"},
    Entry{"BitwiseXor", kIntegers, Opcode::kXor, "xor"},
    Entry{"Mod", kIntegers, Opcode::kMod, "mod"},
    Entry{"FMod", kIntegers, Opcode::kFMod, "fmod"},
    Entry{"ShiftLeft", kIntegers, Opcode::kShiftLeft, "shift_left"},
    Entry{"ShiftRight", kIntegers, Opcode::kShiftRight, "shift_right"},
    Entry{"ReduceSum", kNumbers, Opcode::kReduceSum, "sum"},
    Entry{"ReduceMean", kFloats, Opcode::kReduceMean, "mean"},
    Entry{"ReduceMax", kNumbers | kBools, Opcode::kReduceMax, "max"},
    Entry{"ReduceMin", kNumbers | kBools, Opcode::kReduceMin, "min"},
    // Sequences of instructions.
    Entry{"Softmax", kFloats, std::nullopt, ""},
    Entry{"LayerNorm", kFloats, std::nullopt, ""},
    Entry{"RmsNorm", kFloats, std::nullopt, ""},
    Entry{"Quantize", kCastable, std::nullopt, ""},
    Entry{"Dequantize", kCastable, std::nullopt, ""},
    Entry{"Copy", ~DTypeSet{0}, std::nullopt, ""},
};

const Entry* find_entry(const Node& node) {
  const auto* entry =
      std::find_if(kEntries.begin(), kEntries.end(), [&](const Entry& e) { return e.op == node.op->name; });
  return entry == kEntries.end() ? nullptr : entry;
}

// Models square with an integer exponent, which kFull holds as well as a float one.
bool is_small_whole_exponent(const Graph& graph, const Node& node, size_t input) {
  const Value& value = graph.values[node.inputs[input]];
  return opcode_of(node) == Opcode::kPow && input == 1 && value.constant && value.contents &&
         value.contents->size() == 1 && (*value.contents)[0].constant() >= -(1 << 24) &&
         (*value.contents)[0].constant() <= (1 << 24);
}

}  // namespace

const OpDef kQuantizeOp{.name = "Quantize", .kind = OpKind::kElementwise};
const OpDef kDequantizeOp{.name = "Dequantize", .kind = OpKind::kElementwise};

std::string refusal(const Graph& graph, const Node& node) {
  // All others have been given the elementwise form.
  if (node.parameters.find<Granularity>() != nullptr)
    return fmt::format("the DVM has no {} on float64, or with a short last block", node.op->name);
  const Entry* entry = find_entry(node);
  if (entry == nullptr) return fmt::format("the DVM has no instruction for {}", node.op->name);
  std::vector<DType> dtypes;
  const size_t operands = node.op->kind == OpKind::kElementwise ? node.inputs.size() : 1;
  for (size_t i = 0; i < operands; ++i) {
    if (!is_small_whole_exponent(graph, node, i)) dtypes.push_back(graph.dtype(node.inputs[i]));
  }
  if (graph.dtype(node.outputs[0]) != DType::kBool) dtypes.push_back(graph.dtype(node.outputs[0]));
  for (const DType dtype : dtypes) {
    if ((entry->dtypes & bit(dtype)) == 0 || !is_addressable(dtype)) {
      return fmt::format("the DVM has no {} on {}", node.op->name, dtype_name(dtype));
    }
  }
  return {};
}

std::optional<Opcode> opcode_of(const Node& node) { return find_entry(node)->opcode; }

std::string_view mnemonic(Opcode opcode) {
  return std::find_if(kEntries.begin(), kEntries.end(), [&](const Entry& e) { return e.opcode == opcode; })
      ->mnemonic;
}

}  // namespace npurt::dvm
