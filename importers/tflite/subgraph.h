// Lowers one subgraph's operators into a draft, and keeps what each of its tensors has become.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "graph/compose/rearrange.h"
#include "importers/blockers.h"
#include "importers/draft.h"
#include "importers/tflite/model_reader.h"
#include "importers/tflite/variables.h"

namespace npurt::tflite {

// A tensor's elements as they are stored: a quantized one's are integers.
struct Operand {
  ValueId value = kNoValue;
  // The last axis has moved to the second place, as the core ops want it in an image.
  bool is_channels_first = false;
  ValueId imaginary = kNoValue;  // Of a complex tensor, whose real part is `value`.
  Variable* variable = nullptr;  // A resource has nothing else.
};

// What all the subgraphs of one import share.
struct ImportState {
  ImportState(ModelReader& file, Draft& main) : reader(file), variables(main) {}

  // Gives whether `step` succeeded, and otherwise notes why not.
  bool attempt(std::string_view group, std::string_view name, FunctionRef<void()> step);

  ModelReader& reader;
  Variables variables;
  std::vector<Blocker> blockers;
  int depth = 0;
  int64_t next_seed = 0;
  // A subgraph may be lowered several times.
  std::map<const fb::Tensor*, std::shared_ptr<const StoredTensor>> constants;
};

class Subgraph {
 public:
  Subgraph(ImportState& state, int64_t index, Draft& draft);

  ImportState& state() const { return state_; }
  Draft& draft() const { return draft_; }
  const fb::Subgraph& saved() const { return saved_; }
  const fb::Tensor& tensor(int64_t index) const { return item_at(saved_.tensors(), index, "tensor"); }

  // Lowers all operators, and gives the outputs with their axes in the file's order. Throws Blocked if any
  // fails.
  std::vector<Operand> lower(std::span<const Operand> inputs);

  Operand find(int64_t index);
  void define(int64_t index, const Operand& operand);

 private:
  void lower_operator(const fb::Operator& op);
  void define_stand_in(int64_t index);

  ImportState& state_;
  const fb::Subgraph& saved_;
  Draft& draft_;
  // Without a value, an operator that failed has written it.
  std::map<int64_t, std::optional<Operand>> operands_;
};

using compose::channels_first_order;
using compose::channels_last_order;

// The operand with its axes in the file's order.
Operand in_file_order(Draft& draft, Operand operand);

}  // namespace npurt::tflite
