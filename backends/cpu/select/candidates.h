// Keys and their positions, from which TopK and NonMaxSuppression take the greatest. They are added in the
// order of their positions, and equal keys always stay in that order.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>
#include <utility>

#include "backends/cpu/carver.h"
#include "backends/cpu/select/simd/keys.h"

namespace npurt::cpu {

template <typename Key>
class Candidates {
 public:
  // At most `sorted` of them are ever sorted.
  Candidates(Carver& memory, const KeyKernels<Key>& kernels, int64_t capacity, int64_t sorted)
      : kernels_(kernels),
        held_{memory.take<Key>(capacity), memory.take<int64_t>(capacity)},
        spare_{memory.take<Key>(sorted), memory.take<int64_t>(sorted)} {}

  int64_t size() const { return size_; }
  void clear() { size_ = 0; }

  // `first` is the position of keys[0].
  void add_all(const Key* keys, int64_t count, int64_t first) {
    std::copy_n(keys, count, held_.keys + size_);
    std::iota(held_.positions + size_, held_.positions + size_ + count, first);
    size_ += count;
  }

  void add_above(Key floor, const Key* keys, int64_t count, int64_t first) {
    const int64_t end = size_ + kernels_.find_above(keys, count, floor, first, held_.positions + size_);
    for (int64_t i = size_; i < end; ++i) held_.keys[i] = keys[held_.positions[i] - first];
    size_ = end;
  }

  // Keeps `k` of them, and returns a key that none of those is below. Bisecting on the key needs only
  // counts, which vectors give faster than a partition could move the keys.
  Key keep_greatest(int64_t k) {
    const auto [keys, positions] = held_;
    const int64_t size = std::exchange(size_, k);
    Key low = keys[0];
    Key high = keys[0];
    for (int64_t i = 1; i < size; ++i) {
      low = std::min(low, keys[i]);
      high = std::max(high, keys[i]);
    }
    int64_t above_high = 0;
    while (low < high && above_high < k) {
      const Key middle = std::midpoint(low, high);
      if (const int64_t above = kernels_.count_above(keys, size, middle); above <= k) {
        high = middle;
        above_high = above;
      } else {
        low = middle + 1;
      }
    }
    int64_t ties = k - above_high;
    for (int64_t i = 0, kept = 0; i < size; ++i) {
      const Key key = keys[i];
      keys[kept] = key;
      positions[kept] = positions[i];
      kept += key > high;
      if (ties > 0 && key == high) {
        --ties;
        ++kept;
      }
    }
    return high;
  }

  // The greatest key's comes first. Only clear() may follow.
  const int64_t* sorted_positions() { return size_ <= kFew ? insertion_sort() : radix_sort(); }

 private:
  // Up to here, sorting takes less time than clearing and summing a radix sort's counts.
  static constexpr int64_t kFew = 56;

  struct Arrays {
    Key* keys;
    int64_t* positions;
  };

  const int64_t* insertion_sort() {
    const auto [keys, positions] = held_;
    for (int64_t i = 1; i < size_; ++i) {
      const Key key = keys[i];
      const int64_t position = positions[i];
      int64_t to = i;
      for (; to > 0 && keys[to - 1] < key; --to) {
        keys[to] = keys[to - 1];
        positions[to] = positions[to - 1];
      }
      keys[to] = key;
      positions[to] = position;
    }
    return positions;
  }

  const int64_t* radix_sort() {
    using Bits = std::make_unsigned_t<Key>;
    const int64_t size = size_;
    Arrays from = held_;
    Arrays to = spare_;
    for (int shift = 0; shift < 8 * sizeof(Key); shift += 8) {
      // With all bits but the sign turned over, a greater key is a smaller unsigned number.
      const auto digit = [shift](Key key) { return (Bits(key) ^ (~Bits{0} >> 1)) >> shift & 0xff; };
      std::array<int64_t, 256> starts{};
      for (int64_t i = 0; i < size; ++i) ++starts[digit(from.keys[i])];
      if (starts[digit(from.keys[0])] == size) continue;
      std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
      for (int64_t i = 0; i < size; ++i) {
        const int64_t place = starts[digit(from.keys[i])]++;
        to.keys[place] = from.keys[i];
        to.positions[place] = from.positions[i];
      }
      std::swap(from, to);
    }
    return from.positions;
  }

  const KeyKernels<Key>& kernels_;
  Arrays held_;
  Arrays spare_;
  int64_t size_ = 0;
};

}  // namespace npurt::cpu
