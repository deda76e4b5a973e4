#include "importers/tflite/subgraph.h"

#include <algorithm>

#include "importers/tflite/lowering.h"

namespace npurt::tflite {
namespace {

constexpr int kMaxDepth = 32;

}  // namespace

Operand in_file_order(Draft& draft, Operand operand) {
  if (!operand.is_channels_first) return operand;
  compose::Composer graph(draft.builder());
  return {graph.transpose(operand.value, channels_last_order(graph.rank(operand.value)))};
}

bool ImportState::attempt(std::string_view group, std::string_view name, FunctionRef<void()> step) {
  return npurt::attempt(blockers, group, name, step, [&] { return reader.is_exhausted(); });
}

Subgraph::Subgraph(ImportState& state, int64_t index, Draft& draft)
    : state_(state), saved_(state.reader.subgraph(index)), draft_(draft) {}

Operand Subgraph::find(int64_t index) {
  if (const auto known = operands_.find(index); known != operands_.end()) {
    if (!known->second) throw Blocked{};
    return *known->second;
  }
  const fb::Tensor& saved = tensor(index);
  const std::string name = state_.reader.text(saved.name());
  std::shared_ptr<const StoredTensor>& constant = state_.constants[&saved];
  if (!constant) {
    const std::optional<Tensor> elements = state_.reader.constant(saved);
    if (!elements) fail(ErrorCode::kInvalidModel, "the tensor '{}' is read before it is written", name);
    constant = std::make_shared<const StoredTensor>(as_stored(*elements));
  }
  return operands_[index].emplace(Operand{draft_.builder().constant(constant, name)});
}

void Subgraph::define(int64_t index, const Operand& operand) {
  const fb::Tensor& saved = tensor(index);
  operands_[index] = operand;
  // A name stands for the tensor as the file has it.
  if (operand.value == kNoValue || operand.is_channels_first || operand.imaginary != kNoValue) return;
  std::string& name = draft_.graph().values[operand.value].name;
  if (name.empty()) name = state_.reader.text(saved.name());
}

// The file declares what a failed operator gives, so the ones after it can still be tried in full.
void Subgraph::define_stand_in(int64_t index) {
  operands_[index].reset();
  try {
    const fb::Tensor& saved = tensor(index);
    const ValueId value = draft_.builder().input({}, dtype_of(saved), state_.reader.dims_of(saved));
    operands_[index] = Operand{.value = value, .imaginary = is_complex(saved) ? value : kNoValue};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kOutOfMemory) throw;
  }
}

void Subgraph::lower_operator(const fb::Operator& op) {
  ModelReader& reader = state_.reader;
  const fb::OperatorCode& code = item_at(reader.model().operator_codes(), op.opcode_index(), "operator code");
  const std::string kind =
      operator_name(std::max<int>(code.small_code(), code.code()), reader.text(code.custom_code()));
  const Shape outputs = reader.numbers(op.outputs());
  // An operator has no name, and goes by its first output's.
  const std::string name = outputs.empty() ? kind : reader.text(tensor(outputs[0]).name());
  const bool succeeded = state_.attempt(kind, name, [&] {
    const LoweringDef* def = find_lowering(kind);
    if (def == nullptr)
      fail(ErrorCode::kUnsupported,
           "the op is not supported; export the model with the ops in docs/tflite.md");
    Lowering(*this, op, *def, name).lower();
  });
  if (succeeded) return;
  for (const int64_t output : outputs) define_stand_in(output);
}

std::vector<Operand> Subgraph::lower(std::span<const Operand> inputs) {
  ModelReader& reader = state_.reader;
  if (state_.depth >= kMaxDepth)
    fail(ErrorCode::kUnsupported, "its subgraphs nest more than {} deep", kMaxDepth);
  const Shape indices = reader.numbers(saved_.inputs());
  if (indices.size() != inputs.size())
    fail(ErrorCode::kInvalidModel, "a subgraph with {} inputs is given {}", indices.size(), inputs.size());
  for (size_t input = 0; input < inputs.size(); ++input) define(indices[input], inputs[input]);

  const size_t earlier = state_.blockers.size();
  // Each costs far more than an item of a list.
  reader.spend(64 * (1 + count_of(saved_.operators())));
  ++state_.depth;
  for (int64_t index = 0; index < count_of(saved_.operators()); ++index)
    state_.attempt("operators", std::to_string(index),
                   [&] { lower_operator(*saved_.operators()->Get(index)); });
  --state_.depth;
  if (state_.blockers.size() > earlier) throw Blocked{};
  std::vector<Operand> outputs;
  for (const int64_t index : reader.numbers(saved_.outputs()))
    outputs.push_back(in_file_order(draft_, find(index)));
  return outputs;
}

}  // namespace npurt::tflite
