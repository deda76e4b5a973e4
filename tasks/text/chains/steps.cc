#include "tasks/text/chains/steps.h"

#include <algorithm>

#include "tasks/text/unicode/unicode.h"

namespace npurt::text {
namespace {

// Each step passes over the whole text, and may call the next.
constexpr size_t kMostSteps = 64;

// It recurses no deeper than JsonDocument::kMaxDepth.
void gather_steps(Json step, std::string_view list_key, std::vector<Json>& steps) {
  if (step["type"].string() == "Sequence") {
    step.allow_only({"type", list_key});
    for (Json inner : step[list_key].elements()) gather_steps(inner, list_key, steps);
    return;
  }
  if (steps.size() == kMostSteps) {
    fail(ErrorCode::kUnsupported, "tokenizer.json has more than {} {}", kMostSteps, list_key);
  }
  steps.push_back(step);
}

}  // namespace

std::vector<Json> read_steps(Json chain, std::string_view list_key) {
  std::vector<Json> steps;
  if (!chain.is_null()) gather_steps(chain, list_key, steps);
  return steps;
}

void refuse_name(std::string_view what, std::string_view name) {
  fail(ErrorCode::kUnsupported, "tokenizer.json: the {} \"{}\" is not supported", what, excerpt(name));
}

size_t read_choice(Json name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name.string());
  if (found == names.end()) refuse_name(name.key(), name.string());
  return found - names.begin();
}

std::string_view read_character(Json json) {
  if (count_chars(json.string()) != 1) {
    fail(ErrorCode::kInvalidModel, "tokenizer.json: \"{}\" must be one character", json.key());
  }
  return json.string();
}

Metaspace::Metaspace(Json step)
    : replacement(read_character(step["replacement"])), split(step["split"].boolean_or(true)) {
  step.allow_only({"type", "replacement", "str_rep", "add_prefix_space", "prepend_scheme", "split"});
  if (const Json scheme = step["prepend_scheme"]; !scheme.is_null()) {
    prepend = static_cast<Prepend>(read_choice(scheme, {"always", "first", "never"}));
  }
  if (!step["add_prefix_space"].boolean_or(true)) prepend = Prepend::kNever;
}

}  // namespace npurt::text
