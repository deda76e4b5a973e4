// A model's inputs, with the shapes that its user has fixed.
#pragma once

#include <span>
#include <string>

#include "graph/builder.h"
#include "importers/importers.h"

namespace npurt {

// Refuses a name that occurs twice, and a shape that is given for none of them.
void check_input_names(std::span<const std::string> names, const ImportOptions& options);

// Refuses a given shape that the declaration does not allow.
ValueId add_model_input(GraphBuilder& builder, Port declared, const ImportOptions& options);

}  // namespace npurt
