// Checks of operands and attributes that the rules of the neural-network ops share.
#pragma once

#include <initializer_list>
#include <string_view>

#include "graph/op_def.h"

namespace npurt {

// Those of `inputs` that are present have one floating-point dtype.
void require_floats(const RuleContext& context, std::initializer_list<int> inputs);

// Passes where the input is left out or its rank is unknown. `role` names it in the message.
void require_dims(const RuleContext& context, int input, std::string_view role, const Dims& expected);

// The input's sizes. When proving, an input of unknown rank gets open ones, so that the rule can go on.
Dims dims_of_rank(const RuleContext& context, int input, std::string_view role, int rank);

// The place of a text attribute's value among `choices`.
int choose(const Attributes& attributes, std::string_view name,
           std::initializer_list<std::string_view> choices);

}  // namespace npurt
