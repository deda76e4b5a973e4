// Pieces that the rules of tensor ops share, chiefly for tracking contents and for going on where a proof
// is missing.
#pragma once

#include "base/function_ref.h"
#include "graph/op_def.h"

namespace npurt {

// The size that `compute` gives, or a new symbol where proving cannot decide it.
Dim size_or_unknown(RuleContext& node, FunctionRef<Dim()> compute);

// As ShapeEnv::less(), whose proofs take each symbol to be at least 1, but undecided where an empty axis
// would change the answer. What follows from it may be saved in the file, and models do test sizes against
// zero.
bool less_even_if_empty(ShapeEnv& env, const Dim& a, const Dim& b);

// An input's elements, or nothing where proving finds them missing. When assuming it is contents().
std::optional<Dims> contents_if_known(RuleContext& node, int input);

// The number of elements of an input that lists sizes or axes. Undecided where it is open or absurd.
int list_length(RuleContext& node, int input);

// Wrapped, in the order given. Refuses repeats.
std::vector<int64_t> distinct_axes(RuleContext& node, const std::vector<int64_t>& axes, int rank);
// The axes that an optional input lists, or else the first `count`.
std::vector<int64_t> listed_axes(RuleContext& node, int input, int count);

void require_same_dtype(RuleContext& node, int first, int second);
void require_indices(RuleContext& node, int input);
void require_one_element(RuleContext& node, int input);
// An integer attribute that names a dtype.
DType dtype_attribute(RuleContext& node, std::string_view name);

// The sizes, where they are fixed and few enough for contents to be tracked.
std::optional<Shape> small_shape(const Dims& dims);
// An input's sizes, where its contents are tracked.
std::optional<Shape> tracked_shape(RuleContext& node, int input);

// Sets output 0's contents to what `compute` gives, unless that is undecided.
void try_contents(RuleContext& node, FunctionRef<Dims()> compute);

// Ends the rule of an op that only moves the elements of its first `data_inputs` inputs: sets output 0's
// sizes and parameters, and tracks contents by running `reference` on the elements' positions. The
// reference may also read the next `index_inputs` inputs.
void finish_moving(RuleContext& node, Dims dims, const Parameters& parameters,
                   void (*reference)(const ReferenceArgs&), int data_inputs = 1, int index_inputs = 0);

}  // namespace npurt
