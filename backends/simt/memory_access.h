// Loads and stores of one thread's lanes.
#pragma once

#include "backends/simt/arithmetic.h"

namespace npurt::simt {

// What one instruction moves.
template <int kWords>
struct alignas(4 * kWords) Chunk {
  Word words[kWords];
};

NPURT_SIMT Word load_element(Type type, const char* at) {
  if (type == Type::kWord) return *reinterpret_cast<const Word*>(at);
  return widen(type, bytes_of(type) == 2 ? *reinterpret_cast<const unsigned short*>(at)
                                         : *reinterpret_cast<const unsigned char*>(at));
}

NPURT_SIMT void store_element(Type type, char* at, Word word) {
  if (type == Type::kWord) {
    *reinterpret_cast<Word*>(at) = word;
  } else if (bytes_of(type) == 2) {
    *reinterpret_cast<unsigned short*>(at) = static_cast<unsigned short>(narrow(type, word));
  } else {
    *reinterpret_cast<unsigned char*>(at) = static_cast<unsigned char>(word);
  }
}

// The type is a template's so that the interpreter branches once for all lanes.
template <Type kType>
NPURT_SIMT Lanes load_as(Spread spread, const char* at, Long stride, int count) {
  constexpr int kBytes = bytes_of(kType);
  constexpr int kWords = kBytes == 1 ? 2 : 4;
  Lanes lanes{};
  if (spread == Spread::kAlignedRun && count == kLanes) {
    const auto* chunks = reinterpret_cast<const Chunk<kWords>*>(at);
    const Chunk<kWords> first = chunks[0];
    const Chunk<kWords> last = chunks[kBytes / 4];
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      const int word = lane * kBytes / 4;
      lanes.words[lane] =
          widen(kType, (word < kWords ? first : last).words[word % kWords] >> lane * kBytes % 4 * 8);
    }
  } else if (spread == Spread::kSame) {
    const Word word = count > 0 ? load_element(kType, at) : 0;
    NPURT_UNROLL for (Word& lane : lanes.words) lane = word;
  } else {
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) lanes.words[lane] = load_element(kType, at + lane * stride * kBytes);
    }
  }
  return lanes;
}

template <Type kType>
NPURT_SIMT void store_as(Spread spread, char* at, Long stride, int count, const Lanes& lanes) {
  constexpr int kBytes = bytes_of(kType);
  if (spread != Spread::kAlignedRun || count < kLanes) {
    if (spread == Spread::kSame && count > 1) count = 1;
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) store_element(kType, at + lane * stride * kBytes, lanes.words[lane]);
    }
    return;
  }
  if constexpr (kBytes == 1) {
    Chunk<2> chunk{};
    NPURT_UNROLL for (int lane = 0; lane < kLanes; ++lane) chunk.words[lane / 4] |= (lanes.words[lane] & 0xff)
                                                                                    << lane % 4 * 8;
    *reinterpret_cast<Chunk<2>*>(at) = chunk;
  }
  NPURT_UNROLL for (int part = 0; part < kBytes / 2; ++part) {
    Chunk<4> chunk;
    NPURT_UNROLL for (int word = 0; word < 4; ++word) {
      const Word low = lanes.words[2 * word];
      const Word high = lanes.words[2 * word + 1];
      chunk.words[word] = kBytes == 4 ? lanes.words[4 * part + word]
                                      : (is_half(kType) ? pack_pair(kType, as_float(low), as_float(high))
                                                        : (low & 0xffff) | high << 16);
    }
    reinterpret_cast<Chunk<4>*>(at)[part] = chunk;
  }
}

#define NPURT_BY_TYPE(function, ...)             \
  switch (type) {                                \
    case Type::kF16:                             \
      return function<Type::kF16>(__VA_ARGS__);  \
    case Type::kBF16:                            \
      return function<Type::kBF16>(__VA_ARGS__); \
    case Type::kU16:                             \
      return function<Type::kU16>(__VA_ARGS__);  \
    case Type::kI8:                              \
      return function<Type::kI8>(__VA_ARGS__);   \
    case Type::kU8:                              \
      return function<Type::kU8>(__VA_ARGS__);   \
    default:                                     \
      return function<Type::kWord>(__VA_ARGS__); \
  }

// Only the first `count` lanes touch memory. `stride` is in elements.
NPURT_SIMT Lanes load_lanes(Type type, Spread spread, const char* at, Long stride,
                            int count){NPURT_BY_TYPE(load_as, spread, at, stride, count)}

NPURT_SIMT void store_lanes(Type type, Spread spread, char* at, Long stride, int count, const Lanes& lanes) {
  NPURT_BY_TYPE(store_as, spread, at, stride, count, lanes)
}

#undef NPURT_BY_TYPE

}  // namespace npurt::simt
