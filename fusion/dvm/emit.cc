// Sorts a trace's loop axes into rows and columns, and emits each term in the spaces that need it.
#include <algorithm>
#include <bit>
#include <map>

#include "fusion/dvm/trace.h"

namespace npurt::dvm {
namespace {

// A bit for each leaf, by its number in the program.
using AxisSet = uint64_t;
constexpr size_t kMaxAxes = 64;

bool contains(AxisSet set, AxisSet subset) { return (set & subset) == subset; }

void append_new(AxisList& list, const AxisList& more) {
  for (const int axis : more) {
    if (std::find(list.begin(), list.end(), axis) == list.end()) list.push_back(axis);
  }
}

class Emitter {
 public:
  explicit Emitter(const Trace& trace) : trace_(trace), number_(trace.axes.count(), -1) {}

  std::variant<Program, Refusal> run() && {
    AxisList all;
    for (const AxisList& tensor : trace_.tensors) {
      AxisList leaves = trace_.axes.leaves(tensor);
      append_new(all, leaves);
      std::sort(leaves.begin(), leaves.end());
      if (std::adjacent_find(leaves.begin(), leaves.end()) != leaves.end()) {
        return "it needs that result at two places at once";
      }
    }
    if (all.size() > kMaxAxes) return "the kernel would have too many axes";
    if (const Refusal refusal = trace_.has_result ? arrange_epilogue(all) : arrange_vector(all);
        !refusal.empty()) {
      return refusal;
    }
    if (nests_strided_reduction())
      return "it would reduce strided elements one by one, within a second reduction";
    if (reduces_far_smaller_tensor()) return "a reduction of a far smaller tensor would decide its loops";
    for (int term = 0; term < std::ssize(trace_.terms); ++term) {
      if (trace_.terms[term].opcode == Opcode::kStore) emit(term, varies_[term] & ~rows_);
    }
    if (!refusal_.empty()) return refusal_;
    return std::move(program_);
  }

 private:
  AxisSet set_of(const AxisList& list) const {
    AxisSet set = 0;
    trace_.axes.for_each_leaf(list, [&](int leaf) { set |= AxisSet{1} << number_[leaf]; });
    return set;
  }

  // Numbers the leaves, and finds those along which each term varies.
  void arrange(AxisList rows, const AxisList& columns) {
    program_.row_axes = static_cast<int>(rows.size());
    AxisList& order = rows;
    append_new(order, columns);
    program_.axes.clear();
    for (const int leaf : order) {
      number_[leaf] = static_cast<int>(program_.axes.size());
      program_.axes.push_back(trace_.axes.size(leaf));
    }
    rows_ = set_of({order.begin(), order.begin() + program_.row_axes});
    varies_.clear();
    for (const Term& term : trace_.terms) {
      AxisSet set = term.opcode == Opcode::kResult ? set_of(order) : 0;
      for (const Term::Run& run : term.runs) set |= run.stride == 0 ? 0 : set_of(run.axes);
      for (const int operand : term.operands) set |= operand < 0 ? 0 : varies_[operand];
      varies_.push_back(set & ~set_of(term.reduced));
    }
  }

  Refusal arrange_epilogue(const AxisList& all) {
    if (std::any_of(trace_.terms.begin(), trace_.terms.end(),
                    [](const Term& term) { return !term.reduced.empty(); })) {
      return "an epilogue sees one tile at a time, so it cannot reduce";
    }
    const AxisList rows = trace_.axes.leaves(trace_.result_rows);
    const AxisList columns = trace_.axes.leaves(trace_.result_columns);
    if (rows.size() + columns.size() != all.size()) return "an epilogue cannot be larger than the result";
    arrange(rows, columns);
    for (size_t term = 0; term < trace_.terms.size(); ++term) {
      if (trace_.terms[term].opcode == Opcode::kStore && varies_[term] != set_of(all))
        return "an epilogue stores nothing smaller than the result";
    }
    is_epilogue_ = true;
    space_of(set_of(columns));
    return {};
  }

  // Rows are the axes that nothing reduces or, where that would repeat much work, those of them that
  // every reduction has. Columns that more reductions keep, or that are reduced later, lie further out.
  Refusal arrange_vector(const AxisList& all) {
    AxisList reduced;
    for (auto term = trace_.terms.rbegin(); term != trace_.terms.rend(); ++term) {
      append_new(reduced, trace_.axes.leaves(term->reduced));
    }
    AxisList rows = all;
    std::erase_if(rows,
                  [&](int leaf) { return std::find(reduced.begin(), reduced.end(), leaf) != reduced.end(); });
    arrange(rows, reduced);
    if (repeats_little()) return {};

    const auto reductions_without = [&](int leaf) {
      int count = 0;
      for (size_t term = 0; term < trace_.terms.size(); ++term)
        count += !trace_.terms[term].reduced.empty() && !contains(varies_[term], set_of({leaf})) ? 1 : 0;
      return count;
    };
    std::stable_sort(rows.begin(), rows.end(),
                     [&](int a, int b) { return reductions_without(a) < reductions_without(b); });
    const auto first_column = std::find_if(rows.begin(), rows.end(), reductions_without);
    AxisList columns(first_column, rows.end());
    rows.erase(first_column, rows.end());
    append_new(columns, reduced);
    arrange(rows, columns);
    return repeats_little() ? Refusal{} : "their sizes differ, so one would be computed many times";
  }

  // A reduction along an outer axis is quick only with its results side by side in the vectors. Within
  // another reduction, the vectors lie along its own axes.
  bool nests_strided_reduction() const {
    AxisSet loaded = 0;
    AxisSet contiguous = 0;
    for (const Term& term : trace_.terms) {
      for (const Term::Run& run : term.runs) {
        if (term.opcode != Opcode::kLoad || run.stride == 0) continue;
        const AxisList leaves = trace_.axes.leaves(run.axes);
        loaded |= set_of(leaves);
        if (run.stride == 1 && !leaves.empty()) contiguous |= set_of({leaves.back()});
      }
    }
    for (size_t term = 0; term < trace_.terms.size(); ++term) {
      const AxisSet reduced = set_of(trace_.terms[term].reduced);
      if ((reduced & loaded) != 0 && (reduced & contiguous) == 0 &&
          (varies_[term] & ~rows_ & contiguous) != 0)
        return true;
    }
    return false;
  }

  Dim element_count(AxisSet axes) const {
    Dim count = 1;
    for (; axes != 0; axes &= axes - 1) count = count * program_.axes[std::countr_zero(axes)];
    return count;
  }

  // As a mean over pooled channels is, beside the image that it scales. Apart it costs next to nothing, and
  // the image is then walked in its own order.
  bool reduces_far_smaller_tensor() const {
    constexpr int64_t kFarLarger = 32;
    std::vector<bool> is_reduced(trace_.terms.size());  // A reduction of such a term saves a pass.
    for (size_t term = 0; term < trace_.terms.size(); ++term) {
      const bool follows_one = std::ranges::any_of(
          trace_.terms[term].operands, [&](int operand) { return operand >= 0 && is_reduced[operand]; });
      is_reduced[term] = follows_one || !trace_.terms[term].reduced.empty();
      if (follows_one || !is_reduced[term]) continue;
      const AxisSet reduced = varies_[term] | set_of(trace_.terms[term].reduced);
      for (size_t load = 0; load < trace_.terms.size(); ++load) {
        if (trace_.terms[load].opcode != Opcode::kLoad || contains(reduced, varies_[load])) continue;
        const std::optional<Dim> ratio = exact_div(element_count(varies_[load]), element_count(reduced));
        if (ratio && ratio->is_constant() && ratio->constant() >= kFarLarger) return true;
      }
    }
    return false;
  }

  // Whether each loop nest is no larger than some tensor of the group.
  bool repeats_little() const {
    std::vector<AxisSet> tensors;
    for (const AxisList& tensor : trace_.tensors) tensors.push_back(set_of(tensor));
    for (size_t term = 0; term < trace_.terms.size(); ++term) {
      const AxisSet nest = rows_ | varies_[term] | set_of(trace_.terms[term].reduced);
      if (std::none_of(tensors.begin(), tensors.end(),
                       [&](AxisSet tensor) { return contains(tensor, nest); }))
        return false;
    }
    return true;
  }

  int space_of(AxisSet columns) {
    std::vector<int> axes;
    for (AxisSet rest = columns; rest != 0; rest &= rest - 1) axes.push_back(std::countr_zero(rest));
    const auto space =
        std::find(program_.spaces.begin(), program_.spaces.end(), axes) - program_.spaces.begin();
    if (space == std::ssize(program_.spaces)) program_.spaces.push_back(std::move(axes));
    return static_cast<int>(space);
  }

  int add(const Instruction& instruction) {
    program_.code.push_back(instruction);
    return static_cast<int>(program_.code.size()) - 1;
  }

  int address_of(const Term& term) {
    Address address{term.buffer, term.offset, Dims(program_.axes.size())};
    for (const Term::Run& run : term.runs) {
      const AxisList leaves = trace_.axes.leaves(run.axes);
      Dim stride = run.stride;
      for (auto leaf = leaves.rbegin(); leaf != leaves.rend(); ++leaf) {
        address.strides[number_[*leaf]] = stride;
        if (leaf + 1 != leaves.rend()) stride = stride * trace_.axes.size(*leaf);
      }
    }
    std::vector<Address>& addresses = program_.addresses;
    const auto index = std::find(addresses.begin(), addresses.end(), address) - addresses.begin();
    if (index == std::ssize(addresses)) addresses.push_back(std::move(address));
    return static_cast<int>(index);
  }

  // The instruction that holds `index` for the space of `columns`.
  int emit(int index, AxisSet columns) {
    const Term& term = trace_.terms[index];
    if ((varies_[index] & ~rows_) == 0) {
      columns = 0;
    } else if (is_epilogue_) {
      columns = set_of(trace_.result_columns);
    }
    if (const auto found = emitted_.find({index, columns}); found != emitted_.end()) return found->second;
    if (!term.reduced.empty()) return emitted_[{index, columns}] = emit_reduction(index, columns);

    Instruction instruction{term.opcode, term.dtype, space_of(columns), {-1, -1, -1}, -1, term.immediate};
    // A select's condition comes last, so that a backend need not put it aside.
    for (const int i : term.opcode == Opcode::kSelect ? std::array{1, 2, 0} : std::array{0, 1, 2}) {
      if (term.operands[i] >= 0) instruction.operands[i] = emit(term.operands[i], columns);
    }
    if (term.buffer != kNoValue) instruction.address = address_of(term);
    const auto same_load =
        std::find_if(program_.code.begin(), program_.code.end(), [&](const Instruction& other) {
          return term.opcode == Opcode::kLoad && other.opcode == Opcode::kLoad &&
                 other.address == instruction.address && other.space == instruction.space;
        });
    return emitted_[{index, columns}] = same_load != program_.code.end()
                                            ? static_cast<int>(same_load - program_.code.begin())
                                            : add(instruction);
  }

  int emit_reduction(int index, AxisSet columns) {
    const Term& term = trace_.terms[index];
    const AxisSet own = varies_[index] & ~rows_;
    if (own != columns) return broadcast(emit(index, own), columns);
    const AxisSet whole = own | set_of(term.reduced);
    if (std::bit_width(own) > std::countr_zero(whole & ~own)) refusal_ = "their reductions cross";
    int operand = emit(term.operands[0], whole);
    if (program_.code[operand].space == kRowSpace) operand = broadcast(operand, whole);
    return add({term.opcode, term.dtype, space_of(own), {operand, -1, -1}, -1, term.immediate});
  }

  int broadcast(int operand, AxisSet to) {
    return add({Opcode::kBroadcast, program_.code[operand].dtype, space_of(to), {operand, -1, -1}});
  }

  const Trace& trace_;

  std::vector<int> number_;  // Of each leaf in the program.
  AxisSet rows_ = 0;
  bool is_epilogue_ = false;
  std::vector<AxisSet> varies_;
  std::map<std::pair<int, AxisSet>, int> emitted_;
  Program program_;
  Refusal refusal_;
};

}  // namespace

std::variant<Program, Refusal> emit_program(const Trace& trace) { return Emitter(trace).run(); }

}  // namespace npurt::dvm
