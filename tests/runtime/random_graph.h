// Seeded random graphs, with sample inputs.
//
// A graph grows by moves. Each takes a value, adds a few nodes and returns their result; one that does not
// suit the value, or whose nodes are refused, is undone.
#pragma once

#include "runtime/traced_graph.h"

namespace npurt {

class RandomGraph {
 public:
  enum class Kind {
    kAny,
    // Up to 32 elementwise, broadcast and last-axis reduce ops of the DVM, then a Transpose of outer axes.
    kChain,
  };

  RandomGraph(uint64_t seed, Kind kind);

  const TracedGraph& traced() const { return traced_; }

 private:
  using Move = ValueId (RandomGraph::*)(ValueId x);

  // random_graph.cc
  void grow_graph();
  void grow_chain();
  // kNoValue where the move was undone.
  ValueId attempt(Move move, ValueId x);
  ValueId first_input(int rank);

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  Shape permutation(int count);
  // Of either sign.
  int64_t any_axis(ValueId x) { return between(-rank(x), rank(x) - 1); }
  int64_t awkward_length(int64_t limit);
  Size maybe_open(int64_t limit);

  Tensor random_tensor(DType dtype, const Shape& shape, double magnitude, bool coarse);
  ValueId input(DType dtype, const Sizes& sizes, double magnitude = 2);
  ValueId weights(DType dtype, const Shape& shape, double magnitude = 2);
  // Weights or an input; always an input where a size is open.
  ValueId operand(DType dtype, const Sizes& sizes, double magnitude = 2);
  // Something that broadcasts against x: an earlier value, a scalar, weights or an input.
  ValueId partner(ValueId x, DType dtype);
  ValueId number(ValueId like, double number);
  ValueId ints(const Shape& numbers);
  ValueId op(std::string_view name, std::vector<ValueId> inputs, Attributes attributes = {}) {
    return traced_.add(name, std::move(inputs), std::move(attributes));
  }

  DType dtype(ValueId x) const { return traced_.graph().dtype(x); }
  int rank(ValueId x) const { return traced_.sample(x, 0).rank(); }
  Sizes sizes(ValueId x) const { return traced_.sizes(x); }
  // The factor by which x may still grow.
  int64_t room(ValueId x) const;

  // random_vector_moves.cc
  ValueId positive(ValueId x);
  ValueId reduced(std::string_view how, ValueId x, const Shape& axes);
  ValueId unary(ValueId x);
  ValueId binary(ValueId x);
  ValueId compare(ValueId x);
  ValueId select(ValueId x);
  ValueId cast(ValueId x);
  ValueId narrow(ValueId x);
  ValueId reduce(ValueId x);
  ValueId normalise(ValueId x);
  ValueId spell_out(ValueId x);

  // random_view_moves.cc
  ValueId reshape(ValueId x);
  ValueId transpose(ValueId x);
  ValueId slice(ValueId x);
  ValueId expand(ValueId x);
  ValueId concat(ValueId x);
  ValueId gather(ValueId x);
  ValueId pad(ValueId x);

  // random_layer_moves.cc
  ValueId linear(ValueId x, int64_t columns);
  ValueId split_heads(ValueId x, int64_t heads, int64_t width);
  Attributes window(ValueId x, bool transposed);
  ValueId matmul(ValueId x);
  ValueId attention(ValueId x);
  ValueId self_attention(ValueId x);
  ValueId conv(ValueId x);
  ValueId pool(ValueId x);
  ValueId resize(ValueId x);

  std::mt19937_64 random_;
  Kind kind_;
  int64_t budget_;  // The elements that a tensor should stay within.
  TracedGraph traced_;
  std::vector<ValueId> pool_;  // The results of moves, for later moves to build on.
};

}  // namespace npurt
