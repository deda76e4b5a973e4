// Compositions by name, for a front end that is not written in C++. Like core ops, they take a list of inputs
// and named attributes.
#pragma once

#include <span>

#include "graph/compose/composer.h"

namespace npurt::compose {

struct CompositionArgs {
  Composer& graph;
  std::span<const ValueId> inputs;  // As many as the composition has; one that is left out is kNoValue.
  const Attributes& attributes;     // With the defaults filled in.
};

struct Composition {
  std::string_view name;
  size_t min_inputs;  // The first min_inputs may not be left out.
  size_t max_inputs;
  Attributes defaults;  // Every attribute that it has.
  std::vector<ValueId> (*compose)(const CompositionArgs&);
};

// Refuses an unknown name.
const Composition& composition_named(std::string_view name);

// Gives the results. Refuses unknown attributes and wrong numbers of inputs.
std::vector<ValueId> add_composition(Composer& graph, const Composition& composition,
                                     std::vector<ValueId> inputs, const Attributes& attributes);

}  // namespace npurt::compose
