// One thread of a launch, and what an instruction does to it. Only kCombine and kCombineLongs involve other
// threads, so whoever runs the threads supplies those.
#pragma once

#include "backends/simt/memory_access.h"

namespace npurt::simt {

class Thread {
 public:
  NPURT_SIMT Thread(const Geometry& geometry, const Address* addresses, const Term* terms, Word block,
                    Word index)
      : geometry_(geometry),
        addresses_(addresses),
        terms_(terms),
        row_(block * geometry.rows_per_block + index / geometry.group),
        first_column_(index % geometry.group),
        leads_group_(first_column_ == 0) {
    if (geometry.parts > 1) first_column_ += divide(row_, geometry.rows_of_part) * geometry.group;
    row_lanes_ = row_ >= geometry.rows ? 0 : (geometry.lanes_are_columns != 0 ? kLanes : lanes_at(row_));
    first_columns();
  }

  NPURT_SIMT void first_columns() { go_to(first_column_); }

  // The same for all threads.
  NPURT_SIMT bool next_columns() {
    go_to(column_ + geometry_.group * geometry_.parts);
    return column_ - first_column_ < geometry_.columns;
  }

  // `Registers` has get(number) and set(number, lanes).
  template <Op kKnown = Op::kAny, typename Registers>
  NPURT_SIMT void execute(const Instruction& instruction, Registers& registers) const {
    if (instruction.op == Op::kStore) {
      if constexpr (may_be(kKnown, Op::kStore)) store(instruction, registers.get(instruction.a));
    } else if (instruction.op == Op::kLoad) {
      if constexpr (may_be(kKnown, Op::kLoad)) registers.set(instruction.result, load(instruction));
    } else if constexpr (kKnown != Op::kStore && kKnown != Op::kLoad) {
      registers.set(instruction.result, evaluate<kKnown>(instruction, registers));
    }
  }

 private:
  NPURT_SIMT int lanes_at(Word index) const {
    if (geometry_.lane_axis_elements % kLanes == 0) return kLanes;
    const Word outer = divide(index, geometry_.within_lane_axis);
    const Word digit = outer - divide(outer, geometry_.lane_axis) * geometry_.lane_axis.value;
    const Long left = geometry_.lane_axis_elements - Long{digit} * kLanes;
    return left < kLanes ? static_cast<int>(left) : kLanes;
  }

  NPURT_SIMT void go_to(Word column) {
    column_ = column;
    column_lanes_ = row_lanes_ == 0 || column >= geometry_.columns
                        ? 0
                        : (geometry_.lanes_are_columns != 0 ? lanes_at(column) : row_lanes_);
  }

  NPURT_SIMT Long offset_of(Word index, Word first, int count) const {
    Long offset = 0;
    for (int i = 0; i < count; ++i) {
      const Term& term = terms_[first + i];
      const Word rest = i + 1 < count ? divide(index, term.size) : 0;
      offset += (index - rest * term.size.value) * term.stride;
      index = rest;
    }
    return offset;
  }

  NPURT_SIMT char* locate(const Instruction& access) const {
    const Long offset = offset_of(row_, access.number, access.row_terms) +
                        offset_of(column_, access.number + access.row_terms, access.column_terms);
    return addresses_[access.b].start + offset * bytes_of(access.type);
  }

  NPURT_SIMT Lanes load(const Instruction& access) const {
    return load_lanes(access.type, access.spread, locate(access), addresses_[access.b].lane_stride,
                      access.has_columns ? column_lanes_ : row_lanes_);
  }

  // A row's own values are the same in its whole group.
  NPURT_SIMT void store(const Instruction& access, const Lanes& lanes) const {
    const int count = access.has_columns ? column_lanes_ : (leads_group_ ? row_lanes_ : 0);
    store_lanes(access.type, access.spread, locate(access), addresses_[access.b].lane_stride, count, lanes);
  }

  template <Op kKnown, typename Registers>
  NPURT_SIMT Lanes evaluate(const Instruction& instruction, const Registers& registers) const {
    const Op op = instruction.op;
    Lanes a;
    if (op == Op::kFull) {
      NPURT_UNROLL for (Word& lane : a.words) lane = instruction.number;
      return a;
    }
    a = registers.get(instruction.a);
    const Lanes b = op < Op::kRoundTo || op >= Op::kAdd ? registers.get(instruction.b) : a;
    if (op == Op::kSelect) {
      const Lanes c = registers.get(instruction.number);
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) a.words[lane] =
          a.words[lane] != 0 ? b.words[lane] : c.words[lane];
    } else if (op == Op::kAccumulate) {
      const auto reduction = static_cast<Reduction>(instruction.number);
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        if (lane < column_lanes_)
          a.words[lane] = as_word(reduce(reduction, as_float(a.words[lane]), as_float(b.words[lane])));
      }
    } else if (op == Op::kPad) {
      NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
        if (lane >= column_lanes_) a.words[lane] = instruction.number;
      }
    } else {
      compute<kKnown>(op, instruction.type, instruction.number, a, b);
    }
    if (instruction.type == Type::kF16) {
      NPURT_UNROLL for (Word& lane : a.words) lane = widen(Type::kF16, narrow(Type::kF16, lane));
    } else if (instruction.type == Type::kBF16) {
      NPURT_UNROLL for (Word& lane : a.words) lane = widen(Type::kBF16, narrow(Type::kBF16, lane));
    }
    return a;
  }

  const Geometry& geometry_;
  const Address* addresses_;
  const Term* terms_;
  Word row_;
  Word first_column_;
  bool leads_group_;
  Word column_ = 0;
  int row_lanes_ = 0;     // How many lanes hold elements, in a row's values
  int column_lanes_ = 0;  // and in those of the current columns.
};

}  // namespace npurt::simt
