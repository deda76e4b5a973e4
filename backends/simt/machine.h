// The DVM for devices with many small threads: its instructions, and the tables that one launch reads.
//
// A register holds kLanes 32-bit words, neighbours along one axis, in each thread. A group of threads shares
// a row and divides its columns. Floats of every width are float32 there, narrow integers and bools are
// int32, and a 64-bit value takes two registers: its low and high words, or its even and odd lanes as pairs.
//
// This header and those that execute it compile for the host, with nvcc, and with NVRTC, which has no
// standard library.
#pragma once

#include "backends/simt/operations.h"

#ifdef __CUDACC__
#define NPURT_SIMT __device__ __forceinline__
#define NPURT_SIMT_CALLED __device__ __noinline__ inline
#define NPURT_UNROLL _Pragma("unroll")
#else
#define NPURT_SIMT inline
#define NPURT_SIMT_CALLED inline
#define NPURT_UNROLL
#endif

namespace npurt::simt {

using Word = unsigned;
using Long = long long;
using UnsignedLong = unsigned long long;

inline constexpr int kLanes = 8;
inline constexpr int kWarp = 32;
inline constexpr int kMaxThreads = 256;  // In a block.

struct Lanes {
  Word words[kLanes];
};

// How an element lies in memory, or what a result is rounded to.
enum class Type : unsigned char { kWord, kF16, kBF16, kU16, kI8, kU8 };

NPURT_SIMT constexpr int bytes_of(Type type) { return type == Type::kWord ? 4 : (type >= Type::kI8 ? 1 : 2); }

#define NPURT_NAME(name, expression) name,

// Those on floats round to the instruction's type. Comparisons give 0 or 1.
enum class Op : unsigned char {
  kLoad,
  kStore,
  kFull,
  kFirstColumns,  // Begins a pass over a row that is longer than its group's registers.
  kNextColumns,   // Goes back to the instruction `number` until the row is done.
  kAccumulate,    // a = a (+) b in the lanes that hold elements; `number` is the Reduction.
  kCombine,       // Reduces a over the group, and over the lanes where they are columns.
  kCombineLongs,  // The same for pairs.
  kSelect,        // `number` is the third register.

  // Of one operand.
  kRoundTo,
  kPad,  // The lanes that hold no elements become `number`.
  NPURT_SIMT_UNARY(NPURT_NAME, NPURT_NAME)

  // Of two, from kAdd on.
  NPURT_SIMT_BINARY(NPURT_NAME, NPURT_NAME)

  // Of two that hold pairs.
  NPURT_SIMT_PAIRED(NPURT_NAME)

      kAny,  // Of no instruction: see may_be().
};

#undef NPURT_NAME

// A template that is told an instruction's op leaves out the code of the others, which NVRTC would spend time
// on.
NPURT_SIMT constexpr bool may_be(Op known, Op op) { return known == Op::kAny || known == op; }

enum class Reduction : Word { kSum, kMax, kMin };
// kMod has the divisor's sign, and kFMod the dividend's.
enum class Division : Word { kQuotient, kMod, kFMod, kUnsignedQuotient, kUnsignedMod };
// Bits. A float that will be rounded again is rounded to odd, which keeps the side of a tie.
enum Conversion : Word { kFromFloat = 1, kOfUnsigned = 2, kToOdd = 4 };

// How the lanes of a register lie in memory.
enum class Spread : unsigned char { kSame, kAlignedRun, kStrided };

struct alignas(16) Instruction {
  Op op = Op::kFull;
  Type type = Type::kWord;
  unsigned short result = 0;
  unsigned short a = 0;
  unsigned short b = 0;  // Of a load or store: its address.
  Word number = 0;       // Of a load or store: its first term. Of kFull: the bits.

  // Of a load or store.
  Spread spread = Spread::kSame;
  bool has_columns = false;
  unsigned char row_terms = 0;
  unsigned char column_terms = 0;
};

// Divides numbers below 2^31 by a multiplication.
struct Divisor {
  Word value = 1;
  Word multiplier = 1;
  Word shift = 0;
};

// On the host, for 0 < value < 2^31.
#ifndef __CUDACC_RTC__
Divisor make_divisor(Long value);
#endif

NPURT_SIMT Word divide(Word number, const Divisor& by) {
  return (static_cast<Word>(static_cast<unsigned long long>(number) * by.multiplier >> 32) + number) >>
         by.shift;
}

// An index is split into digits, the fastest first, and each digit has a stride.
struct Term {
  Divisor size;
  Long stride = 0;
};

struct Address {
  char* start = nullptr;
  Long lane_stride = 0;
};

// Along the lanes' axis, rows and columns count registers and not elements.
struct Geometry {
  Word rows = 1;
  Word columns = 1;
  Word group = 1;  // Threads to a row: a power of two up to a warp, or whole warps.
  Word rows_per_block = 1;
  Word lanes_are_columns = 0;
  Word instructions = 0;
  Divisor within_lane_axis;  // The digits that are faster than the lanes' axis.
  Divisor lane_axis;
  Long lane_axis_elements = 1;
  // The slowest digit of the rows may count parts, whose groups take turns at the same columns.
  Word parts = 1;
  Divisor rows_of_part;
};

// They travel as the kernel's parameters, so a launch needs no memory and small ones are quicker.
template <int kInstructions, int kAddresses, int kTerms>
struct Tables {
  Geometry geometry;
  Address addresses[kAddresses];
  Term terms[kTerms];
  Instruction code[kInstructions];
};
using SmallTables = Tables<64, 12, 28>;
using LargeTables = Tables<1024, 256, 480>;

}  // namespace npurt::simt
