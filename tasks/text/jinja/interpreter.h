// Runs a parsed template.
#pragma once

#include "tasks/text/jinja/syntax.h"
#include "tasks/text/jinja/value.h"

namespace npurt::text::jinja {

// It keeps `line` at its place, for the message if it fails.
MarkedText interpret(const Node& root, Variables variables, int& line);

}  // namespace npurt::text::jinja
