// Concats that lengthen an input in place.
//
// A cache lies in memory with its growing axis outermost, so its strides never change and what a run adds is
// one dense block at its end. The graph reads and writes it through Transposes.
#pragma once

#include <span>
#include <vector>

#include "fusion/plan.h"

namespace npurt {

// Transpose's `perm` that makes `axis` the outermost, and the one that puts it back.
Shape axis_to_front(int axis, int rank);
Shape axis_from_front(int axis, int rank);

// `extended` has, for each of the first outputs, the input that it may lengthen, or -1. Where `head`, from
// first_segment(), makes that output by a Concat of the input and one more part, the Concat is marked.
void mark_appends(Graph& head, std::span<const int> extended, ShapeEnv& env);
bool is_append(const Node& node);

// Whoever runs the plan gives the output memory that starts with the input's elements, and points the
// buffer `part` just behind them. No step depends on how far that is.
struct Append {
  size_t input;
  size_t output;
  ValueId part;
};
std::vector<Append> appends_of(const Plan& plan);

}  // namespace npurt
