// A graph that is run on sample inputs as it is built, and that admits a node only where every correct
// implementation must agree on the result.
//
// A value is exact while it comes from correctly rounded ops alone, and only such values may enter a
// discontinuous op. Any other value has a shadow, computed with rounding-sized noise at each inexact op, and
// is refused once the shadow drifts by a twentieth of the tolerance. So the tolerance is never widened.
#pragma once

#include <array>
#include <random>
#include <string>
#include <vector>

#include "graph/builder.h"

namespace npurt {

inline constexpr int kMaxRuns = 3;

// An axis's length in each run. It is open where they differ.
struct Size {
  Size(int64_t length = 1) { runs.fill(length); }  // NOLINT(google-explicit-constructor)
  bool is_open() const { return *this != Size(runs[0]); }
  int64_t least() const;
  int64_t most() const;
  bool operator==(const Size&) const = default;

  std::array<int64_t, kMaxRuns> runs;
};
using Sizes = std::vector<Size>;

enum class Accuracy {
  kExact,
  kClose,    // fp32, within the tolerance.
  kRounded,  // A close value rounded to a half type, so also a last place off. Nothing may read it.
};

// Thrown where a node cannot be admitted.
struct Refused {};

inline void refuse_unless(bool condition) {
  if (!condition) throw Refused{};
}

class TracedGraph {
 public:
  TracedGraph(int runs, int64_t max_elements) : runs_(runs), max_elements_(max_elements) {}

  // One tensor for each run.
  ValueId input(const std::vector<Tensor>& samples);
  ValueId constant(const Tensor& tensor);
  ValueId add(std::string_view op, std::vector<ValueId> inputs, Attributes attributes = {});
  void output(ValueId value);

  // Forgets all that came after the first `values` values.
  void truncate(size_t values);

  const Graph& graph() const { return graph_; }
  int runs() const { return runs_; }
  const Tensor& sample(ValueId value, int run) const { return traces_[value].samples[run]; }
  Accuracy accuracy(ValueId value) const { return traces_[value].accuracy; }
  Sizes sizes(ValueId value) const;
  // Whether every element, in every run, passes.
  bool all_of(ValueId value, bool (*test)(double)) const;

 private:
  struct Trace {
    Accuracy accuracy = Accuracy::kExact;
    std::vector<Tensor> samples;
    std::vector<Tensor> shadows;
  };

  bool keeps_exactness(const Node& node) const;
  Accuracy accuracy_of(const Node& node) const;
  Tensor shadow_of(const Node& node, int run);
  Tensor with_noise(const Tensor& tensor, double relative, double absolute);

  int runs_;
  int64_t max_elements_;
  Graph graph_;
  ShapeEnv env_{ShapeEnv::Mode::kProve};
  GraphBuilder builder_{graph_, env_};
  std::vector<Trace> traces_;
  std::mt19937 noise_;
};

// Empty where `got` agrees with `expected`, else the first difference.
std::string mismatch(const Tensor& got, const Tensor& expected, Accuracy accuracy);

// A line for each input, constant, node and output, with the sizes of one run.
std::string listing(const TracedGraph& traced, int run);

}  // namespace npurt
