#include "runtime/state/ties.h"

#include <algorithm>

#include "base/error.h"

namespace npurt {
namespace {

// Decoders have hundreds of ports.
std::string some_names(const std::vector<Port>& ports) {
  constexpr size_t kShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(ports.size(), kShown); ++i) text += (i > 0 ? ", " : "") + ports[i].name;
  return ports.size() > kShown ? text + ", ..." : text;
}

// What the pattern's `*` stands for in `name`; empty where it does not match.
std::optional<std::string_view> match(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos)
    return pattern == name ? std::optional<std::string_view>("") : std::nullopt;
  const bool fits = name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
                    name.ends_with(pattern.substr(star + 1));
  return fits ? std::optional(name.substr(star, name.size() + 1 - pattern.size())) : std::nullopt;
}

void add_ties(const Graph& graph, std::string_view pair, std::vector<Tie>& ties) {
  const size_t equals = pair.find('=');
  if (equals == std::string_view::npos) {
    fail(kInvalid, "the state '{}' is not INPUT=OUTPUT, such as past_key_values.*=present.*", pair);
  }
  const size_t before = ties.size();
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const std::optional<std::string_view> wild = match(pair.substr(0, equals), graph.inputs[input].name);
    if (!wild) continue;
    std::string name(pair.substr(equals + 1));
    if (const size_t star = name.find('*'); star != std::string::npos) name.replace(star, 1, *wild);
    const auto output = std::ranges::find(graph.outputs, name, &Port::name);
    if (output == graph.outputs.end()) {
      fail(kInvalid, "the state '{}' needs the output '{}', but the model's outputs are {}", pair, name,
           some_names(graph.outputs));
    }
    ties.push_back({input, static_cast<size_t>(output - graph.outputs.begin())});
  }
  if (ties.size() == before) {
    fail(kInvalid, "the state '{}' matches no input; the model's inputs are {}", pair,
         some_names(graph.inputs));
  }
}

}  // namespace

std::vector<Tie> parse_ties(const Graph& graph, std::string_view text) {
  std::vector<Tie> ties;
  if (text == "none") return ties;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    add_ties(graph, text.substr(start, end - start), ties);
  }
  std::ranges::sort(ties, {}, &Tie::input);
  check_ties(graph, ties);
  return ties;
}

void check_ties(const Graph& graph, std::span<const Tie> ties) {
  std::vector<bool> input_is_tied(graph.inputs.size());
  std::vector<bool> output_is_tied(graph.outputs.size());
  for (const Tie& tie : ties) {
    if (tie.input >= graph.inputs.size() || tie.output >= graph.outputs.size())
      fail(kInvalid, "a state ties output {} to input {}, and one of them is missing", tie.output, tie.input);
    const Port& input = graph.inputs[tie.input];
    const Port& output = graph.outputs[tie.output];
    if (input_is_tied[tie.input]) fail(kInvalid, "the input '{}' is tied twice", input.name);
    if (output_is_tied[tie.output]) fail(kInvalid, "the output '{}' is tied twice", output.name);
    input_is_tied[tie.input] = true;
    output_is_tied[tie.output] = true;
    if (!input.dims)
      fail(kInvalid, "the state '{0}' has no declared rank; convert with --shape {0}=SIZES", input.name);
    if (input.dtype != output.dtype) {
      fail(kInvalid, "the output '{}' is {}, so it cannot be the input '{}', which is {}", output.name,
           dtype_name(output.dtype), input.name, dtype_name(input.dtype));
    }
  }
}

}  // namespace npurt
