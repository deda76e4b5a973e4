// Works out how each value of a decoder differs, on a padded past, from what it is for one sequence alone.
//
// Padded axes are compared from their ends, where a sequence's own entries are, but for those of caches. A
// position is then larger by the amount of padding, and a difference of two positions is not. So a causal or
// sliding mask is the same, and one that counts from the first token is not, unless the padding is first
// taken off its positions.
#pragma once

#include <string>
#include <vector>

#include "fusion/segments/padded_sizes.h"
#include "fusion/segments/segment.h"
#include "fusion/segments/uniform_values.h"

namespace npurt {

struct PaddingEffect {
  enum class Kind {
    kShifted,  // Each element is larger by `rate` for each entry of padding. With a rate of 0 it is the same.
    kUniform,  // All elements are equal, and the same: as in a mask of ones.
    kEntries,  // It is a cache, or has an entry for each of one's entries.
    kTable,  // It is the same if its padded axis is compared from the start, as a table cut to the length is.
    kUnknown,
  };

  Kind kind = Kind::kShifted;
  int64_t rate = 0;
  std::string cause;  // Of kUnknown.

  bool is_same() const { return (kind == Kind::kShifted && rate == 0) || kind == Kind::kUniform; }
};

class PaddingEffects {
 public:
  // `caches` are among the graph's inputs, with their length first and their batch second. Any other input
  // with a padded axis is taken for a mask of ones. With `has_slots` the batch's items must not mix, and
  // positions are taken to lie within their sequence.
  PaddingEffects(const Segment& segment, const ShapeEnv& env, const PaddedSizes& sizes,
                 const std::vector<ValueId>& caches, bool has_slots);

  const PaddingEffect& of(ValueId value) const { return effects_[value]; }
  // Whether it is an Attention whose keys and values are caches. Its results assume that it skips the
  // padding.
  bool reads_caches(const Node& node) const;
  // Whether it is a Gather from a kTable. Its results assume that no index is negative.
  bool reads_table(const Node& node) const;
  // The values, with a rate, that a node must read with the padding taken off. The effects assume that.
  const std::vector<ValueId>& corrected_inputs(size_t node) const { return corrected_[node]; }

 private:
  PaddingEffect result_if_corrected(const Node& node, std::vector<ValueId>& corrected);
  void drop_needless_corrections();
  ValueId sole_source(const Node& node) const;
  PaddingEffect result(const Node& node) const;
  PaddingEffect of_entries(const Node& node) const;
  PaddingEffect of_attention(const Node& node) const;
  PaddingEffect of_elementwise(const Node& node) const;
  // For each axis, how far a slice's end moves through its input for each entry of padding.
  std::optional<Shape> drifts(const Node& slice) const;
  bool slides_along_diagonals(const Node& slice) const;
  PaddingEffect of_slice(const Node& node) const;
  PaddingEffect of_move(const Node& node) const;
  PaddingEffect of_range(const Node& node) const;
  bool has_padded_axis(ValueId value) const { return sizes_.any_padded(graph_.dims(value)); }
  bool keeps_padded_axes(const Node& reshape) const;
  bool counts_slots(const Dim& element) const;
  bool mixes_slots(const Node& node) const;

  const Graph& graph_;
  UniformValues uniform_;
  const PaddedSizes& sizes_;
  const Uses uses_;
  bool has_slots_;
  std::optional<int> batch_;  // Its symbol, with slots.
  std::vector<PaddingEffect> effects_;
  std::vector<std::vector<ValueId>> corrected_;
  std::vector<bool> varies_;  // Whether a value differs from item to item.
};

}  // namespace npurt
