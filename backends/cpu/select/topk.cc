// TopK. A line passes through a filter, whose floor rises as better keys are found.
#include <algorithm>
#include <limits>
#include <optional>

#include "backends/cpu/select/candidates.h"
#include "backends/cpu/select/key_lines.h"
#include "backends/cpu/select/slice_size.h"
#include "backends/cpu/work_sharing.h"

namespace npurt::cpu {
namespace {

// Up to this k, as in a choice of experts, a short line is simply searched k times.
constexpr int64_t kMostSearches = 16;
// Fewer candidates than this are not worth thinning out.
constexpr int64_t kLeastToThin = 48;

// NaN is larger than any number.
KeyOrder top_k_order(const Node& node) {
  const bool largest = node.attributes.integer("largest") != 0;
  return {.is_reversed = !largest, .nan_is_greatest = largest};
}

template <typename Key>
class BoundTopK : public BoundKernel {
 public:
  BoundTopK(const PreparedStep& step, const BindContext& context)
      : node_(step.node()),
        lines_(step, context, top_k_order(node_)),
        length_(lines_.around.size),
        k_(step.base_sizes(node_.outputs[0], context)[node_.axis()]),
        thin_at_(std::max(2 * k_, kLeastToThin)),
        searches_(k_ <= kMostSearches && length_ <= kKeyChunk && k_ * length_ <= 2 * kKeyChunk),
        work_(Workload::scanned(lines_.count() * (length_ + 32 * k_)).coarse(context.threads)) {
    Carver counter(nullptr);
    carve(counter);
    scratch_bytes = counter.bytes();
  }

  void run(const RunContext& context) override {
    share_ranges(context, lines_.count(), work_, [&](Range range, std::byte* memory) {
      Carver carver(memory);
      Scratch scratch = carve(carver);
      if (searches_) {
        for (int64_t line = range.begin; line < range.end; line += kKeyChunk / length_)
          search(context.buffers, line, std::min(kKeyChunk / length_, range.end - line), scratch);
      } else {
        for (int64_t line = range.begin; line < range.end; ++line) filter(context.buffers, line, scratch);
      }
    });
  }

 private:
  struct Scratch {
    Key* keys;
    Key* staging;
    int64_t* found;  // [k][lines], for search().
    Candidates<Key> candidates;
  };

  Scratch carve(Carver& memory) const {
    return {memory.take<Key>(kKeyChunk), memory.take<Key>(kKeyChunk), memory.take<int64_t>(kKeyChunk),
            Candidates<Key>(memory, lines_.kernels, std::min(length_, thin_at_ + kKeyChunk), k_)};
  }

  // Each search replaces what it finds by the least key.
  void search(std::byte* const* buffers, int64_t first_line, int64_t lines, Scratch& scratch) const {
    constexpr Key kTaken = std::numeric_limits<Key>::min();
    lines_.read(buffers, first_line, lines, 0, length_, scratch.staging, scratch.keys);
    for (int64_t rank = 0; rank < k_; ++rank) {
      int64_t* found = scratch.found + rank * lines;
      lines_.kernels.row_maxima(scratch.keys, lines, length_, false, found);
      for (int64_t line = 0; line < lines; ++line) {
        // Elements may have that key too, and then only they are left.
        if (std::exchange(scratch.keys[line * length_ + found[line]], kTaken) == kTaken)
          found[line] = first_not_among(scratch.found + line, rank, lines);
      }
    }
    for (int64_t line = 0; line < lines; ++line)
      write(buffers, first_line + line, scratch.found + line, lines);
  }

  static int64_t first_not_among(const int64_t* positions, int64_t count, int64_t step) {
    for (int64_t position = 0;; ++position) {
      int64_t i = 0;
      while (i < count && positions[i * step] != position) ++i;
      if (i == count) return position;
    }
  }

  void filter(std::byte* const* buffers, int64_t line, Scratch& scratch) const {
    Candidates<Key>& candidates = scratch.candidates;
    candidates.clear();
    std::optional<Key> floor;
    for (int64_t start = 0; start < length_;) {
      // The pieces grow, since the share of keys that pass falls with the number that were seen.
      const int64_t count = std::min({std::max(thin_at_, 3 * start), kKeyChunk, length_ - start});
      lines_.read(buffers, line, 1, start, count, scratch.staging, scratch.keys);
      if (floor) {
        candidates.add_above(*floor, scratch.keys, count, start);
      } else {
        candidates.add_all(scratch.keys, count, start);
      }
      if (candidates.size() >= thin_at_) floor = candidates.keep_greatest(k_);
      start += count;
    }
    if (candidates.size() > k_) candidates.keep_greatest(k_);
    write(buffers, line, candidates.sorted_positions(), 1);
  }

  void write(std::byte* const* buffers, int64_t line, const int64_t* positions, int64_t step) const {
    const int64_t inner = lines_.around.inner;
    const int64_t first = inner == 1 ? line * k_ : line / inner * k_ * inner + line % inner;
    const std::byte* elements = lines_.element(buffers, line, 0);
    std::byte* values = buffers[node_.outputs[0]];
    auto* indices = reinterpret_cast<int64_t*>(buffers[node_.outputs[1]]);
    with_slice_size(lines_.element_bytes, [&, k = k_](auto bytes) {
      for (int64_t i = 0; i < k; ++i) {
        const int64_t position = positions[i * step];
        indices[first + i * inner] = position;
        std::memcpy(values + (first + i * inner) * bytes, elements + position * inner * bytes, bytes);
      }
    });
  }

  const Node& node_;
  KeyLines<Key> lines_;
  int64_t length_;
  int64_t k_;
  int64_t thin_at_;
  bool searches_;
  Workload work_;
};

}  // namespace

extern constexpr TunedKernel kTopKKernel{
    .traits = {.name = "topk"}, .takes = input_has_keys, .bind = bind_by_key<BoundTopK>};

}  // namespace npurt::cpu
