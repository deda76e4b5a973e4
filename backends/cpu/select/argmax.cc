// ArgMax and ArgMin. Both seek the greatest key.
#include <algorithm>
#include <limits>

#include "backends/cpu/select/key_lines.h"
#include "backends/cpu/work_sharing.h"
#include "graph/op_def.h"

namespace npurt::cpu {
namespace {

// With this many lines side by side, each lane of a vector follows one of them.
constexpr int64_t kLeastAdjacentLines = 16;

Workload workload(const AroundAxis& around) {
  const bool gathers_lines = around.inner > 1 && around.inner < kLeastAdjacentLines;
  return (gathers_lines ? Workload::mapped : Workload::scanned)(around.outer * around.size * around.inner);
}

template <typename Key>
class BoundArgMax : public BoundKernel {
 public:
  BoundArgMax(const PreparedStep& step, const BindContext& context)
      : lines_(step, context, {.is_reversed = step.node().op->name == "ArgMin"}),
        output_(step.node().outputs[0]),
        takes_last_(step.node().attributes.integer("select_last_index") != 0),
        work_(workload(lines_.around).coarse(context.threads)) {
    scratch_bytes = 3 * kKeyChunk * sizeof(Key);
  }

  void run(const RunContext& context) override {
    auto* out = reinterpret_cast<int64_t*>(context.buffers[output_]);
    const AroundAxis& around = lines_.around;
    share_ranges(context, lines_.count(), work_, [&](Range range, std::byte* scratch) {
      auto* keys = reinterpret_cast<Key*>(scratch);
      if (around.inner >= kLeastAdjacentLines && around.size <= std::numeric_limits<Key>::max()) {
        search_adjacent_lines(context.buffers, range, keys, out);
      } else if (around.size <= kKeyChunk) {
        search_short_lines(context.buffers, range, keys, out);
      } else {
        for (int64_t line = range.begin; line < range.end; ++line)
          out[line] = search_long_line(context.buffers, line, keys);
      }
    });
  }

 private:
  void search_adjacent_lines(std::byte* const* buffers, Range range, Key* keys, int64_t* out) const {
    const AroundAxis& around = lines_.around;
    Key* maxima = keys + kKeyChunk;
    Key* positions = maxima + kKeyChunk;
    for (int64_t line = range.begin; line < range.end;) {
      const int64_t count = std::min({kKeyChunk, range.end - line, around.inner - line % around.inner});
      const std::byte* row = lines_.element(buffers, line, 0);
      lines_.kernels.load(row, count, lines_.order, maxima);
      std::fill_n(positions, count, 0);
      for (Key position = 1; position < around.size; ++position) {
        row += around.inner * lines_.element_bytes;
        lines_.kernels.load(row, count, lines_.order, keys);
        lines_.kernels.update_maxima(keys, count, position, takes_last_, maxima, positions);
      }
      std::copy_n(positions, count, out + line);
      line += count;
    }
  }

  void search_short_lines(std::byte* const* buffers, Range range, Key* keys, int64_t* out) const {
    const int64_t length = lines_.around.size;
    for (int64_t line = range.begin; line < range.end; line += kKeyChunk / length) {
      const int64_t count = std::min(kKeyChunk / length, range.end - line);
      lines_.read(buffers, line, count, 0, length, keys + kKeyChunk, keys);
      lines_.kernels.row_maxima(keys, count, length, takes_last_, out + line);
    }
  }

  int64_t search_long_line(std::byte* const* buffers, int64_t line, Key* keys) const {
    Key maximum = std::numeric_limits<Key>::min();
    int64_t position = 0;
    for (int64_t start = 0; start < lines_.around.size; start += kKeyChunk) {
      const int64_t length = std::min(kKeyChunk, lines_.around.size - start);
      lines_.read(buffers, line, 1, start, length, keys + kKeyChunk, keys);
      int64_t found = 0;
      lines_.kernels.row_maxima(keys, 1, length, takes_last_, &found);
      if (keys[found] > maximum || (keys[found] == maximum && takes_last_)) {
        maximum = keys[found];
        position = start + found;
      }
    }
    return position;
  }

  KeyLines<Key> lines_;
  ValueId output_;
  bool takes_last_;
  Workload work_;
};

}  // namespace

extern constexpr TunedKernel kArgMaxKernel{
    .traits = {.name = "argmax"}, .takes = input_has_keys, .bind = bind_by_key<BoundArgMax>};

}  // namespace npurt::cpu
