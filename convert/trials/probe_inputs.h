// Seeded inputs on which to run a model, for want of real ones. Floats are uniform in [-1, 1), an integer
// that indexes a table is any of its rows, a pixel has any level, and other integers are 1, as in a mask.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/session.h"

namespace npurt {

// Real inputs, each in the order of the model's ports. Where there are any, none are generated.
using SampleInputs = std::span<const std::vector<Tensor>>;

// The error is reported on other inputs than those that the converter's choices were made on.
inline constexpr unsigned kReportSeed = 1;
inline constexpr unsigned kTuningSeed = 2;

// While one is Current, these inputs take their default values: a shape or a count cannot be made up. They
// count as neither data nor states.
struct DefaultInputs {
  // `values` are for the graph's last inputs.
  DefaultInputs(const Graph& graph, std::span<const Tensor> values);

  std::map<std::string, Tensor> by_name;
};

// From those. Null for a required input.
const Tensor* default_value(const Port& input);

// By its name, one of the inputs that tell a decoder where its tokens stand. In a model with logit_positions,
// these count up from 0.
bool counts_tokens(const Port& input);

// Every bool is `truth`.
std::vector<Tensor> random_inputs(const Graph& graph, const std::vector<Shape>& shapes, unsigned seed,
                                  bool truth = true);

// What a model that takes tokens gets first, where it also takes floats of open size such as an encoder's
// output. Its caches are empty in both.
enum class Probe {
  kTokensAlone,  // No floats, for activations like the real ones.
  kAllInputs,    // Random floats, so that the layers which read them run.
};

// Nothing says which sizes a model accepts, so this tries several. It returns the first inputs that run,
// whose results the session then holds, or throws the first error. `graph` has the inputs of the session's
// model, whose Loops must be bounded: see routes.h.
std::vector<Tensor> run_on_probe(Session& session, const Graph& graph, unsigned seed, Probe probe);

// Whether no input has a float or a pixel. Any token is a real one, but random floats resemble no real
// features.
bool holds_only_tokens(std::span<const Tensor> inputs);

enum class Tokens {
  kAny,
  // The few whose rows in their table stand out most in one channel. In a trained model those are separators
  // and punctuation, of which every real text has some, and which get by far the largest activations.
  kSeparators,
};

// Runs a batch of very short texts, whose tokens are all near an end. Transformers treat such tokens much as
// they do separators. False if the model does not take that.
bool run_on_short_texts(Session& session, const Graph& graph, unsigned seed, Tokens tokens);

}  // namespace npurt
