// From DVM bytecode to launches of the machine.
//
// A program with one space of columns is one launch. A row that fits its group's registers is computed once;
// a longer one takes a pass for each reduction and a last one for the stores, each from the loads on. With
// several spaces, or with few and long rows, each reduction runs on its own (detached_reduction.h).
#pragma once

#include <algorithm>
#include <vector>

#include "backends/simt/bound_program.h"

namespace npurt::simt {

struct Launch {
  Geometry geometry;
  std::vector<Instruction> code;
  std::vector<Term> terms;
  std::vector<Place> places;  // For each address; their only stride is the lanes'.
  int registers = 0;

  Word threads() const { return geometry.group * geometry.rows_per_block; }
  Word blocks() const { return (geometry.rows + geometry.rows_per_block - 1) / geometry.rows_per_block; }

  template <typename Tables>
  bool fits() const {
    return code.size() <= std::extent_v<decltype(Tables::code)> &&
           terms.size() <= std::extent_v<decltype(Tables::terms)> &&
           places.size() <= std::extent_v<decltype(Tables::addresses)>;
  }

  template <typename Tables>
  void fill(Tables& tables, const RunContext& context) const {
    tables.geometry = geometry;
    std::copy(code.begin(), code.end(), tables.code);
    std::copy(terms.begin(), terms.end(), tables.terms);
    for (size_t i = 0; i < places.size(); ++i)
      tables.addresses[i] = {reinterpret_cast<char*>(places[i].start(context)), places[i].strides[0]};
  }
};

// They run in order, and each fits LargeTables. There are none where an axis is empty.
std::vector<Launch> lower(const BoundProgram& program, Workspace& workspace);

}  // namespace npurt::simt
